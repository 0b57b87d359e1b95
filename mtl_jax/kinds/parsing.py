"""A dependency tree: each word picks its head among the root and the other words, then its relation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.kinds.base import Arrays, Picture, Predictions, Tally
from mtl_jax.kinds.tagging import Tagging
from mtl_jax.kinds.tags import WordSpan

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.data.tokens.rows import Rows
    from mtl_jax.tasks import Task

HEADS = "heads"  # Among the targets: 1 + the position of the head's first token, or 0 for the root.


class Parsing(Tagging):
    """Gives each word a head and a relation, as [words, 2]. The task's labels are the relations."""

    reads_as = "parsing"
    pads = False
    needs_whole_sentence = True

    def row_targets(self, task: "Task", examples: "Examples", rows: "Rows") -> dict[str, np.ndarray]:
        assert rows.starts is not None
        assert examples.heads is not None
        heads = []
        for begin, length, sentence in zip(
            rows.offsets[:, 0], rows.lengths[:, 0], examples.heads, strict=True
        ):
            candidates = [0, *(np.flatnonzero(rows.starts[begin : begin + length]) + 1)]
            heads += [candidates[head] for head in sentence]
        return super().row_targets(task, examples, rows) | {HEADS: rows.at_starts(np.array(heads, np.int32))}

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        from mtl_jax.layers.biaffine import Biaffine

        return Biaffine(len(labels))

    def matching_outputs(self, task: "Task", purpose: str, names: Sequence[str]) -> list[int] | None:
        return None

    def linear_model(self, strength: float) -> Any:
        return None

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        from mtl_jax.layers.biaffine import possible_arcs

        assert batch.starts is not None
        arcs, relations = head(features, batch.targets[HEADS] if batch.targets else None)
        return possible_arcs(arcs, batch.starts), relations

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        import optax

        assert batch.targets
        entropy = optax.softmax_cross_entropy_with_integer_labels
        return entropy(outputs[0], batch.targets[HEADS]) + entropy(outputs[1], batch.labels)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        import jax

        return {"arcs": jax.nn.log_softmax(outputs[0]), "relations": outputs[1]}

    def at_words(self, arrays: Arrays, starts: np.ndarray) -> Arrays:
        from mtl_jax.layers.trees import best_tree

        if not len(starts):
            return {"tree": np.zeros((0, 2), int), "confidence": np.zeros(0)}
        candidates = np.concatenate([[0], starts + 1])
        heads = best_tree(arrays["arcs"][np.ix_(starts, candidates)])
        arcs = starts, candidates[heads]
        tree = np.stack([heads, arrays["relations"][arcs]], axis=1)
        return {"tree": tree, "confidence": np.exp(arrays["arcs"][arcs])}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        return Predictions(arrays["tree"], confidence=arrays["confidence"])

    def of_sentence(self, task: "Task", predicted: list[Any]) -> dict[str, Any]:
        return {
            "heads": [head for head, _ in predicted],
            "relations": [task.labels[relation] for _, relation in predicted],
        }

    def spans(self, task: "Task", answer: dict[str, Any]) -> list[WordSpan] | None:
        return None

    def judged_parts(self, *arguments: Any) -> None:
        return None

    def tally(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Tally | None:
        return None

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("las", "uas")

    def gold(self, labels: Sequence[str], examples: "Examples") -> np.ndarray:
        return np.stack([np.concatenate(list(examples.heads or ())), super().gold(labels, examples)], axis=1)

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        return Picture(gold[:, 1], predicted[:, 1], labels)
