"""`train` for a linear method: from a config to a finished run folder, in one go."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import all_texts
from mtl_jax.data.hub import load_tokenizer
from mtl_jax.data.languages import default_encoder
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.data.tokens.terms import term_tokenizer
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.encoders import describe_pretrained
from mtl_jax.encoders.sentences import sentence_settings
from mtl_jax.errors import UserError
from mtl_jax.evaluation.diagnostics import assess
from mtl_jax.evaluation.outcomes import write_outcomes
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.resume import check_same_data, continued_config
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.linear import tfidf, vectors
from mtl_jax.linear.fitting import Fit, Part, fit
from mtl_jax.models.base import EMBEDDING, HEAD, TASKS, Params
from mtl_jax.models.hard_sharing import ENCODER
from mtl_jax.runs.blueprint import Blueprint, check_tasks
from mtl_jax.runs.folder import CHECKPOINTS, MODEL, RESULTS, Folder
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task

logger = logging.getLogger(__name__)

FOLDS = "folds.npz"  # The outcomes of cross-validation, as the split `folds`.
_FROZEN_STRENGTHS = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0)


def fit_linear(corpus: Corpus, config: Config, folder: Folder, devices: Devices) -> dict[str, Any]:
    if jax.process_count() > 1:
        raise UserError(f"method {config.method} is fitted by one process. Start only one.")
    with folder.store.lock():
        finished = folder.store.exists(RESULTS)
        if finished or ((folder.store / CHECKPOINTS).names() and folder.store.exists(MODEL)):
            continued_config(folder, config)
            check_same_data(folder, corpus.fingerprints)
        if finished:
            return folder.store.read_json(RESULTS)
        began, corpus = time.perf_counter(), corpus.with_plain_heads()
        check_tasks(config, corpus.tasks)
        fitter = (_Frozen if config.sharing.uses_encoder else _Tfidf)(corpus, config, devices)
        folder.write(fitter.blueprint, corpus.fingerprints)
        folder.store.delete(CHECKPOINTS)
        sizes = []
        for number, params in enumerate(fitter.members()):
            checkpoints = folder.checkpoints(fitter.blueprint, number)
            checkpoints.save(0, params, {"tasks": np.array(len(corpus.tasks))}, {"best_step": 0})
            checkpoints.close()
            sizes.append((sum(leaf.size for leaf in jax.tree.leaves(params)), params[EMBEDDING].size))
        scored = Scored.of(corpus.tasks, corpus, fitter.predictions)
        parameters, in_embeddings = np.sum(sizes, axis=0).tolist()
        scored.results["train"] = {
            "steps": 0,
            "resumed_from": 0,
            "best_step": dict.fromkeys(corpus.tasks, 0),
            "tokens_per_second": 0.0,
            "seconds": time.perf_counter() - began,
            "parameters": parameters,
            "embedding_parameters": in_embeddings,
            "device": devices.description,
            "strength": {name: own.strength for name, own in fitter.fits.items()},
        }
        if config.train.folds:
            outcomes = {name: own.outcomes[name] for name, own in fitter.fits.items()}
            write_outcomes(folder.store, {"folds": outcomes}, FOLDS)
            scored.results["train"]["cross_validated"] = {
                name: own.scores(corpus.tasks[name]) for name, own in outcomes.items()
            }
        scored.results |= assess(scored.tasks, corpus.data, scored.outcomes, fitter.blueprint.tokenizer, None)
        folder.write_tasks(scored.tasks)
        scored.write(folder.store)
        return scored.results


def pools_of(corpus: Corpus) -> list[list[str]]:
    """Tasks of one kind that have the same labels. One that has none stays alone, and so does a twin.

    Two columns on the same texts ask different questions, however alike their answers are spelt.
    """
    pools: dict[Any, list[str]] = {}
    texts: dict[Any, list[set[str]]] = {}
    for name, task in corpus.tasks.items():
        key: Any = (task.kind, task.labels, task.pair)
        own = set(all_texts([corpus.data[name].splits["train"]]))
        if not task.labels or any(
            len(own & other) > min(len(own), len(other)) / 2 for other in texts.get(key, ())
        ):
            key = name
        pools.setdefault(key, []).append(name)
        texts.setdefault(key, []).append(own)
    return list(pools.values())


class _Fitter:
    blueprint: Blueprint

    def __init__(self, corpus: Corpus, config: Config, devices: Devices) -> None:
        self.corpus, self.config, self.devices = corpus, config, devices
        self.fits: dict[str, Fit] = {}
        self._parts: dict[tuple[str, str], Part] = {}  # By task and split.

    def members(self) -> Iterator[Params]:
        raise NotImplementedError

    def predictions(self, task: Task, split: str) -> Predictions:
        found = self.fits[task.name]
        if split == "dev" and found.dev_scores:  # The final model has seen dev.
            return kind_of(task).linear_predictions(task, found.dev_scores[task.name].copy())
        return found.weights.predictions(self._parts[task.name, split])

    def _rows(self, names: list[str]) -> dict[tuple[str, str], Rows]:
        return {
            (name, split): self.blueprint.preprocessor.encode(
                self.corpus.tasks[name], dataclasses.replace(examples, labels=None)
            )
            for name in names
            for split, examples in self.corpus.data[name].splits.items()
        }

    def _fit(
        self, names: list[str], features: dict[tuple[str, str], Any], strengths: tuple[float, ...]
    ) -> Fit:
        logger.info(f"{self.config.method}: fitting {', '.join(names)}.")
        parts = {
            (name, split): Part(self.corpus.tasks[name], self.corpus.data[name].splits[split], inputs)
            for (name, split), inputs in features.items()
        }
        train, dev = ([parts[name, split] for name in names] for split in ("train", "dev"))
        found = fit(train, dev, strengths, self.config.train.folds, self.config.seed)
        self._parts |= {key: part for key, part in parts.items() if key[1] != "train"}
        self.fits |= dict.fromkeys(names, found)
        return found


class _Tfidf(_Fitter):
    def __init__(self, corpus: Corpus, config: Config, devices: Devices) -> None:
        super().__init__(corpus, config, devices)
        self._fitted = ("train", "dev") if config.train.folds else ("train",)
        texts = all_texts(own for split in self._fitted for own in corpus.split(split).values())
        self.blueprint = Blueprint(self.config, corpus.tasks, term_tokenizer(texts), 1)

    def members(self) -> Iterator[Params]:
        method: Any = self.config.sharing
        pools = pools_of(self.corpus) if method.pools else [[name] for name in self.corpus.tasks]
        params: dict[str, Params] = {}
        for name in self.corpus.tasks:
            if name not in params:
                pool = next(pool for pool in pools if name in pool)
                rows = self._rows(pool)
                training = [own for (_, split), own in rows.items() if split in self._fitted]
                terms = tfidf.Terms.of(self.corpus.tasks[name], training)
                found = self._fit(
                    pool, {key: terms.features(own) for key, own in rows.items()}, tfidf.STRENGTHS
                )
                params |= dict.fromkeys(pool, terms.params(found.weights))
            yield params.pop(name)


class _Frozen(_Fitter):
    def __init__(self, corpus: Corpus, config: Config, devices: Devices) -> None:
        source = config.model.pretrained or default_encoder(corpus)
        super().__init__(corpus, override(config, {"model.pretrained": source}), devices)
        sizes, chosen = describe_pretrained(source), dataclasses.asdict(config.sharing)
        settings = sentence_settings(source) | {key: own for key, own in chosen.items() if own is not None}
        tokenizer = Tokenizer(load_tokenizer(source))
        tokenizer = tokenizer.lowercasing() if settings["lowercase"] else tokenizer
        blueprint = Blueprint(self.config, corpus.tasks, tokenizer, 1, sizes, settings)
        encoder: Any = blueprint.encoder
        weights, table = encoder.load(source)
        self._shared = {EMBEDDING: table, ENCODER: weights}
        self.blueprint = dataclasses.replace(blueprint, embedding_size=table.shape[1])

    def members(self) -> Iterator[Params]:
        model: Any = self.blueprint.members[0].model
        rows, limit = self._rows(list(self.corpus.tasks)), self.blueprint.preprocessor.limit or 0
        encoded, heads = vectors.encode(model, self._shared, rows, limit, self.devices), {}
        for name in self.corpus.tasks:
            features = {key: encoded.pop(key) for key in rows if key[0] == name}
            # Centred, and of about unit length, so that one range of penalties suits every encoder.
            training = features[name, "train"]
            mean, spread = training.mean(0), training.std(0)
            scale = 1 / (np.maximum(spread, spread.mean() / 10 + 1e-12) * len(mean) ** 0.5)
            for own in features.values():
                own -= mean
                own *= scale
            weights = self._fit([name], features, _FROZEN_STRENGTHS).weights
            kernel = weights.kernel * scale[:, None]
            heads[name] = {HEAD: {"kernel": kernel, "bias": weights.bias - mean @ kernel}}
        yield self._shared | {TASKS: heads}
