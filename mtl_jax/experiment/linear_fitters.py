"""Fits the stages of the linear methods, each in one go."""

import contextlib
import dataclasses
import logging
import time
from typing import Any, ClassVar

import jax
import numpy as np

from mtl_jax.data.examples import all_texts
from mtl_jax.data.hub import load_tokenizer
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.terms import term_tokenizer
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import write_outcomes
from mtl_jax.experiment.fitter import Fitter
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.linear import tfidf, vectors
from mtl_jax.linear.fitting import Fit, Part, fit, pools_of
from mtl_jax.methods import method_of
from mtl_jax.models.base import EMBEDDING, HEAD, TASKS, Params
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.runs.files import FOLDS
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

_FROZEN_C_VALUES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)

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
            return kind_of(task).linear_predictions(task, fitted.dev_scores[task.name].copy())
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
        if self.config.train.folds:
            summary["cross_validated"] = {
                name: fitted.outcomes[name].scores(self.corpus.tasks[name])
                for name, fitted in self._fits.items()
            }
        return summary

    def write_end(self) -> None:
        if self.config.train.folds:
            outcomes = {name: fitted.outcomes[name] for name, fitted in self._fits.items()}
            write_outcomes(self.folder.store, {"folds": outcomes}, FOLDS)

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
            for name in names
            for split, examples in self.corpus.data[name].splits.items()
        }

    def _solve(self, names: list[str], features: dict[TaskSplit, Any], c_values: tuple[float, ...]) -> Fit:
        """Fits one model to these tasks together."""
        logger.info(f"{self.config.method}: fitting {', '.join(names)}.")
        parts = {
            (name, split): Part(self.corpus.tasks[name], self.corpus.data[name].splits[split], inputs)
            for (name, split), inputs in features.items()
        }
        train, dev = ([parts[name, split] for name in names] for split in ("train", "dev"))
        fitted = fit(train, dev, c_values, self.config.train.folds, self.config.seed)
        self._held_out |= {key: part for key, part in parts.items() if key[1] != "train"}
        self._fits |= dict.fromkeys(names, fitted)
        return fitted


class TfidfFitter(LinearFitter):
    pooled: ClassVar[bool] = False  # Whether tasks with the same labels are fitted as one.

    def _spec(self) -> ModelSpec:
        corpus, self._waiting = self.corpus, dict[str, Params]()
        self._fitted_splits = ("train", "dev") if self.config.train.folds else ("train",)
        self._pools = pools_of(corpus) if self.pooled else [[name] for name in corpus.tasks]
        texts = all_texts(
            examples for split in self._fitted_splits for examples in corpus.split(split).values()
        )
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
    def _spec(self) -> ModelSpec:
        method: Any = method_of(self.config)
        source = str(self.config.model.pretrained)
        sizes, settings = describe_pretrained(source), method.sentence_settings(source)
        tokenizer = Tokenizer(load_tokenizer(source))
        tokenizer = tokenizer.lowercasing() if settings["lowercase"] else tokenizer
        spec = ModelSpec(self.config, self.corpus.tasks, tokenizer, 1, sizes, settings)
        encoder: Any = spec.encoder
        weights, table = encoder.load(source)
        self._shared = {EMBEDDING: table, ENCODER: weights}
        return dataclasses.replace(spec, embedding_size=table.shape[1])

    def _params(self, stage: Stage) -> Params:
        model: Any = stage.model
        rows, limit = self._rows(list(self.corpus.tasks)), self.spec.preprocessor.limit or 0
        encoded, heads = vectors.encode(model, self._shared, rows, limit, self.options.devices), {}
        for name in self.corpus.tasks:
            features = {key: encoded.pop(key) for key in rows if key[0] == name}
            # Centred, and of about unit length, so that one range of penalties suits every encoder.
            training = features[name, "train"]
            mean, spread = training.mean(0), training.std(0)
            scale = 1 / (np.maximum(spread, spread.mean() / 10 + 1e-12) * len(mean) ** 0.5)
            for inputs in features.values():
                inputs -= mean
                inputs *= scale
            weights = self._solve([name], features, _FROZEN_C_VALUES).weights
            kernel = weights.kernel * scale[:, None]
            heads[name] = {HEAD: {"kernel": kernel, "bias": weights.bias - mean @ kernel}}
        return self._shared | {TASKS: heads}
