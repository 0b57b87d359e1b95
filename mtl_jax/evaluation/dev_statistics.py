"""What a task remembers of its training and dev rows, to judge a new text by. It holds no text or vector."""

import base64
import functools
import json
import zlib
from typing import Any, NamedTuple

import numpy as np


class DevStatistics(NamedTuple):
    """The contents of `Task.statistics`. D is a sample of dev's rows, and then any out-of-scope texts."""

    stems: np.ndarray  # [a power of 2]: how many training texts have a word stem with each hash.
    terms: np.ndarray  # Likewise for whole words and pairs of them.
    broken_share: np.ndarray  # []: of dev's words, those that the tokenizer cannot read.
    signal_weights: np.ndarray  # [2]: turn `familiarity.signals` into a likeness.
    part_scale: np.ndarray  # [2]: the slope and offset that calibrate a span's or a label's log-odds.
    likeness: np.ndarray  # [D]
    confidence: np.ndarray  # [D], or [0] for a kind that has none.
    right: np.ndarray  # [D]: 1 or 0, or -1 for a text that is out of scope.


def packed(statistics: DevStatistics) -> str:
    """Returns the statistics as one short line of ASCII."""
    tree: dict[str, Any] = {name: np.asarray(array).tolist() for name, array in statistics._asdict().items()}
    return base64.b64encode(zlib.compress(json.dumps(tree).encode())).decode()


@functools.lru_cache(maxsize=256)
def unpacked(text: str) -> DevStatistics:
    """Undoes `packed`."""
    tree = json.loads(zlib.decompress(base64.b64decode(text)))
    arrays = {name: np.array(tree[name]) for name in DevStatistics._fields}
    return DevStatistics(**arrays | {name: arrays[name].astype(np.uint8) for name in ("stems", "terms")})


def rounded(values: np.ndarray) -> np.ndarray:
    """Returns values [N] with the six digits that an answer shows."""
    return np.array([float(f"{value:.6g}") for value in values.tolist()])
