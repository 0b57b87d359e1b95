"""Examples as rows of token ids, cut to the length that the model takes."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mtl_jax.data.cache import cached_arrays
from mtl_jax.data.examples import Examples
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.tokens.tokenizer import Frame, Tokenizer
from mtl_jax.data.tokens.words import split_words
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task

# What a token's mark says besides its id. Most tokens have 0.
SECOND_TEXT, CAPITALISED, UPPER_CASE = 1, 2, 3
MARKS = 4

MAX_PARSED_TOKENS = 1024  # A tree cannot be cut into windows, and its scores grow with the square.
_WORTH_CACHING = 300_000  # Characters of training text.
_CHUNK = 50_000


class Lessons(NamedTuple):
    """What a teacher says of N rows."""

    targets: np.ndarray  # [N, K]: see `Kind.teacher_targets`. Columns that the task lacks are 0.
    weights: np.ndarray  # [N]: of the teacher's loss.
    label_weights: np.ndarray  # [N]: of the usual one.
    temperature: float


@dataclasses.dataclass(frozen=True)
class Rows:
    """N rows of S sentences, end to end. A row is an example, or a window of a long tagged sentence."""

    tokens: np.ndarray  # [tokens]
    marks: np.ndarray  # [tokens]
    lengths: np.ndarray  # [N, S]
    shortened: int  # Examples that lost their middle, or were cut into windows.
    labels: np.ndarray | None = None  # [N], or [tokens] for word-level tasks.
    starts: np.ndarray | None = None  # [tokens]: whether the token is the first of a word.
    heads: np.ndarray | None = None  # [tokens]: 1 + the position of the head's first token; 0 is the root.
    windows: np.ndarray | None = None  # [examples]: how many rows each has, for word-level tasks.
    lessons: Lessons | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """[N, S]: where each sentence begins."""
        return np.cumsum(self.lengths).reshape(self.lengths.shape) - self.lengths

    @functools.cached_property
    def longest(self) -> np.ndarray:
        """[N]: the padded length that each row needs."""
        return self.lengths.max(1)


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    tokenizer: Tokenizer
    max_length: int  # Per text, without special tokens.
    joined: bool  # Whether a pair is one sequence.
    limit: int | None = None  # A pretrained encoder's positions. Only such a model gets [CLS] and the like.
    prompt: str = ""  # Stands before each text.
    keeps_tail: bool = True  # Otherwise a long text keeps its head alone.

    @functools.cached_property
    def frame(self) -> Frame:
        frame = self.tokenizer.frame
        if self.prompt:
            prompt = self.tokenizer.encode([self.prompt.rstrip()])[0].tolist()
            frame = frame._replace(prefix=frame.prefix + prompt)
        return frame if self.limit else Frame([], frame.middle, [])

    def longest_row(self, pair: bool) -> int:
        prefix, middle, suffix = self.frame
        texts = 2 * self.max_length + len(middle) if pair and self.joined else self.max_length
        return min(len(prefix) + texts + len(suffix), self.limit or 2**31)

    def encode(self, task: Task, examples: Examples) -> Rows:
        """Labels, if there are any, must all be the task's own."""
        if task.word_level:
            return self._encode_words(task, examples)
        compute = functools.partial(self._encode_texts, examples, task.as_words)
        if examples.labels is None or sum(map(len, examples.texts)) < _WORTH_CACHING:
            arrays = compute()
        else:
            settings = f"{self.max_length} {self.joined} {self.limit}" + " as words" * task.as_words
            settings += self.prompt + " head" * (not self.keeps_tail)
            arrays = cached_arrays(["rows", self.tokenizer.json, settings, fingerprint(examples)], compute)
        labels = None if examples.labels is None else kind_of(task).targets(task, examples.labels)
        return Rows(
            arrays["tokens"], arrays["marks"], arrays["lengths"], int(arrays["shortened"].sum()), labels
        )

    def _encode_texts(self, examples: Examples, as_words: bool) -> dict[str, np.ndarray]:
        columns = [examples.texts] if examples.seconds is None else [examples.texts, examples.seconds]
        chunks = [
            self._encode_chunk([column[start : start + _CHUNK] for column in columns], as_words)
            for start in range(0, len(examples), _CHUNK)
        ]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _encode_chunk(self, columns: list[Sequence[str]], as_words: bool) -> dict[str, np.ndarray]:
        """Each row is gathered from runs of one pool: special tokens, and each text's head and tail."""
        in_turn = itertools.chain.from_iterable(zip(*columns, strict=True))
        ids, full, cases = self._by_words(in_turn) if as_words else (*self.tokenizer.encode(in_turn), None)
        begins = (np.cumsum(full) - full).reshape(-1, len(columns))
        full = full.reshape(begins.shape)
        kept = self._kept_lengths(full)
        tail = kept // 2 * self.keeps_tail
        head = kept - tail
        texts = [
            [(begins[:, s], head[:, s]), (begins[:, s] + full[:, s] - tail[:, s], tail[:, s])]
            for s in range(len(columns))
        ]
        pool = np.concatenate([ids, np.array(list(itertools.chain(*self.frame)), np.int32)])
        sizes = [len(part) for part in self.frame]
        prefix, middle, suffix = (
            [(np.full(len(full), len(ids) + sum(sizes[:at])), np.full(len(full), size))]
            for at, size in enumerate(sizes)
        )
        joining = self.joined and len(columns) == 2
        if joining:
            runs = prefix + texts[0] + middle + texts[1] + suffix
        else:
            runs = [run for text in texts for run in prefix + text + suffix]
        starts, counts = (np.stack(side, axis=1) for side in zip(*runs, strict=True))  # [N, runs]
        run_marks = np.zeros(counts.shape, np.int8)
        run_marks[:, -3:] = SECOND_TEXT * joining
        flat = counts.ravel()
        places = np.repeat(starts.ravel() - (np.cumsum(flat) - flat), flat) + np.arange(flat.sum())
        marks = np.repeat(run_marks, flat) if cases is None else np.pad(cases, (0, sum(sizes)))[places]
        return {
            "tokens": pool[places],
            "marks": marks,
            "lengths": counts.reshape(len(full), 1 if joining else len(columns), -1).sum(-1),
            "shortened": (kept < full).any(1),
        }

    def _by_words(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `Tokenizer.encode`, with the ids and the marks that a tagger gets for the same texts."""
        sentences = [split_words(text) for text in texts]
        words = list(itertools.chain.from_iterable(sentences))
        pieces = self.tokenizer.pieces(words)
        begins = np.cumsum([0, *(len(pieces[word]) for word in words)])
        marks = np.zeros(begins[-1], np.int8)
        marks[begins[:-1]] = [_case_mark(word) for word in words]
        ids = np.array([token for word in words for token in pieces[word]], np.int32)
        return ids, np.diff(begins[np.cumsum([0, *map(len, sentences)])]), marks

    def _kept_lengths(self, full: np.ndarray) -> np.ndarray:
        """[N, S]. Where a pair overflows a pretrained encoder, the longer text gives way first."""
        kept = np.minimum(full, self.max_length)
        if self.limit is None:
            return kept
        prefix, middle, suffix = self.frame
        room = self.limit - len(prefix) - len(suffix)
        if full.shape[1] == 1 or not self.joined:
            return np.minimum(kept, room)
        room -= len(middle)
        return np.minimum(kept, np.maximum(room - kept[:, ::-1], room // 2))

    def _encode_words(self, task: Task, examples: Examples) -> Rows:
        (prefix, _, suffix), kind = self.frame, kind_of(task)
        room = self.longest_row(pair=False) - len(prefix) - len(suffix)
        words = list(itertools.chain.from_iterable(examples.texts))
        pieces = {word: ids[:room] for word, ids in self.tokenizer.pieces(words).items()}
        tokens: list[int] = []
        firsts, lengths, heads, counts = [], [], [], []
        for number, sentence in enumerate(examples.texts):
            parts = [pieces[word] for word in sentence]
            windows = [parts] if kind.needs_whole_sentence else list(_windows(parts, room))
            counts.append(len(windows))
            for window in windows:
                begin = len(tokens)
                tokens += prefix
                for ids in window:
                    firsts.append(len(tokens))
                    tokens += ids
                tokens += suffix
                lengths.append(len(tokens) - begin)
            if kind.needs_whole_sentence and lengths[-1] > MAX_PARSED_TOKENS:
                raise UserError(
                    f"{task.name}: the text that begins {' '.join(sentence[:6])!r} has {lengths[-1]} tokens, "
                    f"and the parser takes {MAX_PARSED_TOKENS}. Split it into sentences."
                )
            if examples.heads is not None:
                places = [0] + [first - begin + 1 for first in firsts[len(firsts) - len(sentence) :]]
                heads += [places[head] for head in examples.heads[number]]

        def at_words(values: Sequence | np.ndarray, dtype: DTypeLike) -> np.ndarray:
            spread: np.ndarray = np.zeros(len(tokens), dtype)
            spread[firsts] = values
            return spread

        targets = None if examples.labels is None else kind.targets(task, examples.labels)
        return Rows(
            np.array(tokens, np.int32),
            at_words([_case_mark(word) for word in words], np.int8),
            np.array(lengths, np.int64)[:, None],
            sum(count > 1 for count in counts),
            labels=None if targets is None else at_words(targets, targets.dtype),
            starts=at_words([True] * len(words), bool),
            heads=None if examples.heads is None else at_words(heads, np.int32),
            windows=np.array(counts, np.int64),
        )


def _windows(words: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    """Whole words, in windows of about equal length so that the last is not left without context."""
    total = sum(map(len, words))
    target = total / max(1, -(-total // room))
    window: list[list[int]] = []
    used = 0
    for ids in words:
        if window and (used >= target or used + len(ids) > room):
            yield window
            window, used = [], 0
        window.append(ids)
        used += len(ids)
    yield window


def _case_mark(word: str) -> int:
    """Most vocabularies are lower-case, and a tagger needs to know what that hides."""
    return UPPER_CASE if word.isupper() and len(word) > 1 else CAPITALISED if word[:1].isupper() else 0
