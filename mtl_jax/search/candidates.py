"""What `auto` tries, and in which order. Each choice depends on the time left and on the scores so far."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from typing import Any

from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.hub import model_folder
from mtl_jax.data.languages import ENGLISH, MULTILINGUAL, in_english, in_latin_script
from mtl_jax.data.tokens.rows import MAX_STEP_TOKENS
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import RunError, UserError
from mtl_jax.experiment.recipe import recipe_for
from mtl_jax.experiment.resolve import Resolved, on_the_same_data
from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import pools_of
from mtl_jax.methods import DEFAULT
from mtl_jax.search.choosing import Trial, choose, lead
from mtl_jax.search.clock import Clock, TimeBudget
from mtl_jax.search.costs import BILSTM, Costs, Network
from mtl_jax.system.devices import Devices

LARGER, FOR_FINE_TUNING = "sentence-transformers/all-mpnet-base-v2", "intfloat/e5-small-v2"
FINE_TUNED = "fine-tuned"
_FOLDS, _FEW_ROWS, _SMALL_DEV = 5, 5000, 500
_FEWEST_STEPS = 80  # For a network to be worth beginning.
_ENOUGH_STEPS = 250  # For a larger encoder to be the better choice.
_USUAL_SHARE = 0.12  # Of the whole time, for one linear model.
_GENEROUS_SHARE = 0.9  # Of what is left. With few rows a frozen encoder, the likely winner, gets it at once.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model that `auto` may train."""

    name: str
    about: str
    tasks: tuple[str, ...]
    config: Config | None = None
    note: str = ""  # Why it should not be begun, and afterwards what became of it.
    encoder: str | None = None
    retry: bool = False  # Whether it could not run for a reason that may pass.

    @property
    def description(self) -> str:
        return f"{self.encoder.rstrip('/').rpartition('/')[2]}, {self.about}" if self.encoder else self.about


