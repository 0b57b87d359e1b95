"""The one definition of "the same text", which carving, folds and a run's record of seen texts all use."""

import hashlib
import string
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import regex

from mtl_jax.data.examples import Examples

if TYPE_CHECKING:
    import numpy as np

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


def text_keys(examples: Examples) -> "np.ndarray":
    """Returns a hash of each example's text, as uint64 [rows]. The order of a pair's texts does not count."""
    keys = _hashes(examples.texts)
    return keys if examples.seconds is None else keys + _hashes(examples.seconds)


def _hashes(texts: Sequence[Any]) -> "np.ndarray":
    import numpy as np  # Not needed to inspect one file, which should start at once.

    digests = bytearray()
    for text in texts:
        canonical = canonical_text(text if isinstance(text, str) else " ".join(text))
        digests += hashlib.blake2s(canonical.encode(), digest_size=8).digest()
    return np.frombuffer(digests, "<u8")
