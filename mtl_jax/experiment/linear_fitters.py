"""Fits the stages of the linear methods, each in one go."""

import contextlib
import dataclasses
import functools
import logging
import time
from typing import Any, ClassVar

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.descriptions import description_rows, labels_single_texts, name_rows
from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.hub import load_tokenizer
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.terms import term_tokenizer
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import describe_pretrained
from mtl_jax.encoders.sentences import dense_params
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome, write_outcomes
from mtl_jax.experiment.fitter import Fitter
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.linear import contrastive, tfidf, vectors
from mtl_jax.linear.fitting import Fit, Part, fit, pools_of, refit
from mtl_jax.linear.names import names_agree
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, HEAD, TASKS, Params
from mtl_jax.models.frozen import unit_length
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.runs.files import FOLDS
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.system.deadline import Deadline
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_DESCRIPTIONS, _NAMES = "descriptions", "names"  # Rows that stand for the labels, kept like two more splits.
_LABEL_WEIGHT = 2.0  # Of such a row.
_MOST_IN_BANK = 5000  # Rows of each task.

TaskSplit = tuple[str, str]  # The names of a task and of a split.


class LinearFitter(Fitter):
    """Fits linear models to features that a subclass computes, and saves them as a checkpoint of step 0."""

    def create(self) -> None:
        if jax.process_count() > 1:
            raise UserError(f"method {self.config.method} is fitted by one process. Start only one.")
        self._began = time.perf_counter()
        self._fits: dict[str, Fit] = {}  # By task.
        self._held_out: dict[TaskSplit, Part] = {}
        self.spec = self._spec()

    def fit(self, stage: Stage) -> None:
        params = self._params(stage)
        with contextlib.closing(self.folder.checkpoints(stage)) as checkpoints:
            checkpoints.save(0, params, {"tasks": np.array(len(self.corpus.tasks))}, {"best_step": 0})
        self._count_parameters(stage, params)

    def predictions(self, task: Task, split: str) -> Predictions:
        fitted = self._fits[task.name]
        if split == "dev" and fitted.dev_scores:  # The final model has seen dev.
            dev = self.corpus.data[task.name].splits["dev"]
            return kind_of(task).linear_predictions(task, fitted.dev_scores[task.name].copy(), dev)
        return fitted.weights.predictions(self._held_out[task.name, split])

    def summary(self) -> dict[str, Any]:
        summary = super().summary() | {
            "steps": 0,
            "resumed_from": 0,
            "best_step": dict.fromkeys(self.corpus.tasks, 0),
            "tokens_per_second": 0.0,
            "seconds": time.perf_counter() - self._began,
            "device": self.options.devices.description,
            "strength": {name: fitted.strength for name, fitted in self._fits.items()},
        }
        if outcomes := self._cross_validated:
            summary["cross_validated"] = {
                name: outcomes[name].scores(self.corpus.tasks[name]) for name in outcomes
            }
        return summary

    def write_end(self) -> None:
        if outcomes := self._cross_validated:
            write_outcomes(self.folder.store, {"folds": outcomes}, FOLDS)

    @property
    def _cross_validated(self) -> dict[str, Outcome]:
        return {name: fitted.outcomes[name] for name, fitted in self._fits.items() if fitted.outcomes}

    @functools.cached_property
    def _examples(self) -> dict[TaskSplit, Examples]:
        """The rows of each split that is in use, and those that stand for the labels."""
        examples: dict[TaskSplit, Examples] = {}
        for name, data in self.splits_in_use.data.items():
            task = self.corpus.tasks[name]
            splits = data.splits | {_DESCRIPTIONS: description_rows(task)}
            if self.config.train.learn_label_names:
                splits[_NAMES] = name_rows(task)
            examples |= {(name, split): rows for split, rows in splits.items() if len(rows)}
        return examples

    def _spec(self) -> ModelSpec:
        raise NotImplementedError

    def _params(self, stage: Stage) -> Params:
        """Fits a stage's tasks, and returns the result as the parameters of its Flax module."""
        raise NotImplementedError

    def _rows(self, names: list[str]) -> dict[TaskSplit, Rows]:
        return {
            (name, split): self.spec.preprocessor.encode(
                self.corpus.tasks[name], dataclasses.replace(examples, labels=None)
            )
            for (name, split), examples in self._examples.items()
            if name in names
        }

    def _solve(self, names: list[str], features: dict[TaskSplit, Any], c_values: tuple[float, ...]) -> Fit:
        """Fits one model to these tasks together."""
        logger.info(f"{self.config.method}: fitting {', '.join(names)}.")
        parts = self._parts(features)
        train, dev = ([parts[name, split] for name in names] for split in ("train", "dev"))
        fitted = self._fit(train, dev, list(self._label_parts(parts).values()), c_values)
        self._held_out |= {key: part for key, part in parts.items() if key[1] != "train"}
        self._fits |= dict.fromkeys(names, fitted)
        return fitted

    def _fit(
        self, train: list[Part], dev: list[Part], labels: list[Part], c_values: tuple[float, ...]
    ) -> Fit:
        return fit(train, dev, c_values, self.config.train.folds, self.config.seed, labels)

    def _parts(self, features: dict[TaskSplit, Any]) -> dict[TaskSplit, Part]:
        return {key: Part(self.corpus.tasks[key[0]], self._examples[key], features[key]) for key in features}

    def _label_parts(self, parts: dict[TaskSplit, Part]) -> dict[TaskSplit, Part]:
        """Returns the labels' descriptions, and their names in the tasks whose rows agree with those."""
        return {
            (name, split): dataclasses.replace(part, weight=_LABEL_WEIGHT)
            for (name, split), part in parts.items()
            if split == _DESCRIPTIONS or (split == _NAMES and names_agree(part, parts[name, "train"]))
        }


