"""The contenders in JAX: mtl_jax, and the same models on Flax's `RNN`."""

import argparse
import dataclasses
import functools
import pickle
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.inputs import STEPS_PER_ROUND, evenly, layer_inputs, random_texts
from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.config import Config
from mtl_jax.data.batches import task_batch
from mtl_jax.data.batches.padding import Bounds
from mtl_jax.data.corpus import Corpus
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.setup import Setup, trainer_of
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.layers.lstm import BiLSTM
from mtl_jax.layers.products import product
from mtl_jax.methods import method_of
from mtl_jax.models import shared_private
from mtl_jax.system import runtime
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.training.compiling import compiled_steps
from mtl_jax.training.kernel_choice import KernelTrial, kernels_named

runtime.configure()


class FlaxBiLSTM(BiLSTM):
    """`nn.RNN` with `nn.OptimizedLSTMCell`, on the parameters of `BiLSTM`."""

    @nn.compact
    def __call__(self, inputs: jax.Array, mask: jax.Array) -> jax.Array:
        if self.is_initializing():
            return super().__call__(inputs, mask)
        sides: list[Any] = []
        for name in ("forward", "reverse"):
            kinds = ("input", "recurrent", "bias")
            split = (jnp.split(self.get_variable("params", f"{name}_{kind}"), 4, -1) for kind in kinds)
            cell: dict[str, Any] = {}
            for gate, kernel, recurrent, bias in zip("ifgo", *split, strict=True):
                cell |= {f"i{gate}": {"kernel": kernel}, f"h{gate}": {"kernel": recurrent, "bias": bias}}
            rnn = nn.RNN(
                nn.OptimizedLSTMCell(self.hidden_size, parent=None),
                reverse=name == "reverse",
                keep_order=True,
                parent=None,
            )
            rows = inputs.reshape(-1, *inputs.shape[-2:])
            sides.append(rnn.apply({"params": {"cell": cell}}, rows, seq_lengths=mask.sum(-1).ravel()))
        return jnp.concatenate(sides, -1).reshape(*mask.shape, -1) * mask[..., None]


class Layer:
    """One layer forward and backward, in one `jit` on one device."""

    def __init__(self, shape: tuple[int, ...], form: str) -> None:
        weights, inputs, lengths = layer_inputs(shape)
        mask = np.arange(shape[1]) < lengths[:, None]
        layer = (FlaxBiLSTM if form == "flax" else BiLSTM)(shape[3])

        def loss(weights: Any, inputs: jax.Array, mask: jax.Array) -> jax.Array:
            states: Any = layer.apply({"params": weights}, inputs, mask)
            return (states**2).sum()

        self.function = jax.jit(jax.value_and_grad(loss, (0, 1)))
        self.arguments = jax.device_put((weights, inputs, mask))

    def check(self) -> dict[str, float]:
        loss, (_, d_inputs) = self.function(*self.arguments)
        return {"loss": float(loss), "gradient": float(jnp.abs(d_inputs).sum())}

    def round(self) -> float:
        for _ in range(5):
            jax.block_until_ready(self.function(*self.arguments))
        return 5


class Matmul:
    """The ceiling: large products in `dtype` on all cores or devices. Its work is in operations."""

    def __init__(self, dtype: str) -> None:
        on_cpu = jax.default_backend() == "cpu"
        shape = (1 if on_cpu else jax.local_device_count(), *[2048 if on_cpu else 8192] * 2)
        self.matrices = jnp.ones(shape, dtype)
        self.square = jax.pmap(lambda matrix: product("ij,jk->ik", matrix, matrix, dtype))

    def check(self) -> dict[str, float]:
        return {}

    def round(self) -> float:
        for _ in range(5):
            self.square(self.matrices).block_until_ready()
        return 5 * 2 * len(self.matrices) * self.matrices.shape[1] ** 3


def fresh_setup(config: Config, words: int | None = None) -> Setup:
    """With `words`, random texts of about that length take the place of the main tasks' training texts."""
    config = with_defaults(config)
    corpus = method_of(config).corpus(config, Corpus.load(config))
    for seed, name in enumerate(config.tasks if words else ()):
        splits, rows = corpus.data[name].splits, corpus.data[name].splits["train"]
        replaced = dataclasses.replace(rows, texts=random_texts(len(rows), words or 0, seed))
        corpus.data[name] = dataclasses.replace(corpus.data[name], splits=splits | {"train": replaced})
    return Setup.fresh(config, corpus)


def some_texts(setup: Setup) -> list[str]:
    return [text for examples in setup.corpus.split("dev").values() for text in examples.texts[:64]]


