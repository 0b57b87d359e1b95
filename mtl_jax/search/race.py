"""Shares `auto`'s time among its candidates, by successive halving (Jamieson and Talwalkar 2016).

Each kind of task keeps the better half of the networks after each round, and the next round is twice as long.
No cost is guessed: a trial measures its own speed, and gives up if that is too low.
"""

import dataclasses
import math
from collections.abc import Sequence

from mtl_jax.data.descriptions import labels_single_texts
from mtl_jax.search.candidates import Candidate, Candidates
from mtl_jax.search.choosing import by_kind, choose, lead
from mtl_jax.search.trials import Trials

# Shares of the whole time: for a linear model, for a network's steps in the first round, and for ensembles.
_LINEAR, _FIRST_ROUND, _ENSEMBLES = 0.12, 0.06, 0.08
_FROZEN_ON_FEW_ROWS = 0.6  # Of the time that is left, since one of those is then likely to win.
_TRAINING_COST = 3  # Of a text, in forward passes.
# The rows that any fine-tuning must have time for, and those for which a further encoder must.
_FEWEST_ROWS, _USEFUL_ROWS = 1500, 4000


@dataclasses.dataclass
class Race:
    """Decides which trial runs next, and for how long."""

    candidates: Candidates
    trials: Trials

    def run(self) -> None:
        """Runs trials until the time is up or all are finished."""
        linear = self._linear_round()
        # Where it can serve every task, no network is likelier to win.
        contrastive_first = all(map(labels_single_texts, self.trials.corpus.tasks.values()))
        if contrastive_first:
            self._contrastive()
        waiting = self._first_round()
        while waiting:
            winners = self._halve(waiting)
            self._finish(winners)
            # Time that the winners leave goes to the best of the others.
            waiting = [each for each in waiting if each not in winners and self._can_go_on(each)]
        if not contrastive_first:
            self._contrastive()
        for candidate, had in linear:
            if (seconds := self._time_for(candidate)) > had:
                self.trials.run(candidate, seconds)
        if self.trials.have_all_tasks:
            self._alone()
        elif self.candidates.linear_tasks == self.candidates.tasks:  # Some model is better than none.
            self.trials.run(linear[0][0], math.inf)
        else:
            self.trials.run(self.candidates.bilstm(), 30, force=True)

    def _linear_round(self) -> list[tuple[Candidate, float]]:
        """Fits the linear models that are quick enough. Returns each that it began, with its seconds."""
        clock, begun = self.trials.clock, list[tuple[Candidate, float]]()

        def fit(candidate: Candidate, seconds: float) -> bool:
            begun.append((candidate, min(seconds, clock.left)))
            self.trials.run(*begun[-1])
            return candidate.name in self.trials.scored

        for candidate in self.candidates.tfidf():
            fit(candidate, _LINEAR * clock.seconds)
        for ending in self.candidates.encoders if begun else ():
            share = _FROZEN_ON_FEW_ROWS * clock.left if self.candidates.few_rows else _LINEAR * clock.seconds
            if not fit(self.candidates.frozen(ending), share) and not self._affords(ending, _USEFUL_ROWS):
                break  # The next encoders are slower still.
        return begun

    def _contrastive(self) -> None:
        """Fine-tunes the frozen encoder that did best, if there is time for an epoch."""
        scored, endings = self.trials.scored, self.candidates.encoders
        if not (frozen := [ending for ending in endings if f"frozen{ending}" in scored]):
            return
        best = frozen[0]
        for ending in frozen[1:]:
            if self._frozen_lead(ending, best) > 0:
                best = ending
        if candidate := self.candidates.contrastive(best):
            self._run_if_worth_it(candidate, self._training_seconds(best, self._rows))

    def _first_round(self) -> list[Candidate]:
        """Trains each network for a short while, and returns those that have more to do."""
        entrants = [(self.candidates.bilstm(), 0.0)]
        for ending in self._encoders_to_tune():
            hurried = not self._affords(ending, 2 * self._rows)
            # A tagger on many rows needs epochs to catch up with the BiLSTM, which would lack that time.
            hopeless = hurried and self._tags_words and not self.candidates.few_rows
            least = math.inf if hopeless else self._training_seconds(ending, _FEWEST_ROWS)
            entrants.append((self.candidates.fine_tuned(ending, hurried), least))
        for candidate, least in entrants:
            if not self.trials.load(candidate):
                self._run_if_worth_it(candidate, least, _FIRST_ROUND * self.trials.clock.seconds)
        return [candidate for candidate, _ in entrants if self._can_go_on(candidate)]

    def _halve(self, racers: list[Candidate]) -> list[Candidate]:
        """Runs ever longer rounds on ever fewer trials, until each kind of task has one."""
        pause = _FIRST_ROUND * self.trials.clock.seconds
        while True:
            half = max(len(racers) // 2, 1)
            kept = [self._ranked(racers, tasks)[:half] for tasks in by_kind(self.trials.corpus.tasks)]
            survivors = [each for each in racers if any(each in best for best in kept)]
            if half == 1 or survivors == racers:
                return survivors
            racers, pause = survivors, 2 * pause
            for candidate in racers:
                self.trials.run(candidate, self._time_for(candidate), pause)

    def _finish(self, winners: list[Candidate]) -> None:
        """Trains the winners to their ends. Each one's time follows the errors that its tasks still have."""
        errors = dict.fromkeys((each.name for each in winners), 1e-3)
        for tasks in by_kind(self.trials.corpus.tasks):
            best = max((self._score(name, tasks) for name in self.trials.scored), default=0)
            errors[self._ranked(winners, tasks)[0].name] += len(tasks) * min(max(1 - best, 0), 1)
        for candidate in winners:
            share = errors[candidate.name] / sum(errors.values())
            self.trials.run(candidate, share * self._time_for(candidate))
            del errors[candidate.name]

    def _alone(self) -> None:
        """Fine-tunes the encoder that won on each task alone, first where sharing has done the least good."""
        trials, tasks = self.trials, self.candidates.tasks
        winning = [ending for ending in self.candidates.encoders if f"fine-tuned{ending}" in self._leaders()]
        if len(tasks) == 1 or not winning:
            return
        shared = f"fine-tuned{winning[0]}"

        def gain(task: str) -> float:
            others = (self._score(name, [task]) for name in trials.scored if name != shared)
            return self._score(shared, [task]) - max(others, default=0)

        for task in sorted(tasks, key=gain):
            candidate = self.candidates.fine_tuned(winning[0], hurried=False, alone=task)
            self._run_if_worth_it(candidate, trials.clock.by_trial.get(shared, 0) / 2)

    def _run_if_worth_it(self, candidate: Candidate, least: float, pause_after: float = math.inf) -> None:
        """Gives a candidate all the time that is left, or none if that is less than `least` seconds."""
        seconds = self._time_for(candidate)
        self.trials.run(candidate, seconds if seconds > least else 0, pause_after)

    def _encoders_to_tune(self) -> list[str]:
        """Returns the quickest encoder, and those that there is time for and that are clearly better frozen.

        One that was too slow to be tried frozen gets the benefit of the doubt, but not beside a tagger,
        which needs many steps.
        """
        clock, (first, *others) = self.trials.clock, self.candidates.encoders

        def enters(ending: str) -> bool:
            if f"fine-tuned{ending}" in clock.by_trial:  # An earlier command has begun it.
                return True
            if not (self._training_seconds(ending, 1) and self._affords(ending, _USEFUL_ROWS)):
                return False
            compared = {f"frozen{ending}", f"frozen{first}"} <= self.trials.scored.keys()
            return self._frozen_lead(ending, first) > 2 if compared else not self._tags_words

        return [first, *filter(enters, others)]

    def _frozen_lead(self, ending: str, rival: str) -> float:
        """Returns by how many standard errors one frozen encoder is ahead of another."""
        trial, other = (self.trials.scored[f"frozen{each}"] for each in (ending, rival))
        gain, _ = lead(trial, other, [task for task in trial.tasks if task in other.tasks])
        return gain.value / max(gain.error, 1e-9)

    @property
    def _tags_words(self) -> bool:
        return any(task.word_level for task in self.trials.corpus.tasks.values())

    @property
    def _rows(self) -> int:
        return self.trials.corpus.rows("train")

    def _training_seconds(self, ending: str, rows: int) -> float:
        """Returns how long an encoder would take to train on so many rows, or 0 if it has not been timed."""
        text_seconds, compile_seconds = self.trials.clock.speeds.get(f"frozen{ending}", (0, 0))
        return _TRAINING_COST * (compile_seconds + text_seconds * rows)

    def _affords(self, ending: str, rows: int) -> bool:
        """Returns whether an encoder can train on so many rows in half of the time, as far as is known."""
        return self._training_seconds(ending, rows) < self.trials.clock.left / 2

    def _can_go_on(self, candidate: Candidate) -> bool:
        return candidate.name in self.trials.scored and candidate.name in self.trials.clock.unfinished

    def _ranked(self, racers: list[Candidate], tasks: Sequence[str]) -> list[Candidate]:
        """Returns the candidates with the best on these tasks' dev rows first."""
        return sorted(racers, key=lambda each: -self._score(each.name, tasks))

    def _score(self, name: str, tasks: Sequence[str]) -> float:
        scores = self.trials.scored[name].scores("dev") if name in self.trials.scored else {}
        return sum(scores.get(task, -math.inf) for task in tasks) / len(tasks)

    def _leaders(self) -> set[str]:
        """Returns the trials that would serve if the search ended now."""
        scored = self.trials.scored
        if self.trials.have_all_tasks:
            return {trial.name for trial in choose(list(scored.values()), self.candidates.tasks)[0].values()}
        return set()

    def _time_for(self, candidate: Candidate) -> float:
        """Returns the time that is left, less what the best trials so far need to answer the test rows."""
        trials, leaders = self.trials, self._leaders() - {candidate.name}
        if candidate.parent:  # It answers in its parent's place, and as slowly.
            leaders.add(candidate.parent)
        others = trials.scoring_seconds(trials.scored.keys() - leaders)
        reserve = trials.scoring_seconds(leaders) + min(others, _ENSEMBLES * trials.clock.seconds)
        return trials.clock.left - reserve
