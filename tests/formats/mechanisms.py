"""A user's module whose runs began under the lettered mechanisms M, S and X, ported to methods.

It used every hook that a mechanism had. A port registers each stored `method` as a name, and keeps the name
and shape of each parameter. A regulariser that carries on a mechanism's state is named `mechanisms`.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp

from mtl_jax.data.batches.groups import group_name
from mtl_jax.data.describe import describe_task
from mtl_jax.data.loading import load_auxiliary
from mtl_jax.kinds import kind_of
from mtl_jax.losses import STATISTIC, Regulariser, Term, register_regulariser
from mtl_jax.methods import register_method
from mtl_jax.methods.shared_private import Towers
from mtl_jax.models import SharedPrivate


class Centred(Regulariser):
    """M: pulls a projection of the top shared layer towards its running mean."""

    def init_state(self, key, model, tables):
        return {"centres": jnp.ones((len(model.main_tasks), 3))}

    def terms(self, params, state, batch, output):
        seen = output.activations["probe"]  # [B, 3]
        spread = ((seen - state["centres"][batch.task][None]) ** 2).sum(-1)
        return {
            "spread": Term(spread @ batch.example_weights, 1 / len(state["centres"])),
            STATISTIC + "centre": Term(batch.example_weights @ seen),
        }

    def update(self, state, statistics, tables, clock):
        mean = (state["centres"][statistics.tasks] + statistics.sums["centre"]) / 2
        return {"centres": state["centres"].at[statistics.tasks].set(mean)}, {}


class Squashed(SharedPrivate):
    """S: a layer of the task's own before each sentence-level head."""

    def head(self, features, batch, task):
        if task.word_level:
            return super().head(features, batch, task)
        group = group_name(task)
        features = jnp.tanh(self.own(task, f"squash_{group}", nn.Dense(features.shape[-1]))(features))
        if "C" in self.mechanisms:
            return super().head(features, batch, task)
        # A head that a mechanism changed is stored as `head_GROUP`, as wide as the widest of its group.
        kind, alike = kind_of(task), [other for other in self.main_tasks if group_name(other) == group]
        widest = max((other.labels for other in alike), key=len)
        logits = self.own(task, f"head_{group}", kind.head(widest))(features)[:, : len(task.labels)]
        classes = jnp.array([len(other.labels) for other in self.tasks.values()])[batch.task]
        logits = jnp.where(jnp.arange(len(task.labels))[None] < classes, logits, -1e9)
        return logits, None if batch.labels is None else kind.losses(logits, batch)


class FirstAndMean(Squashed):
    """X: pools the tower in another way. It also holds M's projection."""

    training_only = ("probe",)

    def task_tower(self, embedded, shared, batch, task, train):
        activations = super().task_tower(embedded, shared, batch, task, train)
        words = activations["words"]
        mean = words.sum(-2) / jnp.maximum(batch.mask.sum(-1, keepdims=True), 1)
        pooled = jnp.concatenate([words[..., 0, :], nn.Dense(self.width, name="mix")(mean)], -1)
        size = jnp.abs(mean).reshape(mean.shape[0], -1).mean(1) @ batch.example_weights
        if self.is_initializing() or self.has_variable("params", "probe"):  # An export has none.
            first_token = shared[-1].reshape(words.shape[0], -1, self.width)[:, 0]
            activations["probe"] = nn.Dense(3, name="probe")(first_token)
        return activations | {"pooled": pooled, "metrics": {"size": size}}


class CS(Towers):
    letters = "C"

    def model(self, config, **fields):
        return Squashed(**fields, **self.model_fields(config))


class MSX(Towers):
    shared_layers = 2
    regularisers = ("mechanisms",)

    def model(self, config, **fields):
        return FirstAndMean(**fields, **self.model_fields(config))

    def rate_scales(self, config, model):
        return {"mix": 0.5}

    def corpus(self, config, main):
        data = load_auxiliary(config, main.data)["pos"]
        task = dataclasses.replace(describe_task("words", data, config.auxiliary.treebank), level=1)
        return dataclasses.replace(main, tasks=main.tasks | {"words": task}, data=main.data | {"words": data})


register_regulariser("mechanisms", Centred)
register_method("cs", CS)
register_method("msx", MSX)