class Training:
    """Steps of the real trainer, from building their batches to the optimiser's update."""

    def __init__(
        self, config: Config, handover: Path | None = None, form: str = "ours", words: int | None = None
    ) -> None:
        if form == "flax":
            setattr(shared_private, "BiLSTM", FlaxBiLSTM)  # noqa: B010
        self.setup, self.devices = fresh_setup(config, words), Devices.local()
        self.stage = self.setup.spec.stages[0]
        self.layout = self.stage.layout
        self.loader = self.setup.data_loaders(len(self.devices), self.devices.on_cpu)[0]
        trainer = trainer_of(self.stage, self.loader.config)
        trial = KernelTrial(trainer, self.loader, self.devices, self.setup.initial_params)
        self.kernels = trial.choose({})  # As a run would.
        kernels = kernels_named(self.kernels, self.devices.on_cpu)
        self.steps = compiled_steps(trainer, dataclasses.replace(self.devices, kernels=kernels))
        self.state = self.steps.start(self.loader.seed, self.setup.initial_params())
        self.done, self.handover = 0, handover
        epoch = [self.loader.schedule[step] for step in range(self.loader.schedule.steps_per_epoch)]
        self.planned = []
        count = STEPS_PER_ROUND // (2 if len(epoch[0].rows) > 1 else 1)  # Steps of several tasks are long.
        for (
            names
        ) in self.layout.tasks_by_group.values():  # A round takes a group's steps in their true proportion.
            own = [step for step in epoch if next(iter(step.rows)) in names]
            main = sum(not self.layout.tasks[next(iter(step.rows))].auxiliary for step in epoch)
            sizes = [
                sum(self.loader.rows[name].lengths[rows].sum() for name, rows in step.rows.items())
                for step in own
            ]
            self.planned += evenly(own, sizes, round(count * len(own) / main))

    def check(self) -> dict[str, float]:
        """The loss of the first four examples of each group's last task. Also hands all over to the peers."""
        if self.handover is None:
            return {}
        losses, params = {}, self.stage.stack.unstack(to_host(self.state.params), self.layout.names)
        for *_, name in self.layout.tasks_by_group.values():
            task, rows = self.layout.tasks[name], self.loader.rows[name]
            batch = task_batch(
                task, self.layout.indices[name], rows, np.arange(4), 4, int(rows.longest[:4].max())
            )
            # With a bound, the layers skip the padding as they do in the timed steps.
            batch = batch._replace(buckets=Bounds(batch.mask.shape[-1:], (int(batch.mask.sum()),)))
            forward = functools.partial(self.stage.model.apply, task=name, method="forward")
            losses[name] = float(jax.jit(forward)({"params": params}, batch).loss)
        if not self.handover.exists():
            shared = {
                "config": self.loader.config,
                "layout": self.layout,
                "rows": self.loader.rows,
                "params": params,
                "tasks": [next(iter(step.rows)) for step in self.planned],
                "texts": some_texts(self.setup),
            }
            self.handover.write_bytes(pickle.dumps(shared))
        return losses | ({"with cuDNN": 1.0} if "cudnn" in self.kernels.values() else {})

    def round(self) -> float:
        tokens = 0
        for planned in self.planned:
            inputs = self.loader.assemble(planned, self.done % self.loader.steps)
            if not self.steps.ready_for(inputs):
                self.steps.compile(self.state, [inputs])
            self.state, _ = self.steps(self.state, inputs)
            self.done, tokens = self.done + 1, tokens + inputs.tokens
        jax.block_until_ready(self.state)
        return tokens


def whole_run(handover: str, *settings: str) -> None:
    """Writes what `peers.whole_run` needs: the first weights, and the tokenised rows of every split."""
    parser = argparse.ArgumentParser()
    add_config_arguments(parser)
    training = Training(config_from(parser.parse_args(["amazon", *settings])), Path(handover))
    training.check()
    spec, corpus = training.setup.spec, training.setup.corpus
    held_out = {
        split: {
            name: spec.preprocessor.encode(spec.tasks[name], rows)
            for name, rows in corpus.split(split).items()
        }
        for split in ("dev", "test")
    }
    Path(f"{handover}.held_out").write_bytes(pickle.dumps(held_out))


class Shapes(Training):
    """Also says how many shapes a whole epoch compiles."""

    def check(self) -> dict[str, float]:
        shapes = {self.loader[step].shape for step in range(self.loader.schedule.steps_per_epoch)}
        return {f"compilations of {len(self.layout.main)} tasks": len(shapes)}


class Prediction:
    """`Model.predict` on raw texts, with the weights that `Training` handed over. Its work is in texts."""

    def __init__(self, config: Config, handover: Path) -> None:
        spec, shared = fresh_setup(config).spec, pickle.loads(handover.read_bytes())
        predictors = predictors_of(spec, lambda _: {"params": shared.pop("params")}, Devices.local())
        self.model = Model(spec.config, predictors)
        self.task, self.texts = shared["layout"].main[0], shared["texts"]

    def check(self) -> dict[str, float]:
        (prediction,) = self.model.predict(self.task, [min(self.texts, key=len)])
        return {"probability": max(prediction["probabilities"].values())}

    def round(self) -> float:
        return len(self.model.predict(self.task, self.texts))