class TfidfFitter(LinearFitter):
    pooled: ClassVar[bool] = False  # Whether tasks with the same labels are fitted as one.

    def _spec(self) -> ModelSpec:
        corpus, self._waiting = self.corpus, dict[str, Params]()
        self._fitted_splits = ("train", _DESCRIPTIONS, *(["dev"] if self.config.train.folds else []))
        self._pools = pools_of(corpus) if self.pooled else [[name] for name in corpus.tasks]
        texts = all_texts(rows for (_, split), rows in self._examples.items() if split in self._fitted_splits)
        return ModelSpec(self.config, corpus.tasks, term_tokenizer(texts), 1)

    def _params(self, stage: Stage) -> Params:
        if (name := stage.trains[0]) not in self._waiting:
            pool = next(pool for pool in self._pools if name in pool)
            rows = self._rows(pool)
            training = [part for (_, split), part in rows.items() if split in self._fitted_splits]
            terms = tfidf.Terms.of(self.corpus.tasks[name], training)
            fitted = self._solve(
                pool, {key: terms.features(part) for key, part in rows.items()}, tfidf.C_VALUES
            )
            self._waiting |= dict.fromkeys(pool, terms.params(fitted.weights))
        return self._waiting.pop(name)


class PooledTfidfFitter(TfidfFitter):
    pooled = True


class FrozenFitter(LinearFitter):
    c_values: ClassVar[tuple[float, ...]] = (10.0, 30.0, 100.0, 3.0, 1.0, 0.3)

    def _spec(self) -> ModelSpec:
        spec, self._shared = frozen_encoder(self.config, self.corpus.tasks)
        return spec

    def _params(self, stage: Stage) -> Params:
        return self._with_heads(self._encode(stage, self._rows(list(self.corpus.tasks))))

    def _encode(self, stage: Stage, rows: dict[TaskSplit, Rows]) -> dict[TaskSplit, np.ndarray]:
        model: Any = stage.model
        return vectors.encode(
            model, self._shared, rows, self.spec.preprocessor.limit or 0, self.options.devices
        )

    def _with_heads(self, encoded: dict[TaskSplit, np.ndarray]) -> Params:
        """Fits each task's head to its features, and returns all parameters."""
        heads = {}
        for name in self.corpus.tasks:
            features = {key: encoded.pop(key) for key in list(encoded) if key[0] == name}
            mean, scale = standardise(features, features[name, "train"])
            weights = self._solve([name], features, self.c_values).weights
            kernel = weights.kernel * scale[:, None]
            heads[name] = {HEAD: {"kernel": kernel, "bias": weights.bias - mean @ kernel}}
        return self._shared | {TASKS: heads}


