"""Whether a trained model is of any use, and whether its scores measure anything."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import regex
from tokenizers import models

from mtl_jax import metrics
from mtl_jax.data.describe import unseen_labels
from mtl_jax.data.examples import Examples, TaskData, all_texts
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.evaluation.outcomes import Outcome, Outcomes
from mtl_jax.evaluation.results import Diagnostic, TaskScores, final_split
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task

_FEWEST_ROWS = 20  # Of dev and of test. With fewer, one row is worth more than five points.
_FEWEST_FOR_CONSTANT = 10  # Answers that can be alike by chance.
_STANDARD_ERRORS = 1.645  # A model that guesses gets so far ahead one time in twenty.
_RESAMPLES, _WEIGHTS_AT_ONCE = 200, 2_000_000
_FEWEST_STEPS, _FEWEST_STEPS_TO_FAIL = 20, 100
_WELL_LEARNT = 0.9  # At such a score, few steps and unknown words have done no harm.
_MOST_UNKNOWN_WORDS, _MOST_UNKNOWN_PIECES = 0.5, 0.2  # A vocabulary of pieces should know nearly all.
_FEWEST_LETTERS_A_TOKEN, _LONG_WORD = 1.5, 4
_TEXTS_READ, _CHARACTERS_READ = 1000, 1000

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}_]+(?:['’]\p{L}+)?")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Yi}]")
# The diagnostics that need only a run's saved predictions.
OF_OUTCOMES = ("few_rows", "constant_answer", "no_better_than_majority")
_OTHER_ENCODER = (
    "Use `mtl-jax auto`, which picks an encoder for the script, or set model.pretrained to a multilingual "
    "encoder."
)


class Standing(NamedTuple):
    """How a model did on one task, beside always giving the commonest answer."""

    score: float  # On test, in the deciding metric.
    majority: dict[str, float]  # That answer's test scores by metric. Empty if the kind has none.
    fault: str | None  # `constant`, `behind` the majority or level with it, or ahead by mere `noise`.


def assess(
    tasks: Mapping[str, Task],
    data: Mapping[str, TaskData],
    outcomes: Outcomes,
    tokenizer: Tokenizer | None,
    steps: Mapping[str, int],
) -> tuple[list[Diagnostic], TaskScores]:
    """Returns the warnings about a run's main tasks, and the scores of always giving the commonest answer.

    `steps` are those that each task took part in, if it was trained in steps.
    """
    diagnostics, majority = list[Diagnostic](), {}
    for name, task in tasks.items():
        if task.auxiliary or name not in data:
            continue
        splits = data[name].splits
        labels = [*task.labels, *unseen_labels(task, splits["train"])]
        result = standing(task, outcomes, kind_of(task).gold(labels, splits["train"]))
        if result.majority:
            majority[name] = result.majority
        diagnostics += of_outcomes(task, outcomes, result)
        if result.fault or result.score < _WELL_LEARNT:
            if name in steps:
                diagnostics += _few_steps(task, steps[name], result)
            if tokenizer is not None:
                diagnostics += _unknown_words(task, tokenizer, splits["dev"])
    return diagnostics, majority


def standing(
    task: Task, outcomes: Outcomes, train_gold: np.ndarray, majority: dict[str, float] | None = None
) -> Standing:
    """Compares a model's test score with that of the commonest answer in `train_gold`, a `Kind.gold`.

    `majority` are that answer's scores, if they are known already.
    """
    held_out = _held_out(task, outcomes)
    test = held_out[final_split(held_out)]
    score, labels = test.scores(task)[task.metric], test.labels.tolist()
    answers = _always(task, train_gold, test)
    if majority is None:
        majority = {} if answers is None else metrics.score(task, test.gold, answers, test.offsets, labels)
    if _is_constant(list(held_out.values())):
        return Standing(score, majority, "constant")
    if answers is None:
        return Standing(score, majority, None)
    if (lead := round(score - majority[task.metric], 12)) <= 0:
        return Standing(score, majority, "behind")
    measured = len(test.text_keys) >= _FEWEST_ROWS
    by_chance = measured and lead < _STANDARD_ERRORS * _standard_error(task, test, answers)
    return Standing(score, majority, "noise" if by_chance else None)


def of_outcomes(task: Task, outcomes: Outcomes, result: Standing) -> Iterator[Diagnostic]:
    """Yields the warnings that need only a run's saved predictions."""
    yield from too_few_rows(task, outcomes)
    held_out = _held_out(task, outcomes)
    test = held_out[split := final_split(held_out)]
    if result.fault == "constant":
        answer = kind_of(task).shown(test.labels.tolist(), test.predicted[0])
        shown = f"{answer:.4g}" if isinstance(answer, float) else repr(answer)
        yield Diagnostic(
            task.name,
            "constant_answer",
            f"the model gives a constant answer, {shown}, to every {'word' if task.word_level else 'text'} "
            f"of {' and '.join(held_out)}, so its {task.metric} of {result.score:.4f} shows no learning. "
            f"{cure(task, test)}",
        )
    elif result.fault:
        margin = " by more than chance" if result.fault == "noise" else ""
        yield Diagnostic(
            task.name,
            "no_better_than_majority",
            f"the model does not beat the majority{margin}: its {split} {task.metric} is {result.score:.4f}, "
            f"and always giving the {'commonest' if task.labels else 'mean'} answer scores "
            f"{result.majority[task.metric]:.4f}. {cure(task, test)}",
        )


