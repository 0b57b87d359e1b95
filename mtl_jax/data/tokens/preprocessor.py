"""Turns examples into rows of token ids. A text that is too long for the model is split into windows."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from mtl_jax.data.examples import Examples
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.spilled import CHUNK, MappedTexts, joined_on_disk
from mtl_jax.data.tokens.marks import SECOND_TEXT, case_mark, shape_mark
from mtl_jax.data.tokens.passages import passages
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.tokenizer import Frame, Tokenizer
from mtl_jax.data.tokens.words import sentences, split_words
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import LABELS
from mtl_jax.system.cache import cached_arrays, mapped_arrays
from mtl_jax.tasks import Task

MAX_PARSED_TOKENS = 1024  # A tree cannot be cut into windows, and its scores grow with the square.
_WORTH_CACHING = 300_000  # Characters of training text.

# Where a run of tokens begins in a pool of ids, and how many it has. Each is [windows, ...].
_Run = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Preprocessor:
    """Encodes examples as one model reads them."""

    tokenizer: Tokenizer
    max_length: int  # Of one text in a window, without special tokens.
    joined: bool  # Whether a pair is one sequence.
    limit: int | None = None  # A pretrained encoder's positions. Only such a model gets [CLS] and the like.
    prompt: str = ""  # Stands before each text.
    keeps_tail: bool = True  # Otherwise a text that is cut keeps its head alone.
    # What happens to a text over the limits. `whole` leaves it in one piece, for a model of any length.
    long_texts: Literal["windows", "cut", "whole"] = "cut"
    word_shapes: bool = False  # Whether a word's mark holds its shape and affixes, besides its case.

    @functools.cached_property
    def prompt_ids(self) -> list[int]:
        """The prompt's tokens. A space at its end belongs to the first word of the text."""
        return self.tokenizer.encode([self.prompt.rstrip()])[0].tolist()

    @functools.cached_property
    def frame(self) -> Frame:
        """The tokens around the texts of a sequence. The prefix ends with the prompt."""
        prefix, middle, suffix = self.tokenizer.frame
        return Frame(prefix + self.prompt_ids, middle, suffix) if self.limit else Frame([], middle, [])

    def longest_row(self, pair: bool) -> int:
        """Returns the most tokens that one sequence of a window can have."""
        prefix, middle, suffix = self.frame
        texts = 2 * self.max_length + len(middle) if pair and self.joined else self.max_length
        return min(len(prefix) + texts + len(suffix), self.limit or 2**31)

    def encode(self, task: Task, examples: Examples) -> Rows:
        """Returns the rows of `examples`, with targets if they have labels, which the task must know."""
        if kind_of(task).has_own_rows:
            return kind_of(task).rows_of(task, self, examples)
        if examples.labels is None:
            return self.read(task, examples.texts, examples.seconds)
        if task.word_level:  # Training keeps its texts whole, so that they stay joint rows with other tasks'.
            rows = self._with_window(self._encode_words(task, examples.texts, None), pair=False)
        else:
            rows = self._of_arrays(self._stored_arrays(task, examples), examples.seconds is not None)
        return dataclasses.replace(rows, targets=kind_of(task).row_targets(task, examples, rows))

    def read(self, task: Task, texts: Sequence[Any], seconds: Sequence[str] | None = None) -> Rows:
        """Returns the rows of texts that are to be answered. `seconds` are the second texts of pairs."""
        if kind_of(task).has_own_rows:
            return kind_of(task).rows_of(task, self, Examples(texts, seconds=seconds))
        if task.word_level:
            return self._with_window(self._encode_words(task, texts, task.usual_words), pair=False)
        return self.read_texts(texts, seconds, task.as_words)

    def read_texts(self, texts: Sequence[str], seconds: Sequence[str] | None, as_words: bool = False) -> Rows:
        """Returns one row for each text or pair."""
        return self._of_arrays(_concatenated(self._chunks(texts, seconds, as_words)), seconds is not None)

    def read_questions(self, examples: Examples, context_mark: int) -> Rows:
        """Returns a row for each window of each question's context, with the notes for decoding."""
        prefix, middle, suffix = self.frame
        room = (self.limit or 2**31) - len(prefix) - len(middle) - len(suffix)
        contexts = examples.seconds or ()
        by_question, offsets = passages(
            self.tokenizer, examples.texts, contexts, examples.labels, self.max_length, room
        )
        every, tokens, marks, lengths = list(itertools.chain(*by_question)), list[int](), list[int](), []
        for passage in every:
            first = prefix + passage.question + (middle if self.joined else [])
            tokens += first + passage.tokens + suffix
            marks += [0] * len(first) + [context_mark] * len(passage.tokens) + [SECOND_TEXT] * len(suffix)
            sizes = [len(first), len(passage.tokens) + len(suffix)]
            lengths.append([sum(sizes)] if self.joined else sizes)
        counts, answers = (
            np.array(list(map(len, by_question))),
            np.array([each.answer for each in every], np.int32),
        )
        return Rows(
            np.array(tokens, np.int32),
            np.array(marks, np.int8),
            np.array(lengths, np.int64),
            targets=None if examples.labels is None else {LABELS: answers},
            notes={
                "windows": counts,
                "first_tokens": np.array([each.first for each in every]),
                "offsets": offsets,
            },
        )

    def read_each(self, tasks: Iterable[Task], examples: Mapping[str, Examples]) -> dict[str, Rows]:
        """Returns each task's rows of the same inputs. Tasks that read them alike share one copy."""
        encoded: dict[Any, Rows] = {}
        rows = {}
        for task in tasks:
            kind = kind_of(task)
            encoding = (
                task.word_level,
                kind.needs_whole_sentence,
                task.usual_words,
                kind.has_own_rows and task.kind,
            )
            if encoding not in encoded:
                encoded[encoding] = self.read(task, examples[task.name].texts, examples[task.name].seconds)
            rows[task.name] = encoded[encoding]
        return rows

    def _stored_arrays(self, task: Task, examples: Examples) -> dict[str, np.ndarray]:
        """Returns the arrays of training texts, from the cache if there are many."""
        many = isinstance(examples.texts, MappedTexts)

        def compute() -> dict[str, np.ndarray]:
            return (joined_on_disk if many else _concatenated)(
                self._chunks(examples.texts, examples.seconds, task.as_words)
            )

        if not many and sum(map(len, examples.texts)) < _WORTH_CACHING:
            return compute()
        limits = (self.max_length, self.limit, self.keeps_tail, self.long_texts)
        settings = repr((*limits, self.joined, self.prompt, task.as_words, self.word_shapes))
        key = ["rows", self.tokenizer.json, settings, fingerprint(examples)]
        return (mapped_arrays if many else cached_arrays)(key, compute)

    def _chunks(
        self, texts: Sequence[str], seconds: Sequence[str] | None, as_words: bool
    ) -> Iterator[dict[str, np.ndarray]]:
        columns = [texts] if seconds is None else [texts, seconds]
        for start in range(0, len(texts), CHUNK):
            yield self._encode_chunk([column[start : start + CHUNK] for column in columns], as_words)

    def _of_arrays(self, arrays: dict[str, np.ndarray], pair: bool) -> Rows:
        too_long = int(arrays["too_long"].sum())
        rows = Rows(
            arrays["tokens"], arrays["marks"], arrays["lengths"], too_long, windows_per_row=arrays["windows"]
        )
        return self._with_window(rows, pair)

    def _with_window(self, rows: Rows, pair: bool) -> Rows:
        # A sentence that a parser reads whole may be longer than any window.
        if self.long_texts == "windows" and rows.lengths.max(initial=0) <= self.longest_row(pair):
            return dataclasses.replace(rows, window_length=self.longest_row(pair))
        return rows

    def _encode_chunk(self, columns: list[Sequence[str]], as_words: bool) -> dict[str, np.ndarray]:
        """Returns the arrays of `Rows`. Each window is gathered from runs of one pool of ids."""
        texts = itertools.chain.from_iterable(zip(*columns, strict=True))
        if as_words:
            ids, lengths, cases = self._tokenize_by_words(texts)
        else:  # A text is tokenised together with the prompt, which may change its first token.
            (ids, lengths), cases = self.tokenizer.encode(self.prompt + text for text in texts), None
        prompt_begins = (np.cumsum(lengths) - lengths).reshape(-1, len(columns))
        prompt_lengths = np.minimum(lengths, len(self.prompt_ids)).reshape(prompt_begins.shape)
        lengths = lengths.reshape(prompt_begins.shape) - prompt_lengths
        kept = lengths if self.long_texts == "whole" else self._kept_lengths(lengths)
        split = _split_evenly if self.long_texts == "windows" else self._head_and_tail
        owners, parts = split(prompt_begins + prompt_lengths, lengths, kept)
        parts = [(prompt_begins[owners], prompt_lengths[owners]), *parts]
        text_runs = [[(begin[:, s], size[:, s]) for begin, size in parts] for s in range(len(columns))]

        special = self.tokenizer.frame if self.limit else self.frame
        pool = np.concatenate([ids, np.array(list(itertools.chain(*special)), np.int32)])
        sizes = [len(part) for part in special]
        prefix, middle, suffix = (
            [(np.full(len(owners), len(ids) + sum(sizes[:at])), np.full(len(owners), size))]
            for at, size in enumerate(sizes)
        )
        joining = self.joined and len(columns) == 2
        if joining:
            second = text_runs[1][1:] + suffix  # One sequence has one prompt.
            runs = prefix + text_runs[0] + middle + second
        else:
            second, runs = [], [run for text in text_runs for run in prefix + text + suffix]
        begins, counts = (np.stack(side, axis=1) for side in zip(*runs, strict=True))  # [windows, runs]
        run_marks = np.zeros(counts.shape, np.int8)
        run_marks[:, len(runs) - len(second) :] = SECOND_TEXT
        flat = counts.ravel()
        token_indices = np.repeat(begins.ravel() - (np.cumsum(flat) - flat), flat) + np.arange(flat.sum())
        marks = np.repeat(run_marks, flat) if cases is None else np.pad(cases, (0, sum(sizes)))[token_indices]
        return {
            "tokens": pool[token_indices],
            "marks": marks,
            "lengths": counts.reshape(len(owners), 1 if joining else len(columns), -1).sum(-1),
            "windows": np.bincount(owners),
            "too_long": (kept < lengths).any(1),
        }

    def _tokenize_by_words(self, texts: Iterable[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the ids that a tagger gets for the texts, each text's length, and the marks of case."""
        split = [split_words(text) for text in texts]
        words = list(itertools.chain.from_iterable(split))
        pieces = self.tokenizer.pieces(words)
        begins = np.cumsum([0, *(len(pieces[word]) for word in words)])
        marks = self._marks(words, begins[:-1], begins[-1])
        ids = np.array([token for word in words for token in pieces[word]], np.int32)
        return ids, np.diff(begins[np.cumsum([0, *map(len, split)])]), marks

    def _marks(self, words: list[str], first_tokens: Any, tokens: int) -> np.ndarray:
        """Returns the marks [tokens]: each word's at its first token, and 0 elsewhere."""
        marks = np.zeros(tokens, np.int32 if self.word_shapes else np.int8)
        marks[first_tokens] = list(map(shape_mark if self.word_shapes else case_mark, words))
        return marks

    def _kept_lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Returns how many tokens of each text [N, texts] fit one window. A pair's longer text gives way."""
        kept = np.minimum(lengths, self.max_length)
        if self.limit is None:
            return kept
        prefix, middle, suffix = self.frame
        room = self.limit - len(prefix) - len(suffix)
        if lengths.shape[1] == 1 or not self.joined:
            return np.minimum(kept, room)
        room -= len(middle)
        return np.minimum(kept, np.maximum(room - kept[:, ::-1], room // 2))

    def _head_and_tail(
        self, begins: np.ndarray, lengths: np.ndarray, kept: np.ndarray
    ) -> tuple[np.ndarray, list[_Run]]:
        """Returns one window for each example, in the form of `_split_evenly`, with `kept` tokens a text."""
        tail = kept // 2 if self.keeps_tail else np.zeros_like(kept)
        return np.arange(len(begins)), [(begins, kept - tail), (begins + lengths - tail, tail)]

    def _encode_words(self, task: Task, texts: Sequence[Sequence[str]], usual: int | None) -> Rows:
        """Returns the rows of lists of words. One of more than `usual` words is read sentence by sentence."""
        (prefix, _, suffix), whole = self.frame, kind_of(task).needs_whole_sentence
        room = self.longest_row(pair=False) - len(prefix) - len(suffix)
        words = list(itertools.chain.from_iterable(texts))
        pieces = {word: ids[:room] for word, ids in self.tokenizer.pieces(words).items()}
        tokens: list[int] = []
        first_tokens, lengths, counts, too_long = [], [], [], 0
        for sentence in texts:
            parts = [
                [pieces[word] for word in part] for part in sentences(sentence, None if whole else usual)
            ]
            if not whole:
                too_long += sum(len(ids) for part in parts for ids in part) > room
                parts = [window for part in parts for window in _split_between_words(part, room)]
            counts.append(len(parts))
            for part in parts:
                begin = len(tokens)
                tokens += prefix
                for ids in part:
                    first_tokens.append(len(tokens))
                    tokens += ids
                tokens += suffix
                lengths.append(len(tokens) - begin)
            if whole and lengths[-1] > MAX_PARSED_TOKENS:
                raise UserError(
                    f"{task.name}: the text that begins {' '.join(sentence[:6])!r} has {lengths[-1]} tokens, "
                    f"and the parser takes {MAX_PARSED_TOKENS}. Split it into sentences."
                )
        starts = np.zeros(len(tokens), bool)
        starts[first_tokens] = True
        return Rows(
            np.array(tokens, np.int32),
            self._marks(words, first_tokens, len(tokens)),
            np.array(lengths, np.int64)[:, None],
            too_long=too_long,
            starts=starts,
            rows_per_example=np.array(counts, np.int64),
        )


def _concatenated(chunks: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    first, *others = chunks
    return {name: np.concatenate([chunk[name] for chunk in (first, *others)]) for name in first}


def _split_evenly(begins: np.ndarray, lengths: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, list[_Run]]:
    """Splits each text into equal parts of at most `kept` tokens. The arguments are [N, texts].

    Returns each window's example [windows], and the run [windows, texts] that it has of each text. Of a pair,
    the text with fewer parts repeats them, so a short question stands beside every part of a long passage.
    """
    parts = np.maximum(-(-lengths // np.maximum(kept, 1)), 1)
    windows = parts.max(1)
    owners = np.arange(len(windows)).repeat(windows)
    numbers = np.arange(len(owners)) - (np.cumsum(windows) - windows)[owners]
    part = numbers[:, None] * parts[owners] // windows[owners, None]
    start, end = (index * lengths[owners] // parts[owners] for index in (part, part + 1))
    return owners, [(begins[owners] + start, end - start)]


def _split_between_words(words: list[list[int]], room: int) -> Iterator[list[list[int]]]:
    """Yields the words' ids in parts of about equal length, so that the last is not left without context."""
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
