"""Distillation: the training rows, with unlabelled ones added and a teacher's answers beside them."""

import dataclasses
import functools
import itertools
import logging
import zlib

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.leaks import keys_in
from mtl_jax.data.tokens.preprocessor import Preprocessor
from mtl_jax.data.tokens.rows import Rows, SoftTargets
from mtl_jax.data.unlabelled import in_pieces, load_unlabelled
from mtl_jax.errors import UserError
from mtl_jax.experiment.warm_start import described
from mtl_jax.inference.model import load
from mtl_jax.kinds import kind_of
from mtl_jax.system.cache import cached_arrays, digest
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_MOST_WEIGHT = 5.0  # Or a handful of rows would stand for a whole class.
_CHUNK = 2048  # Texts. Each chunk's answers are cached, so an interruption loses little.


class Teacher:
    """A trained model whose answers a student learns, on its training rows and on unlabelled texts."""

    def __init__(self, config: Config, corpus: Corpus) -> None:
        """Refuses a teacher that does not fit before it answers anything."""
        assert config.teacher
        self._config, self._corpus = config, corpus
        self._model = load(config.teacher, config.modules)
        main = [task for task in corpus.tasks.values() if not task.auxiliary]
        self.taught = [task.name for task in main if task.name in self._model.tasks]
        if not self.taught:
            raise UserError(
                f"The teacher {config.teacher} has the tasks {', '.join(self._model.tasks)}, and this run "
                f"has none of them. Give your tasks the teacher's names."
            )
        for task in main:
            self._check(task)

    @functools.cached_property
    def unlabelled(self) -> dict[str, Examples]:
        return {
            name: load_unlabelled(self._corpus.tasks[name], source, self._held_out)
            for name in self.taught
            if (source := self._source(name))
        }

    @functools.cached_property
    def identity(self) -> dict[str, str]:
        """What must stay the same for a run to resume."""
        return {"teacher": self._checksum} | {
            f"unlabelled texts of {name}": fingerprint(texts) for name, texts in self.unlabelled.items()
        }

    def rows(self, task: Task, labelled: Examples, layout: Layout, preprocessor: Preprocessor) -> Rows:
        """Returns the training rows. Every text-level task gets soft targets, so all can share a step."""
        further = self.unlabelled.get(task.name, Examples([], seconds=[] if task.pair else None))
        if task.auxiliary or kind_of(task).has_own_rows or (task.word_level and not len(further)):
            return preprocessor.encode(task, labelled)
        if task.word_level:
            tags = iter(np.array(self._model.tasks[task.name].labels)[self._answers(task, further)].tolist())
            labels = [list(itertools.islice(tags, len(words))) for words in further.texts]
            return preprocessor.encode(task, _joined(labelled, further, labels))
        settings, pieces = self._config.distillation, Examples([])
        if settings.piece_words and task.name in self.taught and not task.pair:
            pieces = in_pieces(labelled, settings.piece_words, self._held_out)
            logger.info(f"{task.name}: {len(pieces):,} pieces of training texts.")
        parts = [part for part in (labelled, further, pieces) if len(part)]
        whole = labelled
        for part in parts[1:]:  # Their labels have no weight, so any will do.
            whole = _joined(whole, part, list(labelled.labels or ())[:1] * len(part))
        soft_targets = self._soft_targets(
            task, parts, len(further), max(1, *layout.group_of[task.name].classes)
        )
        return dataclasses.replace(preprocessor.encode(task, whole), soft_targets=soft_targets)

    def _soft_targets(self, task: Task, parts: list[Examples], unlabelled: int, width: int) -> SoftTargets:
        """Returns the teacher's answers for `parts`: labelled rows, so many `unlabelled`, then pieces."""
        settings, labelled = self._config.distillation, len(parts[0])
        targets = np.zeros((sum(map(len, parts)), width), np.float32)
        weights = np.zeros(len(targets), np.float32)
        if task.name not in self.taught:
            return SoftTargets(targets, weights, 1 - weights, settings.temperature)
        answers = np.concatenate([self._answers(task, part) for part in parts])
        if answers.ndim == 2:
            answers = answers[:, [self._model.tasks[task.name].labels.index(label) for label in task.labels]]
        taught = kind_of(task).teacher_targets(task, answers)
        targets[:, : taught.shape[1]] = taught
        weights[:labelled], weights[labelled:] = settings.weight, 1
        label_weights = 1 - weights
        if settings.balance and unlabelled:
            classes = taught[: labelled + unlabelled].argmax(1)
            weights[labelled : labelled + unlabelled] = _balancing(classes[labelled:], classes[:labelled])
        return SoftTargets(targets, weights, label_weights, settings.temperature)

    def _answers(self, task: Task, examples: Examples) -> np.ndarray:
        """Returns the teacher's probabilities [N, classes] if the kind has them, or else predictions [N]."""

        def answer(chunk: Examples) -> dict[str, np.ndarray]:
            logger.info(f"{task.name}: the teacher answers {len(chunk):,} texts.")
            predicted, probabilities, *_ = self._model.predictions(self._model.tasks[task.name], chunk)
            return {"answers": predicted if probabilities is None else probabilities}

        parts = []
        for start in range(0, len(examples), _CHUNK):
            chunk = examples.take(range(start, min(start + _CHUNK, len(examples))))
            key = ["teacher", self._checksum, task.name, fingerprint(dataclasses.replace(chunk, labels=None))]
            parts.append(cached_arrays(key, functools.partial(answer, chunk))["answers"])
        return np.concatenate(parts)

    @functools.cached_property
    def _held_out(self) -> np.ndarray:
        return keys_in(self._corpus.data.values(), ["dev", "test"])

    @functools.cached_property
    def _checksum(self) -> str:
        leaves = jax.tree.leaves(self._model.variables)
        sums = [str(zlib.crc32(np.ascontiguousarray(leaf).data)) for leaf in leaves]
        data = self._model.config.data
        return digest([str(data.max_length), *sums, *([] if data.long_texts == "cut" else [data.long_texts])])

    def _source(self, name: str) -> str | None:
        entry = self._config.tasks.get(self._corpus.data[name].source or name)
        return entry.unlabelled if entry else None

    def _check(self, task: Task) -> None:
        where = f"The teacher {self._config.teacher}"
        if task.name not in self.taught:
            if self._source(task.name) and not self._corpus.data[task.name].source:
                raise UserError(f"{where} has no task {task.name}. Remove tasks.{task.name}.unlabelled.")
            logger.warning(f"{where} has no task {task.name}, which learns from its labels alone.")
            return
        theirs, kind = self._model.tasks[task.name], kind_of(task)
        if kind.has_own_rows or kind.needs_whole_sentence:
            raise UserError(f"A {task.kind} task cannot learn from a teacher. Give {task.name} another name.")
        if (theirs.word_level, theirs.pair, kind_of(theirs).reads_as) != (
            task.word_level,
            task.pair,
            kind_of(task).reads_as,
        ):
            raise UserError(
                f"{where} has {task.name} as {described(theirs)}, and here it is {described(task)}. "
                f"Choose another teacher, or rename the task."
            )
        if differing := sorted(set(theirs.labels) ^ set(task.labels)):
            raise UserError(
                f"{where} and this run differ in the labels of {task.name}, such as {differing[0]!r}. "
                f"Train the teacher on the same labels."
            )
        if task.word_level and not self._source(task.name):
            logger.warning(f"{task.name}: a tagger learns from a teacher only on its `unlabelled` texts.")


def _balancing(classes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Returns weights [N] under which `classes` [N] are about as common as they are among `wanted`."""
    size = max(classes.max(), wanted.max()) + 1
    shares, wanted_shares = (np.bincount(rows, minlength=size) / len(rows) for rows in (classes, wanted))
    return np.minimum(wanted_shares[classes] / shares[classes], _MOST_WEIGHT)


def _joined(labelled: Examples, further: Examples, labels: list) -> Examples:
    seconds = None if labelled.seconds is None else [*labelled.seconds, *(further.seconds or ())]
    return Examples([*labelled.texts, *further.texts], [*(labelled.labels or ()), *labels], seconds)