def too_few_rows(task: Task, outcomes: Outcomes) -> Iterator[Diagnostic]:
    """Yields a warning if dev or test is too small to measure anything."""
    rows = {split: len(outcome.text_keys) for split, outcome in _held_out(task, outcomes).items()}
    if few := [f"{split} has {_counted(n, 'row')}" for split, n in rows.items() if n < _FEWEST_ROWS]:
        yield Diagnostic(
            task.name,
            "few_rows",
            f"there are too few rows to measure anything: {' and '.join(few)}. Label more, so that dev and "
            f"test each have {_FEWEST_ROWS} at the very least, and better 100.",
        )


def cure(task: Task, test: Outcome) -> str:
    """Returns advice for a model that did not learn."""
    general = "Check the labels, add rows or steps, or try `mtl-jax auto`."
    one_of_many = bool(task.labels) and test.gold.ndim == 1 and test.gold.dtype.kind in "iu"
    if not one_of_many or task.class_weights or not len(test.gold):
        return general
    if (share := np.bincount(test.gold).max() / len(test.gold)) < 0.8:
        return general
    settings = f"tasks.{task.name}.class_weights=balanced"
    if "macro_f1" in task.metrics[1:]:
        settings += f" and tasks.{task.name}.metric=macro_f1"
    return f"One label is {share:.1%} of test: add examples of the rare ones, or set {settings}."


def _held_out(task: Task, outcomes: Outcomes) -> dict[str, Outcome]:
    return {
        split: outcomes[split][task.name] for split in ("dev", "test") if task.name in outcomes.get(split, {})
    }


def _fitted(answer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pads or cuts an answer with a column for each label, since splits differ in their unseen labels."""
    kept = np.asarray(answer)[tuple(map(slice, shape))]
    if not shape:
        return kept
    return np.pad(kept, [(0, want - has) for want, has in zip(shape, kept.shape, strict=True)])


def _always(task: Task, train_gold: np.ndarray, test: Outcome) -> np.ndarray | None:
    """Returns the commonest training answer for every test row, or None if the kind has none."""
    answer = kind_of(task).majority(task, train_gold) if len(train_gold) else None
    if answer is None:
        return None
    return np.broadcast_to(_fitted(answer, test.gold.shape[1:]), test.gold.shape)


def _is_constant(splits: list[Outcome]) -> bool:
    predicted = [outcome.predicted for outcome in splits if len(outcome.predicted)]
    if sum(map(len, predicted)) < _FEWEST_FOR_CONSTANT:
        return False
    return all((answers == _fitted(predicted[0][0], answers.shape[1:])).all() for answers in predicted)


def _standard_error(task: Task, test: Outcome, answers: np.ndarray) -> float:
    """Returns the error of the model's lead over these `answers`, by a bootstrap of the test examples."""
    model, rival = test.scorer(task), dataclasses.replace(test, predicted=answers).scorer(task)
    rows, random = len(test.text_keys), np.random.default_rng(0)
    at_once = min(max(_WEIGHTS_AT_ONCE // rows, 1), _RESAMPLES)
    batches = (random.standard_exponential((at_once, rows)) for _ in range(0, _RESAMPLES, at_once))
    return float(np.concatenate([model(weights) - rival(weights) for weights in batches]).std())


def _few_steps(task: Task, steps: int, result: Standing) -> Iterator[Diagnostic]:
    if steps < (_FEWEST_STEPS_TO_FAIL if result.fault else _FEWEST_STEPS):
        yield Diagnostic(
            task.name,
            "few_steps",
            f"it was trained for only {_counted(steps, 'step')}, which may be too few. Raise train.epochs "
            "or train.max_steps, lower train.batch_size, or try method=frozen, which needs no steps.",
        )


def _unknown_words(task: Task, tokenizer: Tokenizer, dev: Examples) -> Iterator[Diagnostic]:
    """Yields a warning if the vocabulary cannot read dev's texts.

    It looks at words alone, since known punctuation would hide a sentence that is one unknown token.
    """
    sample = dev.take(range(0, len(dev), -(-len(dev) // _TEXTS_READ) or 1))
    texts = all_texts([sample])
    words = [word for text in texts for word in _WORD.findall(text[:_CHARACTERS_READ])]
    ids, lengths = tokenizer.encode(" " + word for word in words)
    if not len(ids):
        return
    of_words = isinstance(tokenizer.backend.model, models.WordLevel)
    unknown = float(np.mean(ids == tokenizer.unknown))
    if unknown > (_MOST_UNKNOWN_WORDS if of_words else _MOST_UNKNOWN_PIECES):
        yield Diagnostic(
            task.name,
            "unknown_words",
            f"{unknown:.0%} of dev's {'words' if of_words else 'tokens'} are unknown to the vocabulary, so "
            f"the model cannot read them. {_OTHER_ENCODER}",
        )
    elif not of_words:
        # A character that stands for a syllable is rightly a token of its own, so it counts as two letters.
        counts = [len(w) + len(_SYLLABLE.findall(w)) if _LETTERS.fullmatch(w) else 0 for w in words]
        letters = np.array(counts)
        long = letters >= _LONG_WORD
        per_token = letters[long].sum() / max(lengths[long].sum(), 1)
        if long.any() and per_token < _FEWEST_LETTERS_A_TOKEN:
            yield Diagnostic(
                task.name,
                "unknown_script",
                f"dev's words are unknown to the vocabulary, which cuts them into single characters "
                f"({per_token:.1f} letters a token). It was made for another script. {_OTHER_ENCODER}",
            )


def _counted(count: int, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,} {thing}s"
