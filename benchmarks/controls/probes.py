"""Looks inside the trained runs of a controlled study: what E hides, and what HTAN's α depends on."""

import collections
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mtl_jax.data.batches import Batch, task_batch
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.layers.pooling import mean_max_pool
from mtl_jax.models import MultiTaskModel
from mtl_jax.models.base import TABLES
from mtl_jax.runs.files import CHECKPOINTS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.study.folder import Study
from mtl_jax.system.devices import Devices

ROWS, PROBED_ROWS = 100, 600


def domain_probes(study: Study, arms: Sequence[str]) -> dict[str, dict[str, list[float]]]:
    """Returns by arm, for each seed's served checkpoint, how well a fresh classifier tells dev's domains.

    It is fitted on the pooled top shared layer. The `spread` is those features' mean standard deviation.
    """
    corpus, figures = Corpus.load(study.config), {}
    for arm in arms:
        figures[arm] = by_seed = collections.defaultdict[str, list[float]](list)
        for run in study.finished[arm].values():
            if not (run.store / CHECKPOINTS).names():  # It was kept without them.
                continue
            spec = Folder(run.store).spec()
            variables = Folder(run.store).variables(spec.stages[0])
            train, dev = (_features(spec, variables, corpus.split(split)) for split in ("train", "dev"))
            probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(*train)
            by_seed["probe"].append(float(probe.score(*dev)))
            by_seed["spread"].append(float(dev[0].std(0).mean()))
    return {arm: dict(by_seed) for arm, by_seed in figures.items() if by_seed}


def _features(spec: ModelSpec, variables: Any, split: dict[str, Examples]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the texts' pooled shared features [N, 4h], and their tasks [N]."""
    layout, model, features, tasks = spec.stages[0].layout, spec.stages[0].model, [], []
    for index, name in enumerate(layout.main):
        rows = spec.preprocessor.encode(layout.tasks[name], split[name])
        probed = np.random.default_rng(0).permutation(len(rows))[:PROBED_ROWS]
        for chosen in np.array_split(probed, -(-len(probed) // ROWS)):
            batch = task_batch(layout.tasks[name], index, rows, chosen, ROWS, spec.config.data.max_length)
            features.append(_pooled(model, layout.main[0], variables, batch)[: len(chosen)])
            tasks.append(np.full(len(chosen), index))
    return np.concatenate(features), np.concatenate(tasks)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _pooled(model: MultiTaskModel, task: str, variables: Any, batch: Batch) -> jax.Array:
    """The shared layers are the same under any `task`, so one task's program serves all."""
    output: Any = model.apply(variables, batch, task, method="forward")
    return mean_max_pool(output.activations["shared"][-1], batch.mask)


def averaged_activations(study: Study, arm: str) -> dict[str, list[float]]:
    """Returns each seed's mean test score with α as trained, and averaged over tasks or positions."""
    test, scores = Corpus.load(study.config).split("test"), collections.defaultdict(list)
    lengths = np.array([len(words) for words in next(iter(test.values())).texts])
    for run in study.finished[arm].values():
        spec = Folder(run.store).spec_with(study.config.modules)
        variables = spec.stages[0].model.for_inference(Folder(run.store).variables(spec.stages[0]))
        alpha = np.asarray(variables[TABLES]["alpha"])
        words = (lengths[:, None] > np.arange(alpha.shape[1])[None]).sum(0)  # At each position.
        means = {"nothing": alpha, "tasks": alpha.mean(2, keepdims=True)}
        means["positions"] = np.average(alpha, 1, words, keepdims=True).astype(alpha.dtype)
        for over, mean in means.items():
            changed = variables | {TABLES: variables[TABLES] | {"alpha": np.broadcast_to(mean, alpha.shape)}}
            model = Model(
                spec.config, predictors_of(spec, functools.partial(_given, changed), Devices.local())
            )
            scores[over].append(
                statistics.mean(model.evaluate(name, test[name])[model.tasks[name].metric] for name in test)
            )
    return dict(scores)


def _given(variables: dict[str, Any], _: Stage) -> dict[str, Any]:
    return variables
