"""Any number of labels for each text or pair, by a sigmoid and a threshold for each label."""

import dataclasses
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import Arrays, Kind, Predictions, Tally, named
from mtl_jax.kinds.temperature import yes_or_no
from mtl_jax.kinds.thresholds import choose_thresholds

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.tasks import Task


class MultiLabel(Kind):
    """Gives each text a tuple of labels, which may be empty. Predictions are bool [N, labels]."""

    reads_as = "multilabel"

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return itertools.chain.from_iterable(labels)

    def label_of(self, name: str) -> Any:
        return (name,)

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        if settings.positive:
            raise UserError(f"{task.name} is a multi-label task. Remove tasks.{task.name}.positive.")
        if len({frozenset(names) for names in labels}) < 2:
            raise UserError(
                f"{task.name}: every training row has the labels {list(labels[0])}. "
                f"Check tasks.{task.name}.label."
            )
        task = self.with_classes(task, Counter(self.classes(labels)), settings)
        return dataclasses.replace(task, positive=None)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        """Returns each row's rarest label as its stratum. Rows without labels form one more."""
        counts = Counter(self.classes(names for names in labels if names))
        ranks = {
            name: rank for rank, name in enumerate(sorted(counts, key=lambda name: (counts[name], name)))
        }
        rarest = (
            -1 if names is None else min(map(ranks.__getitem__, names), default=len(ranks))
            for names in labels
        )
        return np.fromiter(rarest, np.int64)

    def targets(self, task: "Task", labels: Sequence[Any]) -> np.ndarray:
        """Returns [N, labels] with a label's weight where a row has it, and 0 elsewhere."""
        return self._present(task.labels, labels) * np.array(task.class_weights or 1, np.float32)

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        return None

    def guessing_loss(self, task: "Task", labels: Sequence[Any]) -> float:
        from scipy.special import entr

        shares = np.array(list(Counter(self.classes(labels)).values())) / len(labels)
        return float((entr(shares) + entr(1 - shares)).sum())

    def _present(self, known: Sequence[str], labels: Sequence[Any]) -> np.ndarray:
        present = np.zeros((len(labels), len(known)), bool)
        rows = np.arange(len(labels)).repeat([len(names) for names in labels])
        present[rows, self.indices(known, labels)] = True
        return present

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        """Returns a head that starts at about one label a row, so that no steps go on learning to say no."""
        import flax.linen as nn

        prior = nn.initializers.constant(-math.log(len(labels)))
        return nn.Dense(len(labels), kernel_init=nn.initializers.normal(0.02), bias_init=prior)

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        """Returns the binary cross-entropy summed over labels, which starts near a softmax's loss."""
        import jax

        assert batch.labels is not None
        present, absent = batch.labels, batch.labels == 0
        return (present * jax.nn.softplus(-outputs) + absent * jax.nn.softplus(outputs)).sum(-1)

    def teacher_losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        import jax
        import optax

        assert batch.teacher is not None
        assert batch.temperature is not None
        temperature = batch.temperature[:, None]
        wanted = jax.nn.sigmoid(jax.scipy.special.logit(batch.teacher) / temperature)
        return (temperature**2 * optax.sigmoid_binary_cross_entropy(outputs / temperature, wanted)).sum(-1)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        import jax

        return {"probabilities": jax.nn.sigmoid(outputs)}

    def in_units(self, task: "Task", arrays: Arrays) -> Arrays:
        thresholds = np.array([task.thresholds or [0.5] * len(task.labels)], np.float32)
        return {"probabilities": arrays["probabilities"], "chosen": arrays["probabilities"] >= thresholds}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        return Predictions(self.in_units(task, arrays)["chosen"], arrays["probabilities"])

    def mean_of(self, task: "Task", members: Sequence[Predictions]) -> Predictions | None:
        probabilities: Any = [member.probabilities for member in members]
        return self.decode(task, {"probabilities": np.mean(probabilities, axis=0)})

    def tuned(self, task: "Task", dev: "Examples", predictions: Predictions) -> "Task":
        assert predictions.probabilities is not None
        known = set(task.labels)
        gold = self._present(task.labels, [known.intersection(names) for names in dev.labels or ()])
        thresholds = choose_thresholds(gold, predictions.probabilities, per_label=task.metric == "macro_f1")
        return dataclasses.replace(task, thresholds=tuple(thresholds.tolist()))

    def scored(self, task: "Task", labels: Sequence[str], predictions: Predictions) -> Predictions:
        """Returns the chosen labels, with the probability of each row's least confident decision."""
        assert predictions.probabilities is not None
        chosen = self.decode(task, {"probabilities": predictions.probabilities}).predicted
        per_label = np.where(chosen, predictions.probabilities, 1 - predictions.probabilities)
        unseen = len(labels) - len(task.labels)
        return Predictions(np.pad(chosen, [(0, 0), (0, unseen)]), per_label.min(1, keepdims=True))

    def answers(
        self, task: "Task", examples: "Examples", predictions: Predictions
    ) -> Iterator[dict[str, Any]]:
        assert predictions.probabilities is not None
        for at, row in enumerate(predictions.probabilities):
            chosen = named(task, row, np.flatnonzero(predictions.predicted[at]))
            probabilities = named(task, row, None if predictions.listed is None else predictions.listed[at])
            yield {"labels": sorted(chosen, key=lambda name: -chosen[name]), "probabilities": probabilities}

    def calibrated(self, task: "Task", predictions: Predictions) -> np.ndarray:
        assert predictions.probabilities is not None
        return yes_or_no(predictions.probabilities, task.temperature)

    def confidence(self, task: "Task", predictions: Predictions) -> np.ndarray | None:
        """Returns the probability that every label of a row is rightly given or rightly left out."""
        chosen = self.decode(task, {"probabilities": predictions.probabilities}).predicted
        calibrated = self.calibrated(task, predictions)
        return np.where(chosen, calibrated, 1 - calibrated).prod(1)

    def label_probabilities(self, predictions: Predictions) -> np.ndarray | None:
        return predictions.probabilities

    def judged_parts(
        self,
        task: "Task",
        labels: Sequence[str],
        gold: np.ndarray,
        predictions: Predictions,
        offsets: np.ndarray | None,
    ) -> tuple[np.ndarray, np.ndarray] | None:
        assert predictions.probabilities is not None
        return predictions.probabilities.ravel(), gold[:, : len(task.labels)].ravel()

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("micro_f1", "macro_f1")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        return self._present(labels, examples.labels or ())

    def majority(self, task: "Task", gold: np.ndarray) -> np.ndarray | None:
        """Returns the constant set with the best F1: the commonest labels, or all of them for macro-F1."""
        counts = gold.sum(0)
        if task.metric == "macro_f1":
            return counts > 0
        ranked = np.sort(counts)[::-1]
        f1 = ranked.cumsum() / (counts.sum() + len(gold) * np.arange(1, len(counts) + 1))
        return counts >= ranked[f1.argmax()]

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        return (gold != predicted).any(1) * (1.0 if confidence is None else confidence)

    def shown(self, labels: Sequence[str], answer: np.ndarray) -> str | float:
        return ", ".join(itertools.compress(labels, answer)) or "(none)"

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        return Tally("label", list(labels), gold.sum(0), predicted.sum(0), (gold & predicted).sum(0))

    def linear_model(self, strength: float) -> Any:
        from mtl_jax.kinds.linear_models import OneVsRest

        return OneVsRest(strength)

    def label_odds(self, task: "Task", scores: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Holds each set against the sets that differ from it in one label."""
        against = np.exp(np.minimum(np.where(gold, -scores, scores).astype(float), 100))
        return 1 / np.maximum(against.mean(1), 1e-12)

    def linear_predictions(self, task: "Task", scores: np.ndarray, examples: "Examples") -> Predictions:
        from scipy.special import expit

        return self.decode(task, {"probabilities": expit(scores)})

    def linear_targets(self, task: "Task", examples: "Examples") -> tuple[np.ndarray, np.ndarray]:
        targets = self.targets(task, examples.labels or ())
        return targets > 0, np.where(targets > 0, targets, 1)
