"""Splits raw text into the words that a tagger or parser labels, by Unicode's character properties."""

from collections.abc import Iterable, Iterator, Sequence

import regex

# Scripts that put no spaces between words. `SA` is Thai, Lao, Khmer, Myanmar and their relatives, and the
# two escapes are Japanese's mark of a long vowel.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Yi}\p{Line_Break=SA}\u30fc\uff70"
_SPACE = r"\s\x1c-\x1f\u200b"
_FORMAT = r"\p{Word_Break=Format}"  # Invisible, such as a soft hyphen or a mark of direction.
_MARK = r"\p{Word_Break=Extend}\p{GCB=SpacingMark}\u200d"  # What stays with the character before it.

_LETTER = rf"(?:[[\p{{L}}\p{{N}}_]--[{_UNSPACED}{_MARK}]][{_MARK}]*+)"
_NEXT_LETTER = rf"(?:[{_FORMAT}]*{_LETTER})"
_END = rf"(?![{_MARK}]|{_LETTER})"
_IN_ADDRESS = rf"[^{_SPACE}{_UNSPACED}\u3000-\u303f\uff00-\uff65]"  # Nor East Asian punctuation.
_FORMS = (
    r"[A-Za-z]++(?= |\Z)",  # Only for speed: the commonest case of the forms below.
    rf"(?i:https?)://{_IN_ADDRESS}+",
    rf"{_IN_ADDRESS}{{1,256}}@{_LETTER}{_IN_ADDRESS}*{_LETTER}",
    # Clitics come off as in the Penn Treebank.
    rf"{_LETTER}{_NEXT_LETTER}*?(?=[nN]['’][tT]{_END})",
    rf"(?i:n['’]t|['’](?:s|m|d|re|ve|ll)){_END}",
    r"\d+(?:[.,]\d+)+",
    rf"{_LETTER}{_NEXT_LETTER}*",
    r"\.\.\.|--",
    # One character as a reader sees it, such as a flag or a family emoji. A selector alone shows nothing.
    rf"(?![{_SPACE}{_FORMAT}\p{{Variation_Selector}}])\X",
)
WORD_PATTERN = rf"(?V1)(?:{'|'.join(_FORMS)})[{_MARK}]*"
_WORD = regex.compile(WORD_PATTERN)
_SENTENCE_END = regex.compile(r"\p{Sentence_Terminal}+")


def split_words(text: str) -> list[str]:
    return _WORD.findall(text)


def word_offsets(text: str) -> list[tuple[int, int]]:
    """Returns where each word of `split_words` starts and ends, in characters."""
    return [match.span() for match in _WORD.finditer(text)]


def usual_length(texts: Iterable[Sequence[str]]) -> int:
    """Returns the number of words that all but one in twenty of the texts stay within."""
    lengths = sorted(map(len, texts))
    return lengths[19 * len(lengths) // 20]


def sentences(words: Sequence[str], usual: int | None) -> Iterator[Sequence[str]]:
    """Yields a text that is longer than `usual` in parts, which end where its sentences do.

    A part has a quarter of the usual length at least, so a tagger that learnt paragraphs gets several
    sentences at once.
    """
    begin = 0
    if usual and len(words) > usual:
        for at in range(1, len(words)):
            ends = _SENTENCE_END.fullmatch(words[at - 1]) and not _SENTENCE_END.fullmatch(words[at])
            initial = (
                at > 1 and len(words[at - 2]) == 1 and words[at - 2].isascii()
            )  # As in "p.m." or "J. Doe".
            if ends and not initial and 4 * min(at - begin, len(words) - at) >= usual:
                yield words[begin:at]
                begin = at
    yield words[begin:]
