"""Masked words (Devlin et al. 2019): an auxiliary task on unlabelled texts, for a pretrained encoder."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mtl_jax.errors import UserError
from mtl_jax.kinds.base import LABELS, Arrays, Kind, Picture, Predictions

if TYPE_CHECKING:
    import flax.linen as nn
    import jax

    from mtl_jax.config import TaskConfig
    from mtl_jax.data.batches import Batch
    from mtl_jax.data.examples import Examples
    from mtl_jax.data.tokens.preprocessor import Preprocessor
    from mtl_jax.data.tokens.rows import Rows
    from mtl_jax.data.tokens.tokenizer import Tokenizer
    from mtl_jax.tasks import Task

MASKED = 8  # The mark of a token that is asked for. Its lowest bits are those of a plain token.
_SHARE, _ROW_TOKENS, _MOST_MASKED = 0.15, 126, 19
_ROWS_WANTED, _MOST_COPIES = 20_000, 10  # Of few texts, training gets several copies with different masks.
_SCALE = 1 / math.log(1000)  # Brings a guess among a language's word pieces to a loss of about 1.


@dataclasses.dataclass(frozen=True)
class MaskedWords(Kind):
    """Predicts, for each text, how many of its masked tokens it gets right and how many there are, [N, 2]."""

    vocabulary: int | None = None  # These two are the encoder's, and are filled in.
    mask_token: int | None = None

    reads_as = "mlm"
    reads_tokens = has_own_rows = only_helps = True

    def classes(self, labels: Iterable[Any]) -> Iterable[str]:
        return ()

    def describe(self, task: "Task", labels: Sequence[Any], settings: "TaskConfig") -> "Task":
        return dataclasses.replace(task, level=1, weight=task.weight * _SCALE)

    def strata(self, labels: Sequence[Any]) -> np.ndarray:
        return np.zeros(len(labels), int)

    def for_model(self, task: "Task", tokenizer: "Tokenizer", pretrained: dict[str, Any] | None) -> "Task":
        ids = [
            token for token in map(tokenizer.backend.token_to_id, ("[MASK]", "<mask>")) if token is not None
        ]
        if not (pretrained and ids):
            raise UserError(
                f"{task.name} is an mlm task, which needs a pretrained encoder that has a mask token. Set "
                "model.pretrained to one such as sentence-transformers/all-MiniLM-L6-v2."
            )
        return dataclasses.replace(
            task, options=(("vocabulary", pretrained["vocab_size"]), ("mask_token", ids[0]))
        )

    def rows_of(self, task: "Task", preprocessor: "Preprocessor", examples: "Examples") -> "Rows":
        short = dataclasses.replace(
            preprocessor, max_length=min(preprocessor.max_length, _ROW_TOKENS), long_texts="windows"
        )
        copies = 1 if examples.labels is None else min(_ROWS_WANTED // len(examples) + 1, _MOST_COPIES)
        read = short.read_texts([*examples.texts] * copies, None)
        (prefix, _, suffix), random = short.frame, np.random.default_rng(0)
        tokens, marks = read.tokens.copy(), np.zeros_like(read.marks)
        hidden = np.full((len(read.lengths), _MOST_MASKED), -1, np.int32)  # What is asked for.
        for row, (begin, length) in enumerate(zip(read.offsets[:, 0], read.lengths[:, 0], strict=True)):
            size = length - len(prefix) - len(suffix)
            chosen = begin + len(prefix) + np.sort(random.permutation(size)[: max(round(_SHARE * size), 1)])
            hidden[row, : len(chosen)], marks[chosen] = tokens[chosen], MASKED
            tokens[chosen[random.random(len(chosen)) < 0.9]] = self.mask_token  # The rest stay, as in use.
        rows = dataclasses.replace(
            read, tokens=tokens, marks=marks, too_long=0, window_length=None, windows_per_row=None
        )
        if examples.labels is None:
            return dataclasses.replace(rows, notes={"hidden": hidden, "first_rows": read.first_windows})
        return dataclasses.replace(rows, targets={LABELS: hidden})

    def weights(self, task: "Task", targets: np.ndarray) -> np.ndarray | None:
        return None

    def head(self, labels: tuple[str, ...]) -> "nn.Module":
        from mtl_jax.layers.masked_words import WordGuesser

        return WordGuesser(self.vocabulary or 1)

    def outputs(self, head: "nn.Module", features: "jax.Array", batch: "Batch") -> Any:
        """Returns the logits [B, M, vocabulary] of the masked tokens alone, of which a row has at most M."""
        import jax.numpy as jnp

        masked, slots = batch.marks == MASKED, min(round(_SHARE * features.shape[1]) + 1, _MOST_MASKED)
        chosen = (masked.cumsum(1) * masked)[:, None] == jnp.arange(1, slots + 1)[None, :, None]
        return head(jnp.einsum("bml,blw->bmw", chosen.astype(features.dtype), features))

    def losses(self, outputs: Any, batch: "Batch") -> "jax.Array":
        import optax

        assert batch.labels is not None
        hidden = batch.labels[:, : outputs.shape[1]]
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, hidden.clip(0)) * (hidden >= 0)
        return losses.sum(1) / (hidden >= 0).sum(1).clip(1)

    def predict(self, outputs: Any, batch: "Batch") -> Arrays:
        import jax.numpy as jnp

        return {"guesses": jnp.pad(outputs.argmax(-1), [(0, 0), (0, _MOST_MASKED - outputs.shape[1])])}

    def decode(self, task: "Task", arrays: Arrays) -> Predictions:
        counts = np.stack([arrays["guesses"] == arrays["hidden"], arrays["hidden"] >= 0], 1).sum(-1)
        return Predictions(np.add.reduceat(counts, arrays["first_rows"]))

    def metrics(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ("masked_accuracy",)

    def compared(
        self, task: "Task", labels: Sequence[str], examples: "Examples", predictions: Predictions
    ) -> tuple[np.ndarray, Predictions]:
        return predictions.predicted[:, 1], Predictions(predictions.predicted[:, 0])

    def badness(
        self, gold: np.ndarray, predicted: np.ndarray, confidence: np.ndarray | None
    ) -> np.ndarray | None:
        return None

    def picture(
        self, labels: Sequence[str], gold: np.ndarray, predicted: np.ndarray, offsets: np.ndarray | None
    ) -> Picture | None:
        return None
