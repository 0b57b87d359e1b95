"""What every trained model offers, whichever engine runs it: answers to texts, in bounded memory."""

import copy
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from mtl_jax.data.examples import Examples
from mtl_jax.errors import UserError, suggest
from mtl_jax.evaluation.abstaining import thresholds_for
from mtl_jax.evaluation.certainty import certainty_of, statistics_of, with_out_of_scope_texts
from mtl_jax.evaluation.consistency import consistent, family_of
from mtl_jax.inference.answers import Answer, Details, answers
from mtl_jax.inference.inputs import Checked, Input, as_examples, chunks, each_input
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.kinds.ranking import BEFORE_CANDIDATE
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

# The limits on a chunk of inputs: its rows, its characters, and the probabilities of all its tasks.
_CHUNK_ROWS, _CHUNK_CHARACTERS, _CHUNK_NUMBERS = 4096, 8_000_000, 4_000_000


class Answerer:
    """A map from each task to the predictor that answers it."""

    def __init__(self, predictors: Mapping[str, Any]) -> None:
        self.predictors = predictors
        self.tasks: dict[str, Task] = {name: predictor.tasks[name] for name, predictor in predictors.items()}
        self._compiled: dict[str, list[Task]] = {}  # By task: the tasks that always run in its pass.
        self._warned: dict[str, float] = {}  # By task: the last precision that was out of its reach.

    def task(self, name: str) -> Task:
        """Returns the description of a task, with its kind and labels."""
        if not isinstance(name, str):
            raise UserError(
                f"A task is given by its name, not as a {type(name).__name__}. {suggest('', self.tasks)}"
            )
        if name not in self.tasks:
            raise UserError(f"This model has no task {name!r}. {suggest(name, self.tasks)}")
        return self.tasks[name]

    def select(self, names: Iterable[str] | None = None) -> list[Task]:
        """Returns the tasks of these names: by default all but mechanism A's auxiliary ones."""
        if names is None:
            return [task for task in self.tasks.values() if not task.auxiliary]
        listed = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        if not (tasks := {task.name: task for task in map(self.task, listed)}):
            raise UserError("`tasks` is empty. Name one or more, or leave it out for all.")
        return list(tasks.values())

    def predict(
        self,
        task: str,
        inputs: Iterable[Input],
        *,
        top_k: int | None = None,
        confidence: bool = False,
        abstain: bool | float = False,
    ) -> list[Answer]:
        """Answers one task on each input.

        Args:
            task: The task's name.
            inputs: Texts, pairs of texts or lists of words; or a table with a column of texts.
            top_k: How many of the most probable classes to list. By default all.
            confidence: Whether to add `familiarity` and calibrated confidences.
            abstain: A precision such as 0.9, or True for 0.95. Each answer then says in `abstain` whether a
                person should check it, for the other answers to be right that often.

        Returns:
            One dict for each input, as `mtl-jax predict` prints them.

        Example:
            model.predict("books", ["a fine novel"])[0]["label"]
        """
        return list(self.stream(task, inputs, top_k=top_k, confidence=confidence, abstain=abstain))

    def stream(self, task: str, inputs: Iterable[Input], **details: Any) -> Iterator[Answer]:
        """Yields the answers of `predict`, whose keywords it takes, one at a time and in bounded memory."""
        for row in self.stream_all(inputs, [task], **details):
            yield row[task]

    def predict_all(
        self, inputs: Iterable[Input], tasks: Iterable[str] | None = None, **details: Any
    ) -> list[dict[str, Answer]]:
        """Returns each input's answers by task, from one pass through what the tasks share.

        By default these are all the main tasks that take such inputs: single texts, or pairs. The keywords
        are those of `predict`.
        """
        return list(self.stream_all(inputs, tasks, **details))

    def stream_all(
        self, inputs: Iterable[Input], tasks: Iterable[str] | None = None, **details: Any
    ) -> Iterator[dict[str, Answer]]:
        """Yields the answers of `predict_all` one input at a time, in bounded memory."""
        shown = Details(**details)
        for chunk, examples, predictions in self.in_chunks(inputs, tasks):
            for name in examples if shown.abstain else ():
                self._warn_if_all_abstain(self.tasks[name], shown.precision)
            streams = [
                answers(
                    self.tasks[name],
                    self.predictors[name].tokenizer,
                    chunk,
                    examples[name],
                    predictions[name],
                    shown,
                )
                for name in examples
            ]
            yield from (dict(zip(examples, row, strict=True)) for row in zip(*streams, strict=True))

    def with_out_of_scope(self, inputs: Iterable[Input], tasks: Iterable[str] | None = None) -> Self:
        """Returns a copy that has learnt from these texts, which none of its answers fit, when to abstain.

        They count as wrong answers beside dev's rows, so give about as many as dev would hold in real use.
        """
        changed = copy.copy(self)
        changed.tasks, changed._warned = dict(self.tasks), {}
        for _, examples, predictions in self.in_chunks(inputs, tasks):
            for name, rows in examples.items():
                certainty = certainty_of(
                    self.tasks[name], self.predictors[name].tokenizer, rows, predictions[name]
                )
                changed.tasks[name] = with_out_of_scope_texts(changed.tasks[name], certainty)
        return changed

    def in_chunks(
        self, inputs: Iterable[Input], tasks: Iterable[str] | None
    ) -> Iterator[tuple[list[Checked], dict[str, Examples], dict[str, Predictions]]]:
        """Yields some inputs at a time, with their examples and predictions by task."""
        chosen = self.select(tasks)
        items = each_input(inputs, chosen)
        first = list(itertools.islice(items, 1))
        if tasks is None and first:
            is_pair = not isinstance(first[0], str) and len(first[0]) == 2
            ranks = is_pair and first[0][1].startswith(BEFORE_CANDIDATE)
            chosen = [
                task for task in chosen if (task.pair, task.kind == "ranking") == (is_pair, ranks)
            ] or chosen
        families = dict.fromkeys(tuple(family_of(task.name, self.tasks)) for task in chosen)
        passes = self._passes(self.tasks[name] for family in families for name in family)
        classes = sum(len(task.labels) for group in passes for task in group if not task.word_level)
        rows = min(_CHUNK_ROWS, _CHUNK_NUMBERS // max(classes, 1) + 1)
        beside_tagger = any(task.word_level for task in chosen)
        for chunk in chunks(itertools.chain(first, items), rows, _CHUNK_CHARACTERS):
            examples = _examples(chosen, chunk, beside_tagger)
            predictions: dict[str, Predictions] = {}
            for group in passes:
                further = _examples([task for task in group if task.name not in examples], chunk, True)
                predictions |= self.predictors[group[0].name].same_inputs(group, examples | further)
            for family in families:
                predictions |= consistent([self.tasks[name] for name in family], predictions)
            yield chunk, examples, predictions

    def predictions(self, task: Task, examples: Examples) -> Predictions:
        """Returns the task's predictions on examples as arrays, in the form that its kind decodes."""
        family = [
            task if name == task.name else self.tasks[name] for name in family_of(task.name, self.tasks)
        ]
        predictions: dict[str, Predictions] = {}
        for each in family:
            predictions |= self.predictors[each.name].same_inputs([each], {each.name: examples})
        return consistent(family, predictions)[task.name]

    def _warn_if_all_abstain(self, task: Task, precision: float) -> None:
        out_of_reach = thresholds_for(statistics_of(task), precision).confidence > 1
        if out_of_reach and self._warned.get(task.name) != precision:
            self._warned[task.name] = precision
            logger.warning(
                f"{task.name}: its dev rows do not show a precision of {precision:g} for any share of the "
                "answers, so all are marked. Ask for a lower precision, or train with more rows."
            )

    def _passes(self, tasks: Iterable[Task]) -> list[list[Task]]:
        """Groups the tasks that run in one pass: they have one predictor, and it reads their texts alike."""
        groups: dict[Any, list[Task]] = {}
        for task in tasks:
            if compiled := self._compiled.get(task.name):
                groups[compiled[0].name] = compiled
            else:
                key = self.predictors[task.name], reading_of(task)
                groups.setdefault(key, []).append(task)
        return list(groups.values())


def reading_of(task: Task) -> tuple[bool, bool, str | None]:
    """Returns a key that is equal for tasks that one pass through a model can answer."""
    return task.pair, task.cased, task.name if task.auxiliary or kind_of(task).has_own_rows else None


def _examples(tasks: list[Task], inputs: list[Checked], beside_tagger: bool) -> dict[str, Examples]:
    """Returns the inputs as each task's examples. Tasks that read them alike share one copy."""
    forms = {(task.word_level, task.pair): task for task in tasks}
    made = {form: as_examples(task, inputs, beside_tagger) for form, task in forms.items()}
    return {task.name: made[task.word_level, task.pair] for task in tasks}
