"""A token's mark: one integer for what its id hides, such as its word's letter case, shape and affixes."""

import functools
import re
import zlib

# The values of a mark's lowest two bits. Most tokens have 0.
SECOND_TEXT, CAPITALISED, UPPER_CASE = 1, 2, 3
MARKS = 4
# The bits above those hold a hash of each of these, in so many values. 0 stands for none.
SHAPE_SIZES = {"shape": 256, "prefix": 512, "suffix": 2048}


def case_mark(word: str) -> int:
    """Returns the mark for a word's letter case, which a lower-case vocabulary would hide from a tagger."""
    return UPPER_CASE if word.isupper() and len(word) > 1 else CAPITALISED if word[:1].isupper() else 0


def word_shape(word: str) -> str:
    """Returns a word with `X`, `x` and `d` for its capitals, letters and digits, and runs cut to four.

    >>> word_shape("McDonald"), word_shape("12:30")
    ('XxXxxxx', 'dd:dd')
    """
    shape = "".join("d" if c.isdigit() else "X" if c.isupper() else "x" if c.isalpha() else c for c in word)
    return re.sub(r"(.)\1{4,}", r"\1" * 4, shape)


@functools.lru_cache(maxsize=2**16)
def shape_mark(word: str) -> int:
    """Returns `case_mark` with the hashes of the word's shape, first two letters and last three."""
    mark, unit = case_mark(word), MARKS
    features = (word_shape(word), word.lower()[:2], word.lower()[-3:])
    for feature, size in zip(features, SHAPE_SIZES.values(), strict=True):
        mark += unit * (1 + zlib.crc32(feature.encode(errors="replace")) % (size - 1))
        unit *= size
    return mark
