"""One of each thing that you can add to mtl_jax. Name this file in a config's `modules`."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from sklearn.metrics import balanced_accuracy_score

from mtl_jax.encoders import Encoder, register_encoder
from mtl_jax.kinds import Kind, register_kind
from mtl_jax.losses import Regulariser, Term, register_regulariser
from mtl_jax.methods import Method, register_method
from mtl_jax.methods.shared_private import Towers
from mtl_jax.metrics import register_metric
from mtl_jax.models import HardSharing, SharedPrivate
from mtl_jax.training.algorithms import Algorithm, register_algorithm
from mtl_jax.training.balancers import Balancer, Weights, register_balancer


@dataclasses.dataclass(frozen=True)
class Smoothed(Kind):
    """A kind of task: classification with smoothed labels."""

    smoothing: float = 0.1

    def losses(self, outputs, batch):  # Logits [B, classes] give [B].
        targets = optax.smooth_labels(jax.nn.one_hot(batch.labels, outputs.shape[-1]), self.smoothing)
        return optax.softmax_cross_entropy(outputs, targets)


register_kind("smoothed", Smoothed)


register_metric("balanced_accuracy", balanced_accuracy_score)


class Convolutions(Encoder):
    """An encoder. It calls `after_layer` after each layer, which is how HTAN and others act inside it."""

    hidden_size: int
    window: int = 3

    depth = 2

    @property
    def width(self):
        return self.hidden_size

    @nn.compact
    def __call__(self, vectors, mask, segments, dropout, after_layer):
        for layer in range(self.depth):
            vectors = nn.Dropout(dropout, deterministic=not dropout)(vectors) * mask[..., None]
            vectors = after_layer(nn.gelu(nn.Conv(self.width, self.window)(vectors)), layer)
        return vectors  # [B, L, width]


register_encoder("convolutions", Convolutions)


class WithAdapters(HardSharing):
    """A model in which each task has a small layer of its own after each shared one."""

    rank: int = 8

    def states(self, vectors, segments, batch, task, train):
        def adapt(hidden, layer):
            down = self.own(task, f"down_{layer}", nn.Dense(self.rank))
            up = self.own(task, f"up_{layer}", nn.Dense(self.width, kernel_init=nn.initializers.zeros))
            return hidden + up(nn.gelu(down(hidden)))

        return self.run_encoder(vectors, segments, batch, train, adapt)


@dataclasses.dataclass(frozen=True)
class Adapters(Method):
    """The method that builds that model."""

    rank: int = 8

    def model(self, config, **fields):
        return WithAdapters(**fields, rank=self.rank)


register_method("adapters", Adapters)


@dataclasses.dataclass(frozen=True)
class Quiet(Regulariser):
    """A regulariser, which keeps the pooled states small."""

    weight: float = 0.1

    def terms(self, params, state, batch, output):
        loudness = (output.activations["pooled"] ** 2).mean(-1)  # [B]
        return {"loudness": Term(loudness @ batch.example_weights, self.weight)}


register_regulariser("quiet", Quiet)


@dataclasses.dataclass(frozen=True)
class SharpnessAware(Algorithm):
    """A training algorithm: sharpness-aware minimisation."""

    radius: float = 0.05

    def gradient(self, problem, params, state):
        uphill, evaluation = problem.gradient(params)
        nearby = optax.tree.add_scale(params, self.radius / (optax.tree.norm(uphill) + 1e-12), uphill)
        return problem.gradient(nearby)[0], evaluation, state


register_algorithm("sam", SharpnessAware)


def unit_norm(floor: float = 1e-6) -> Balancer:
    """Gives each task's shared gradient a length of 1."""

    def update(state, losses, present, gram, key):
        shared = 1 / jnp.maximum(jnp.sqrt(jnp.diag(gram)), floor)
        return Weights(shared=shared, own=jnp.ones_like(shared)), state

    return Balancer(lambda num_tasks: {}, update, needs_gradients=True, needs_all_tasks=True)


register_balancer("unit_norm", unit_norm)


class SquashedModel(SharedPrivate):
    """The shared/private framework, with a layer of the task's own before each head."""

    def head(self, features, batch, task):
        squash = self.own(task, "squash", nn.Dense(features.shape[-1]))
        return super().head(nn.tanh(squash(features)), batch, task)


class Squashed(Towers):
    """The method that builds that model, under mechanism C."""

    letters = "C"

    def model(self, config, **fields):
        return SquashedModel(**fields, **self.model_fields(config))


register_method("squashed", Squashed)
