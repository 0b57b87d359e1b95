"""Ends a search: chooses what serves each task, scores that on test, and makes the folder a run."""

import collections
import dataclasses
import logging
from typing import Any

from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.evaluation.consistency import consistent, family_of
from mtl_jax.evaluation.diagnostics import OF_OUTCOMES, assess
from mtl_jax.evaluation.results import Results
from mtl_jax.evaluation.scored import Scored
from mtl_jax.inference.model import predictors_in
from mtl_jax.kinds.base import Predictions
from mtl_jax.runs.files import MODEL, RESULTS
from mtl_jax.search.candidates import Candidate
from mtl_jax.search.choosing import Trial, by_kind, choose
from mtl_jax.search.ensembles import best_ensemble, write_ensemble
from mtl_jax.search.trials import TRIALS, Trials, trial_folder

logger = logging.getLogger(__name__)

_ENSEMBLE = "ensemble-"


@dataclasses.dataclass
class Conclusion:
    """Turns a search's trials into its result."""

    trials: Trials

    def write(self, minutes: float) -> Results:
        """Writes the files of a finished run, which the chosen trials serve."""
        trials, folder, corpus = self.trials, self.trials.folder, self.trials.corpus
        chosen, reasons = choose(list(trials.scored.values()), list(corpus.tasks))
        # The folder that serves each task.
        self._parts = {task: trial.name for task, trial in chosen.items()}
        self._members = {trial.name: [trial.name] for trial in chosen.values()}  # The trials in each.
        self._rows = dict(trials.tried)
        self._dev = {name: trial.scores("dev") for name, trial in trials.scored.items()}
        scored = Scored()
        for task, trial in chosen.items():
            scored.copy_task(task, Scored.read(trial_folder(folder, trial.name).store, trial.tasks))
        folder.store.delete(RESULTS)
        for name in (folder.store / TRIALS).names():
            if name.startswith(_ENSEMBLE):  # An earlier command's, which `model.json` may point to.
                folder.store.delete(MODEL)
                folder.store.delete(f"{TRIALS}/{name}")
        reasons += self._add_ensembles(chosen, scored)
        self._score_test(scored)
        scored.results.train = self._training(chosen)
        scored.results.auto = {
            "trials": list(map(self._row, self._rows.values())),
            "reasons": reasons,
            "minutes": minutes,
            "seconds": trials.clock.spent,
        }
        parts = {task: f"{TRIALS}/{name}" for task, name in self._parts.items()}
        folder.write_parts(scored.tasks, parts, corpus.fingerprints)
        scored.write(folder.store)
        return scored.results

    def _add_ensembles(self, chosen: dict[str, Trial], scored: Scored) -> list[str]:
        """Gives the tasks of one kind and one trial an ensemble where that wins, and returns the reasons."""
        reasons: list[str] = []
        for kind in by_kind(scored.tasks):
            for first in dict.fromkeys(chosen[task].name for task in kind):
                tasks = [task for task in kind if chosen[task].name == first]
                if not (ensemble := best_ensemble(self.trials, chosen[tasks[0]], tasks, self._serving)):
                    continue
                name, about = f"{_ENSEMBLE}{len(reasons) + 1}", f"the mean of {', '.join(ensemble.members)}"
                write_ensemble(ensemble, self.trials.folder, trial_folder(self.trials.folder, name))
                for task in tasks:
                    scored.copy_task(task, ensemble.scored)
                self._parts |= dict.fromkeys(tasks, name)
                self._members[name], self._rows[name] = ensemble.members, Candidate(name, about, tuple(tasks))
                self._dev[name] = {
                    task: scored.results.scores["dev"][task][scored.tasks[task].metric] for task in tasks
                }
                reasons.append(
                    f"For {', '.join(tasks)}, {about} is {ensemble.gain.value:.4f} better on dev than "
                    f"{first} alone (standard error {ensemble.gain.error:.4f})."
                )
        return reasons

    @property
    def _serving(self) -> set[str]:
        return {member for part in self._parts.values() for member in self._members[part]}

    def _score_test(self, scored: Scored) -> None:
        """Adds the scores on test, which no trial has seen so far, and the warnings that rest on them."""
        corpus, results = self.trials.corpus, scored.results
        waiting: dict[str, dict[str, Predictions]] = collections.defaultdict(dict)  # By split and task.
        tokenizers: dict[str, Tokenizer] = {}
        for part in dict.fromkeys(self._parts.values()):
            logger.info(f"Scoring {part} on test.")
            folder = trial_folder(self.trials.folder, part)
            tasks = [task for task in self._parts if self._parts[task] == part]
            predictors = predictors_in(folder, folder.config().modules, self.trials.devices)
            for predictor in dict.fromkeys(map(predictors.__getitem__, tasks)):
                served = corpus.only(task for task in tasks if predictors[task] is predictor)
                splits = {split for data in served.data.values() for split in data.splits}
                for split in sorted(splits - {"train", "dev"}):
                    tokenizers |= dict.fromkeys(served.tasks, predictor.tokenizer)
                    waiting[split] |= predictor.predict_each(served.split(split))
                    self._add_whole_families(scored, split, waiting[split], tokenizers)
        of_training = [each for each in results.diagnostics or () if each.code not in OF_OUTCOMES]
        diagnostics, results.majority = assess(scored.tasks, corpus.data, scored.outcomes, None, {})
        results.diagnostics = diagnostics + of_training

    def _add_whole_families(
        self, scored: Scored, split: str, waiting: dict[str, Predictions], tokenizers: dict[str, Tokenizer]
    ) -> None:
        """Scores and removes those of the `waiting` predictions that need no other task's to agree with."""
        for family in dict.fromkeys(tuple(family_of(name, scored.tasks)) for name in list(waiting)):
            if set(family) <= waiting.keys():
                agreed = consistent([scored.tasks[name] for name in family], waiting)
                for name in family:
                    scored.add(name, self.trials.corpus.data[name], split, tokenizers[name], agreed[name])
                    del waiting[name]

    def _training(self, chosen: dict[str, Trial]) -> dict[str, Any]:
        """Returns the entry `train` of the results, over all trials that serve."""
        names = [name for name in self.trials.scored if name in self._serving]
        entries = {name: Results.read(trial_folder(self.trials.folder, name).store).train for name in names}
        sizes = ("steps", "parameters", "embedding_parameters")
        return entries[next(iter(chosen.values())).name] | {
            **{key: sum(entry[key] for entry in entries.values()) for key in sizes},
            "seconds": self.trials.clock.spent,
            "best_step": {task: entries[trial.name]["best_step"][task] for task, trial in chosen.items()},
        }

    def _row(self, candidate: Candidate) -> dict[str, Any]:
        trial = self.trials.scored.get(candidate.name)
        return {
            "name": candidate.name,
            "description": candidate.description,
            "seconds": self.trials.clock.by_trial.get(candidate.name),
            "dev": self._dev.get(candidate.name),
            "cross_validated": trial.scores("folds") if trial and trial.folds else None,
            "serves": [task for task, part in self._parts.items() if part == candidate.name],
            "note": candidate.note,
            "retry": candidate.retry,
        }