class Planner:
    """Proposes the next candidate, from the time left and the scores so far."""

    def __init__(self, resolved: Resolved, given: Collection[str], devices: Devices, clock: Clock) -> None:
        """`given` are the config keys that the user set."""
        corpus, self._given = resolved.corpus, given
        self._config, self._corpus, self._clock = resolved.config, corpus, clock
        self._costs, self._on_cpu, self._tasks = Costs(devices), devices.on_cpu, tuple(corpus.tasks)
        train, dev = (list(map(len, corpus.split(split).values())) for split in ("train", "dev"))
        self._few_rows = sum(train) <= _FEW_ROWS
        self._folds = _FOLDS if self._few_rows and max(dev) < _SMALL_DEV else 0
        self._has_linear = all(kind_of(task).linear_model(1) is not None for task in corpus.tasks.values())

    def candidates(self, trials: dict[str, Trial]) -> Iterator[Candidate]:
        """Yields the candidates in turn. The caller must add each to `trials` as it finishes."""
        yield from self._linear(False)
        tuning = self._fine_tuning(FINE_TUNED, self._encoders_to_tune(trials), self._corpus)
        # A tagger's head is slow to learn, so a fine-tuning that is cut short is no safe bet.
        if any(task.word_level for task in self._corpus.tasks.values()) and self._is_cut_short(tuning):
            yield self._bilstm()
            tuning = self._fine_tuning(FINE_TUNED, self._encoders_to_tune(trials), self._corpus)
        yield tuning
        yield from (late for late in self._linear(True) if late.name not in trials and not late.note)
        yield self._bilstm()
        if len(self._tasks) > 1 and FINE_TUNED in trials:
            for task in self._most_hurt_first(trials):
                name, corpus = f"alone-{self._tasks.index(task) + 1}", self._corpus.only([task])
                yield self._fine_tuning(name, self._encoders_to_tune(trials), corpus, whole=True)
        if not trials:  # Some model is better than none, however late.
            yield dataclasses.replace(next(self._linear(True), None) or self._bilstm(), note="")

    def time_budget(self, config: Config, corpus: Corpus) -> TimeBudget:
        """Returns the callback that ends a network's training in time."""
        network = Network.pretrained(config.model.pretrained) if config.model.pretrained else BILSTM
        most, freeze = config.data.max_length, config.model.freeze
        dev, test = (
            network.tokens(_distinct(corpus, split), _tokens_read(config, most), True)
            for split in ("dev", "test")
        )
        trained = 1 - (freeze / network.layers if isinstance(freeze, int) else 0)
        overhead = self._costs.scoring_overhead(network, corpus, most)
        slowest_token = self._costs.reading(network, 1.5)
        return TimeBudget(self._clock, dev, test, 1 / (1 + 2 * trained), overhead, slowest_token)

    # Linear models.

    def _linear(self, late: bool) -> Iterator[Candidate]:
        """Yields the linear models. Those too slow to come first get another chance `late`."""
        if not self._has_linear:
            return
        methods = {"tfidf": "TF-IDF for each task"}
        if any(len(pool) > 1 for pool in pools_of(self._corpus)):
            methods["tfidf-pooled"] = "TF-IDF, pooled over tasks with the same labels"
        for method, about in methods.items():
            config = on_the_same_data(self._config, {"method": method, "train.folds": self._folds})
            obstacle = self._too_slow(self._costs.solving(self._corpus, self._folds), late)
            yield Candidate(method, about, self._tasks, config, obstacle)
        for name, source in self._frozen_encoders().items():
            yield self._frozen(name, source, late or self._few_rows)

    def _frozen_encoders(self) -> dict[str, str]:
        if self._config.model.pretrained:
            return {"frozen": self._config.model.pretrained}
        training, encoders = self._corpus.split("train").values(), {}
        english = list(map(in_english, training))
        if not all(english):
            encoders["frozen-multilingual"] = MULTILINGUAL
        if any(map(in_latin_script, training)):  # English that is full of jargon looks foreign.
            encoders["frozen"] = ENGLISH
        return encoders | ({"frozen-large": LARGER} if any(english) else {})

    def _frozen(self, name: str, source: str, generous: bool) -> Candidate:
        changes = {"method": "frozen", "model.pretrained": source, "train.folds": self._folds}
        try:
            network = Network.pretrained(source)
            seconds = self._costs.encoding(network, self._corpus, _tokens_read(self._config, 256))
            seconds += self._costs.solving(self._corpus, self._folds, describe_pretrained(source)["width"])
        except UserError as error:
            return Candidate(name, "frozen", self._tasks, None, _unavailable(error), source, retry=True)
        config = on_the_same_data(self._config, changes)
        return Candidate(name, "frozen", self._tasks, config, self._too_slow(seconds, generous), source)

    def _too_slow(self, seconds: float, generous: bool) -> str:
        """Returns a note if a linear model would take more than its share of the time, or else ""."""
        allowed = min(_USUAL_SHARE * self._clock.seconds, self._clock.left)
        if generous:
            allowed = _GENEROUS_SHARE * self._clock.left
        return f"skipped: it would take about {seconds:,.0f} s" if seconds > allowed else ""

    # Networks.

    def _encoders_to_tune(self, trials: dict[str, Trial]) -> list[str]:
        """Returns the encoders to fine-tune, the preferred one first."""
        if self._config.model.pretrained:
            return [self._config.model.pretrained]
        foreign = not all(map(in_english, self._corpus.split("train").values()))
        if "frozen" in trials and "frozen-multilingual" in trials:
            foreign = lead(trials["frozen-multilingual"], trials["frozen"], self._tasks)[0].value > 0
        return [MULTILINGUAL] if foreign else [FOR_FINE_TUNING, ENGLISH]

    def _fine_tuning(self, name: str, sources: list[str], corpus: Corpus, whole: bool = False) -> Candidate:
        """Returns a fine-tuning of the first encoder that can be had and fits the time.

        With `whole`, all of its epochs must fit.
        """
        tasks, obstacle, retry = tuple(corpus.tasks), "", False
        about = f"fine-tuned on {tasks[0]} alone" if whole else "fine-tuned"
        for source in sources:
            try:
                config = self._fine_tuning_config(source, corpus)
                steps = math.inf if whole else _FEWEST_STEPS if source == sources[-1] else _ENOUGH_STEPS
                obstacle = self._too_long(Network.pretrained(source), config, corpus, steps)
                if not obstacle:
                    model_folder(source)
                    return Candidate(name, about, tasks, config, "", source)
            except UserError as error:
                obstacle, retry = _unavailable(error), True
        return Candidate(name, about, tasks, None, obstacle, sources[-1], retry)

    def _fine_tuning_config(self, source: str, corpus: Corpus) -> Config:
        network = Network.pretrained(source)
        changes: dict[str, Any] = recipe_for(describe_pretrained(source)["width"], corpus, self._on_cpu)
        if "data.max_length" in self._given:
            changes["data.max_length"] = self._config.data.max_length
        if any(task.word_level for task in corpus.tasks.values()):
            changes["train.epochs"] = max(changes["train.epochs"], 5)
        # The token table is most of a small encoder, and fine-tuning hardly changes it.
        changes |= {"model.pretrained": source, "model.train_vectors": False, "train.log_every": 5}
        changes |= {"data.buckets": 2 if self._clock.left < 300 else 3 if self._clock.left < 900 else 6}
        tokens = self._epoch(network, corpus, changes["data.max_length"])
        epochs = self._clock.left / (3 * self._costs.reading(network, tokens))
        if epochs < changes["train.epochs"]:  # More rows then do more good than the lowest layers would.
            changes["model.freeze"] = network.layers // 3
        if epochs < 3:  # There is no time to overfit, so dropout and early checkpoints would be wasted.
            changes |= {"model.dropout": 0, "train.eval_every": 2**30}
        return on_the_same_data(self._config, changes)

    def _bilstm(self) -> Candidate:
        """Returns the model that `train` would make of the config."""
        config = self._config
        if config.model.pretrained:
            length = {"data.max_length": config.data.max_length} if "data.max_length" in self._given else {}
            config = on_the_same_data(config, {"method": DEFAULT} | length)
        config = override(config, {} if "data.buckets" in self._given else {"data.buckets": 3})
        obstacle = self._too_long(BILSTM, config, self._corpus, _FEWEST_STEPS)
        return Candidate("bilstm", "a shared BiLSTM", self._tasks, config, obstacle)

    def _is_cut_short(self, tuning: Candidate) -> bool:
        """Returns whether a fine-tuning would have to stop before its last epoch."""
        if tuning.config is None or tuning.encoder is None:
            return False
        return bool(self._too_long(Network.pretrained(tuning.encoder), tuning.config, self._corpus, math.inf))

    def _too_long(self, network: Network, config: Config, corpus: Corpus, steps: float) -> str:
        """Returns a note if the time left is too short for so many steps, or all epochs if fewer."""
        train, budget = config.train, self.time_budget(config, corpus)
        rows = sum(map(len, _distinct(corpus, "train")))
        epochs = min(steps * train.batch_size * train.accumulate / rows, train.epochs)
        tokens = epochs * self._epoch(network, corpus, config.data.max_length) / budget.forward_share
        seconds = self._costs.reading(network, tokens + budget.dev_tokens + budget.test_tokens)
        seconds += budget.overhead + 5 + config.data.buckets * (3 + 0.4 * network.layers)
        return f"skipped: it would need {seconds:,.0f} s or more" if seconds > self._clock.left else ""

    def _epoch(self, network: Network, corpus: Corpus, max_length: int) -> float:
        """Returns the tokens of an epoch, with their padding."""
        most = min(_tokens_read(self._config, max_length), max(MAX_STEP_TOKENS, max_length))
        return 1.2 * network.tokens(_distinct(corpus, "train"), most)

    def _most_hurt_first(self, trials: dict[str, Trial]) -> list[str]:
        """Returns the tasks by the fine-tuned model's lead over other trials, or none if it serves none."""
        chosen, _ = choose(list(trials.values()), self._tasks)
        if not any(trial.name == FINE_TUNED for trial in chosen.values()):
            return []
        others = [trial.scores("dev") for name, trial in trials.items() if name != FINE_TUNED]
        tuned = trials[FINE_TUNED].scores("dev")
        return sorted(
            self._tasks, key=lambda task: tuned[task] - max((s.get(task, 0) for s in others), default=0)
        )


def _distinct(corpus: Corpus, split: str) -> list[Examples]:
    """Returns a split's examples, once for all columns of a file, since those share a pass."""
    return list({data.source or name: data.splits[split] for name, data in corpus.data.items()}.values())


def _tokens_read(config: Config, at_once: int) -> float:
    """Returns the most tokens of one text that a model reads."""
    return at_once if config.data.long_texts == "cut" else math.inf


def _unavailable(error: UserError) -> str:
    """Returns the note for an encoder that cannot be had. A hub that does not answer stops the search."""
    if isinstance(error, RunError):
        raise error
    return f"not available: {str(error).partition('. ')[0]}"
