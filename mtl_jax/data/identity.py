"""The one definition of "the same text", which carving, folds and a run's record of seen texts all use."""

import hashlib
import string
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import regex

if TYPE_CHECKING:
    import numpy as np

    from mtl_jax.data.examples import Examples

# ASCII's symbols count as punctuation, since tokenised corpora write a quotation mark as `` or ''.
_SPACING = r"\s\p{Cc}\p{Cf}\p{Cs}\p{Variation_Selector}"
_IGNORED = regex.compile(rf"[{_SPACING}\p{{P}}{regex.escape(string.punctuation)}]+")
_SPACES, _LETTER_OR_DIGIT = regex.compile(rf"[{_SPACING}]+"), regex.compile(r"[\p{L}\p{N}]")
_IGNORED_ASCII = bytes(code for code in range(128) if not chr(code).isalnum())


def canonical_text(text: str) -> str:
    """Returns the text without its letter case, spacing and punctuation.

    A text with no letter or digit loses only its spacing. Runs store hashes of this, so it must not change.

    >>> canonical_text("Don't  STOP!"), canonical_text(": )")
    ('dontstop', ':)')
    """
    if text.isascii():
        return text.encode().translate(None, _IGNORED_ASCII).decode().lower() or "".join(text.split())
    if not _LETTER_OR_DIGIT.search(text):
        return _SPACES.sub("", text)
    return _IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold())


def text_keys(examples: "Examples") -> "np.ndarray":
    """Returns a hash of each example's text, as uint64 [rows]. The order of a pair's texts does not count."""
    keys = _hashes(examples.texts)
    return keys if examples.seconds is None else keys + _hashes(examples.seconds)


def shuffled(keys: "np.ndarray", seed: int) -> "np.ndarray":
    """Returns a rank for each key, by SplitMix64's finaliser: one-to-one, and the same in every NumPy."""
    number = keys.dtype.type
    mixed = keys + number((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ (mixed >> number(30))) * number(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> number(27))) * number(0x94D049BB133111EB)
    return mixed ^ (mixed >> number(31))


def _hashes(texts: Sequence[Any]) -> "np.ndarray":
    import numpy as np  # Not needed to inspect one file, which should start at once.

    digests = bytearray()
    for text in texts:
        canonical = canonical_text(text if isinstance(text, str) else " ".join(text))
        digests += hashlib.blake2s(canonical.encode(), digest_size=8).digest()
    return np.frombuffer(digests, "<u8")