class ContrastiveFitter(FrozenFitter):
    """Fine-tunes the encoder on the training rows before it fits the heads."""

    # The encoder has learnt the training rows, so they cannot cross-validate C, and dev is often tiny.
    c_values = (30.0,)

    def _params(self, stage: Stage) -> Params:
        model: Any = stage.model
        rows = self._rows(list(self.corpus.tasks))
        # These are the texts that `frozen` reads in a trial, so after that their vectors are in the cache.
        encoded = self._encode(stage, {key: rows[key] for key in rows if not key[1].startswith("test")})
        bank = self._bank(rows, encoded, model.dense[-1][0] if model.dense else model.encoder.width)
        settings = (method_of(self.config), self.config.seed, self.options.devices)
        self._shared = contrastive.fine_tune(model, self._shared, bank, *settings)
        with Deadline().in_force():  # Fine-tuning has left time for this, and would be lost without it.
            return self._with_heads(self._encode(stage, rows))

    def _fit(
        self, train: list[Part], dev: list[Part], labels: list[Part], c_values: tuple[float, ...]
    ) -> Fit:
        fitted = fit(train, dev, c_values, 0, self.config.seed, labels)
        return refit(fitted, train, dev, labels) if self.config.train.folds else fitted

    def _bank(
        self, rows: dict[TaskSplit, Rows], encoded: dict[TaskSplit, np.ndarray], width: int
    ) -> contrastive.Bank:
        """Returns the training rows of the tasks that can teach the encoder, with their labels' rows."""
        texts, tasks, labels, initial = [], [], [], []
        random = np.random.default_rng(self.config.seed)
        for number, task in enumerate(filter(labels_single_texts, self.corpus.tasks.values())):
            features = {key: encoded[key].copy() for key in encoded if key[0] == task.name}
            standardise(features, features[task.name, "train"])
            parts = self._parts(features)
            for key in [(task.name, "train"), *self._label_parts(parts)]:
                chosen = random.permutation(len(rows[key]))[:_MOST_IN_BANK]
                windows = vectors.sentences(rows[key])
                texts += [windows[first] for first in rows[key].first_windows[chosen]]
                tasks += [number] * len(chosen)
                given = self._examples[key].take(chosen).labels or ()
                labels += [[(number, name) for name in kind_of(task).classes([label])] for label in given]
                initial.append(unit_length(encoded[key][chosen, :width]))
        return contrastive.Bank(
            texts, np.array(tasks), contrastive.label_matrix(labels), np.concatenate(initial)
        )


def frozen_encoder(config: Config, tasks: dict[str, Task]) -> tuple[ModelSpec, Params]:
    """Returns the spec of a resolved config's sentence encoder, and its pretrained parameters."""
    method: Any = method_of(config)
    source = str(config.model.pretrained)
    sizes, settings = describe_pretrained(source), method.sentence_settings(source)
    tokenizer = Tokenizer(load_tokenizer(source))
    tokenizer = tokenizer.lowercasing() if settings["lowercase"] else tokenizer
    spec = ModelSpec(config, tasks, tokenizer, 1, sizes, settings)
    encoder: Any = spec.encoder
    weights, table = encoder.load(source)
    params = {EMBEDDING: table, ENCODER: weights} | (dense_params(source) if settings.get("dense") else {})
    return dataclasses.replace(spec, embedding_size=table.shape[1]), params


def standardise(features: dict[TaskSplit, np.ndarray], training: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Centres features in place and brings them to about unit length, so that one range of C suits them all.

    Returns the mean [F] that it subtracted, and the factors [F] that it then applied.
    """
    mean, spread = training.mean(0), training.std(0)
    scale = 1 / (np.maximum(spread, spread.mean() / 10 + 1e-12) * len(mean) ** 0.5)
    for inputs in features.values():
        inputs -= mean
        inputs *= scale
    return mean, scale
