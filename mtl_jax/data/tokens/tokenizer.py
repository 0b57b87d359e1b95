"""Text to token ids. Word vocabularies and hub tokenizers share one format, that of `tokenizers`."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

UNKNOWN, SEPARATOR = "[UNK]", "[SEP]"
# Clitics come off as in the Penn Treebank, which is how GloVe's words were cut.
_WORD = r"\w+?(?=n't\b)|n't\b|'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,]\d+)+|\w+|\.\.\.|--|[^\w\s]"
_CHUNK = 20_000  # Texts encoded at once; the library's objects take a hundred bytes per token.
_MANY_TEXTS = 1000


class Frame(NamedTuple):
    """The special tokens before, between and after the texts of one sequence."""

    prefix: list[int]
    middle: list[int]
    suffix: list[int]


class Tokenizer:
    """Turns texts into token ids, with a vocabulary of words or a hub model's tokenizer as its backend.

    >>> ids, lengths = Tokenizer.from_words(["a", "novel"], lowercase=True).encode(["A fine novel", "novel"])
    >>> ids.tolist(), lengths.tolist()
    ([2, 0, 3, 3], [3, 1])
    """

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = backend
        backend.encode_special_tokens = True  # A "[SEP]" in a user's text is text.

    @classmethod
    def from_json(cls, text: str) -> "Tokenizer":
        return cls(tokenizers.Tokenizer.from_str(text))

    @classmethod
    def from_words(cls, words: Iterable[str], lowercase: bool, pattern: str = _WORD) -> "Tokenizer":
        """Returns a tokenizer of words. Id 0 is the unknown word, 1 the separator, and `words` follow."""
        ids = {word: index for index, word in enumerate([UNKNOWN, SEPARATOR, *words])}
        backend = tokenizers.Tokenizer(models.WordLevel(ids, unk_token=UNKNOWN))
        steps = [
            normalizers.Replace("’", "'"),
            normalizers.BertNormalizer(strip_accents=False, lowercase=lowercase),
        ]
        backend.normalizer = normalizers.Sequence(steps)
        backend.pre_tokenizer = pre_tokenizers.Split(tokenizers.Regex(pattern), "removed", invert=True)
        backend.post_processor = processors.TemplateProcessing(
            single="$A", pair=f"$A {SEPARATOR} $B:1", special_tokens=[(SEPARATOR, 1)]
        )
        return cls(backend)

    def lowercasing(self) -> "Tokenizer":
        """Returns a copy that lower-cases each text first."""
        backend = tokenizers.Tokenizer.from_str(self.json)
        backend.normalizer = normalizers.Sequence(
            [normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        )
        return Tokenizer(backend)

    def with_words(self, texts: Iterable[str]) -> "Tokenizer":
        """Returns a copy with the texts' new words appended. A vocabulary of word pieces stays as it is."""
        if not isinstance(self.backend.model, models.WordLevel):
            return self
        backend, ids = tokenizers.Tokenizer.from_str(self.json), self.backend.get_vocab()
        for word in _counted_by(backend, texts):
            ids.setdefault(word, len(ids))
        backend.model = models.WordLevel(ids, unk_token=UNKNOWN)
        return Tokenizer(backend)

    @functools.cached_property
    def json(self) -> str:
        return self.backend.to_str()

    @functools.cached_property
    def frame(self) -> Frame:
        """The special tokens that the backend puts around a pair of texts."""
        pair = self.backend.encode("a", "a")
        first, second = ([at for at, text in enumerate(pair.sequence_ids) if text == side] for side in (0, 1))
        return Frame(pair.ids[: first[0]], pair.ids[first[-1] + 1 : second[0]], pair.ids[second[-1] + 1 :])

    @functools.cached_property
    def unknown(self) -> int:
        """The id of the unknown token, or 0 if there is none."""
        ids = (self.backend.token_to_id(token) for token in (UNKNOWN, "<unk>"))
        return next((token for token in ids if token is not None), 0)

    def encode(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns all ids end to end [tokens], without special tokens, and each text's length [texts]."""
        ids, lengths, remaining = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)], iter(texts)
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            by_words = len(chunk) >= _MANY_TEXTS and self._reads_word_by_word
            chunk_ids, chunk_lengths = self._encode_distinct_words(chunk) if by_words else self._encode(chunk)
            ids.append(chunk_ids)
            lengths.append(chunk_lengths)
        return np.concatenate(ids), np.concatenate(lengths)

    def _encode(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        try:
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        except (TypeError, UnicodeEncodeError):  # JSON can hold half an emoji, which is not Unicode.
            texts = [_whole_characters(text) for text in texts]
            encodings = self.backend.encode_batch_fast(texts, add_special_tokens=False)
        rows = [encoding.ids for encoding in encodings]
        ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return ids, np.fromiter(map(len, rows), np.int64)

    @functools.cached_property
    def _reads_word_by_word(self) -> bool:
        """Whether a text's ids are those of its parts between spaces, end to end, as with BERT's."""
        return (
            isinstance(self.backend.normalizer, normalizers.BertNormalizer)
            and isinstance(self.backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in self.backend.get_added_tokens_decoder().values())
        )

    def _encode_distinct_words(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns what `_encode` does, and is faster because many texts share most of their words."""
        words = " ".join(texts).split(" ")
        numbers = dict(zip(dict.fromkeys(words), itertools.count()))
        pieces, sizes = self._encode(list(numbers))
        chosen = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
        ends = np.cumsum(sizes[chosen])  # [words]: where each one's ids end in the result.
        ids = pieces[np.arange(ends[-1]) + np.repeat(np.cumsum(sizes)[chosen] - ends, sizes[chosen])]
        last_words = np.cumsum([text.count(" ") + 1 for text in texts]) - 1
        return ids, np.diff(ends[last_words], prepend=0)

    def with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Returns a text's ids, and each token's start and end in characters, without a space before it."""
        encoding = self.backend.encode(_whole_characters(text), add_special_tokens=False)
        return encoding.ids, [(end - len(text[start:end].lstrip()), end) for start, end in encoding.offsets]

    def pieces(self, words: Sequence[str]) -> dict[str, list[int]]:
        """Returns the ids of each distinct word as it stands inside a sentence. Each gets at least one."""
        distinct = list(dict.fromkeys(words))
        ids, lengths = self.encode(" " + word for word in distinct)
        rows = np.split(ids, np.cumsum(lengths))[:-1]
        return {word: row.tolist() or [self.unknown] for word, row in zip(distinct, rows, strict=True)}


def _whole_characters(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def words_by_frequency(texts: Iterable[str], lowercase: bool, pattern: str = _WORD) -> list[str]:
    """Returns the distinct words of the texts, the commonest first."""
    return _counted_by(Tokenizer.from_words([], lowercase, pattern).backend, texts)


def _counted_by(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> list[str]:
    """Returns the words that `backend` finds, the commonest first. They replace its vocabulary."""
    trainer = trainers.WordLevelTrainer(vocab_size=2**31, show_progress=False)
    backend.train_from_iterator((t if t.isascii() else _whole_characters(t) for t in texts), trainer)
    ids = backend.get_vocab()
    return sorted(ids, key=ids.__getitem__)
