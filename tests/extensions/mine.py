"""A user's module that adds one of everything, through the documented names alone."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.metrics import f1_score

from mtl_jax.encoders import Encoder, register_encoder
from mtl_jax.kinds import Kind, Predictions, register_kind
from mtl_jax.losses import Regulariser, Term, register_regulariser
from mtl_jax.methods import Method, register_method
from mtl_jax.metrics import register_metric
from mtl_jax.models import HardSharing
from mtl_jax.training.algorithms import Algorithm, register_algorithm


@dataclasses.dataclass(frozen=True)
class LabelSet(Kind):
    """Several labels a text, written `a+b`."""

    threshold: float = 0.5

    reads_as = None

    def parse(self, cell):
        if not all(labels := cell.split("+")):
            raise ValueError("a label is empty")
        return tuple(sorted(labels))

    def classes(self, labels):
        return (label for own in labels for label in own)

    def targets(self, task, labels):
        return np.array([[label in own for label in task.labels] for own in labels], np.float32)

    def losses(self, outputs, batch):
        return optax.sigmoid_binary_cross_entropy(outputs, batch.labels).sum(-1)

    def predict(self, outputs, batch):
        return {"chosen": jax.nn.sigmoid(outputs) > self.threshold}

    def decode(self, task, arrays):
        return Predictions(arrays["chosen"])

    def answers(self, task, examples, found):
        return ({"labels": np.array(task.labels)[row].tolist()} for row in found.predicted)

    def metrics(self, labels):
        return ("label_set_f1",)

    def gold(self, labels, examples):
        return np.array([[label in own for label in labels] for own in examples.labels])


def label_set_f1(gold, predicted, sample_weight):
    return f1_score(gold, predicted, average="micro", sample_weight=sample_weight)


class Convolutions(Encoder):
    hidden_size: int
    blocks: int
    window: int = 3

    @property
    def width(self):
        return 2 * self.hidden_size

    @property
    def depth(self):
        return self.blocks

    @nn.compact
    def __call__(self, vectors, mask, segments, dropout, after_layer):
        for layer in range(self.blocks):
            vectors = nn.Dropout(dropout, deterministic=not dropout)(vectors) * mask[..., None]
            vectors = after_layer(jnp.tanh(nn.Conv(self.width, self.window)(vectors)), layer)
        return vectors


class Adapted(HardSharing):
    rank: int = 2

    def states(self, vectors, segments, batch, task, train):
        def adapt(hidden, layer):
            down = self.own(task, f"down_{layer}", nn.Dense(self.rank))
            return hidden + self.own(task, f"up_{layer}", nn.Dense(self.width))(down(hidden))

        return self.run_encoder(vectors, segments, batch, train, adapt)


@dataclasses.dataclass(frozen=True)
class Adapters(Method):
    rank: int = 2

    def model(self, config, **fields):
        return Adapted(**fields, rank=self.rank)


@dataclasses.dataclass(frozen=True)
class Loudness(Regulariser):
    weight: float = 0.1

    def terms(self, params, state, batch, output):
        loudness = (output.activations["pooled"] ** 2).mean(-1)
        return {"loudness": Term(loudness @ batch.example_weights, self.weight)}


@dataclasses.dataclass(frozen=True)
class Scaled(Algorithm):
    """Multiplies the gradient, and counts its steps."""

    factor: float = 1.0

    def init(self, stack, params):
        return {"steps": jnp.zeros(())}

    def gradient(self, problem, params, state):
        gradients, evaluation = problem.gradient(params)
        return optax.tree.scale(self.factor, gradients), evaluation, {"steps": state["steps"] + 1}


register_kind("label-set", LabelSet)
register_metric("label_set_f1", label_set_f1)
register_metric("weighted_f1", lambda *answers, **weights: f1_score(*answers, average="weighted", **weights))
register_encoder("convolutions", Convolutions)
register_method("adapter", Adapters)
register_method("decab", Adapters)  # A name, although its letters are all mechanisms.
register_regulariser("loudness", Loudness)
register_algorithm("scaled", Scaled)
