"""A user's module as written for format version 1, with every hook of `Mechanism`. Never change it."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from mtl_jax.models.heads import Head
from mtl_jax.models.mechanisms import Mechanism, register_mechanism
from mtl_jax.models.mechanisms.base import Extracted
from mtl_jax.models.parts import STATISTIC, Part, Term, example


@dataclasses.dataclass(frozen=True)
class Centred(Mechanism):
    """Pulls a projection of the top shared layer towards its running mean."""

    shared_layers = 2
    weight: float

    @classmethod
    def build(cls, config, tasks):
        return cls(1 / len(tasks))

    @classmethod
    def auxiliary_data(cls, config, main):
        from mtl_jax.data.describe import describe_task
        from mtl_jax.data.loading import load_auxiliary

        data = load_auxiliary(config, main)["pos"]
        task = describe_task("words", data, config.auxiliary.treebank)
        return {"words": (dataclasses.replace(task, level=1), data)}

    def parts(self, network, existing):
        inputs = (example(1, network.width),)
        return {"probe": Part(nn.Dense(3), inputs, network.main_groups, training_only=True)}

    def init_side(self, network):
        return {"centres": jnp.ones((network.main_tasks, 3))}

    def update_side(self, side, statistics):
        old = side["centres"][statistics.tasks]
        return {"centres": side["centres"].at[statistics.tasks].set((old + statistics.sums["centre"]) / 2)}

    def terms(self, network, params, group, batch, features):
        seen = network.parts["probe"].apply(params["probe"], features.shared[-1][:, :, 0, 0])  # [K, B, 3]
        spread = ((seen - params["centres"][group.first + batch.task][:, None]) ** 2).sum(-1)
        return {
            "spread": Term((spread * batch.share).sum(1), self.weight),
            STATISTIC + "centre": Term((seen * batch.share[..., None]).sum(1)),
        }


@dataclasses.dataclass(frozen=True)
class SquashedHead(Head):
    usual: Head

    def parts(self):
        layer = Part.per_task(nn.Dense(self.width), (example(1, self.width),), self.group)
        return self.usual.parts() | {f"squash_{self.group.name}": layer}

    def squash(self, params, inputs):
        name = f"squash_{self.group.name}"
        return jnp.tanh(self.parts()[name].apply_each(params[name], inputs))

    def loss(self, params, inputs, batch):
        return self.usual.loss(params, self.squash(params, inputs), batch)

    def predict(self, params, inputs, batch):
        return self.usual.predict(params, self.squash(params, inputs), batch)


class Squashed(Mechanism):
    def head(self, network, usual):
        return usual if usual.group.word_level else SquashedHead(usual.group, usual.width, usual)


class FirstAndMean(Mechanism):
    """Runs the task's own tower, and pools it in another way."""

    def parts(self, network, existing):
        mix = Part(nn.Dense(network.width), (example(1, network.width),), network.main_groups)
        return {"mix": dataclasses.replace(mix, learning_rate_scale=0.5)}

    def extract(self, network, params, group, batch, inputs):
        name = f"tower_{group.name}"
        keys = None if inputs.key is None else jax.random.split(inputs.key, len(batch.task))
        private, words = network.parts[name].apply_each(
            params[name], inputs.embedded, inputs.shared, batch.mask, keys
        )
        mean = words.sum(-2) / jnp.maximum(batch.mask.sum(-1, keepdims=True), 1)
        pooled = jnp.concatenate([words[..., 0, :], network.parts["mix"].apply(params["mix"], mean)], -1)
        size = (jnp.abs(mean).mean((2, 3)) * batch.share).sum(1)
        return Extracted(private, words, None if group.word_level else pooled, {"size": Term(size)})


register_mechanism("M", Centred)
register_mechanism("S", Squashed)
register_mechanism("X", FirstAndMean)
