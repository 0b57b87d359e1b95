"""Builds one ONNX graph from a model's networks, with an output for each task.

The graph has parts, of which the input `part` chooses one. A pass answers the tasks of one network that read
their texts alike. Most models have just one. A join answers one task on a long text, from what a pass gave
for each of its windows.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import helper, numpy_helper

from mtl_jax.data.batches import Batch
from mtl_jax.errors import UserError
from mtl_jax.inference.answerer import reading_of
from mtl_jax.inference.portable import JOINED, PART
from mtl_jax.inference.predictor import Predictor
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.sequences import SequenceTagging
from mtl_jax.layers.crf import best_path_and_confidence
from mtl_jax.layers.native import native
from mtl_jax.shipping.translation.graph import IR_VERSION, OPSET, Graph, described, stored_type
from mtl_jax.shipping.translation.translator import Translator, Untranslatable, Value, is_static
from mtl_jax.system.kernels import Kernels, use_kernels
from mtl_jax.tasks import Task

_INPUTS = {"tokens": np.int32, "marks": np.int32, "mask": bool}
_LARGEST_FILE = 2**31 - 2**20  # That protobuf can hold.

Outputs = dict[str, dict[str, Value]]  # By task and key.


@dataclasses.dataclass(frozen=True)
class Network:
    """One trained stage, with the tasks that it answers in the export."""

    predictor: Predictor
    tasks: list[Task]
    variables: dict[str, Any]

    @classmethod
    def of(cls, predictor: Predictor, tasks: list[Task]) -> "Network":
        variables = predictor.stage.model.for_inference(predictor.load_variables(predictor.stage))
        return cls(predictor, tasks, jax.device_put(variables))

    def forward(self, task: Task, batch: Batch) -> Any:
        stage = self.predictor.stage
        batch = batch._replace(task=jnp.array(stage.layout.indices[task.name]))
        return stage.model.apply(self.variables, batch, task.name, method="forward")

    def sentences(self, task: Task) -> int:
        return 2 if task.pair and not self.predictor.spec.preprocessor.joined else 1


def build_graph(networks: Sequence[Network], int8: bool) -> tuple[onnx.ModelProto, list[dict[str, Any]]]:
    """Returns the ONNX model, and each network's `OnnxPredictor.outputs`."""
    passes = [(number, tasks) for number, network in enumerate(networks) for tasks in _passes(network)]
    builder, entries = _Builder(int8), [dict[str, Any]() for _ in networks]
    try:
        with use_kernels(Kernels(portable=True)), nn.intercept_methods(_layer_norms):
            for number, tasks in passes:
                answer = functools.partial(_pass, networks[number], tasks)
                for name, entry in builder.add(answer, "", alone=len(passes) == 1).items():
                    entries[number][name] = entry
            for number, network in enumerate(networks):
                for task in network.tasks:
                    entry = entries[number][task.name]
                    if ("scores" if task.word_level else "features") in entry["outputs"]:
                        entry["joined"] = builder.add(functools.partial(_join, network, task), "joined/")[
                            task.name
                        ]
    except (Untranslatable, jax.errors.InconclusiveDimensionOperation) as error:
        cause = (
            f"it uses `{error}`" if isinstance(error, Untranslatable) else "it needs a fixed length of text"
        )
        methods = ", ".join(dict.fromkeys(network.predictor.spec.config.method for network in networks))
        raise UserError(
            f"This model of method {methods} has no ONNX form, since {cause}. Use --format jax."
        ) from None
    return builder.finished(), entries


def _passes(network: Network) -> list[list[Task]]:
    groups: dict[Any, list[Task]] = {}
    for task in network.tasks:
        groups.setdefault(reading_of(task), []).append(task)
    return list(groups.values())


def _pass(network: Network, tasks: list[Task], to: Translator) -> Outputs:
    """Translates the tasks' `predict` on a batch of windows."""
    preprocessor, sentences = network.predictor.spec.preprocessor, network.sentences(tasks[0])
    limit = [f"length <= {preprocessor.limit}"] if preprocessor.limit else []
    rows, length = jax.export.symbolic_shape("rows, length", constraints=limit)
    shape = (rows, length) if sentences == 1 else (rows, sentences, length)
    inputs = [Value(to.reshape(name, shape), shape, np.dtype(dtype)) for name, dtype in _INPUTS.items()]
    reuses = vars(type(network.predictor.stage.model)).get("reuses_passes")

    def predict(tokens: Any, marks: Any, mask: Any, starts: Any) -> Any:
        shared: Any = {} if reuses else None
        batch = Batch(None, tokens, marks, mask, jnp.ones(rows), shared=shared)  # type: ignore[arg-type]
        outputs = {}
        for task in tasks:
            of_task = batch._replace(starts=starts if task.word_level else None)
            output = network.forward(task, of_task)
            outputs[task.name] = kind_of(task).predict(output.outputs, of_task)
            outputs[task.name].pop("transitions", None)  # The join has them.
            if preprocessor.long_texts == "windows" and task.pools:
                outputs[task.name]["features"] = output.activations["pooled"]
        return outputs

    return to.call(predict, *inputs, Value("starts", (rows, length), np.dtype(bool)))


def _join(network: Network, task: Task, to: Translator) -> Outputs:
    """Translates a task's answer from its windows' features [n, F], or from its words' scores [n, K]."""
    model, kind = network.predictor.stage.model, kind_of(task)
    (count,) = jax.export.symbolic_shape("count")

    def of_scores(scores: jax.Array) -> Any:
        assert isinstance(kind, SequenceTagging)
        chain = kind.chain(network.forward(task, model.example(task)).outputs)._replace(scores=scores[None])
        tags, confidence = best_path_and_confidence(chain, jnp.ones((1, count), bool))
        return {"tags": tags, "confidence": confidence}

    def of_features(features: jax.Array) -> Any:
        def pooled_already(call: Callable[..., Any], arguments: Any, named: Any, context: Any) -> Any:
            if context.method_name != "encode" or context.module.path:
                return call(*arguments, **named)
            return {"pooled": model.pool_windows(features[:, None], jnp.ones((count, 1)) / count, task)}

        with nn.intercept_methods(pooled_already):
            batch = model.example(task)
            return kind.predict(network.forward(task, batch).outputs, batch)

    def example_features() -> jax.Array:
        return network.forward(task, model.example(task)).activations["pooled"]

    shape = (count, len(task.labels) if task.word_level else jax.eval_shape(example_features).shape[-1])
    joined = Value(to.reshape(JOINED, shape), shape, np.dtype(np.float32))
    return {task.name: to.call(of_scores if task.word_level else of_features, joined)}


@native("layer_norm")
def _layer_norm(values: jax.Array, scale: jax.Array, bias: jax.Array, epsilon: jax.Array) -> jax.Array:
    scale, bias = (jnp.broadcast_to(array, values.shape) for array in (scale, bias))
    return jax.nn.standardize(values, epsilon=epsilon) * scale + bias


def _layer_norms(call: Callable[..., Any], arguments: Any, named: Any, context: Any) -> Any:
    """Puts the native operation in the place of each usual `nn.LayerNorm`."""
    layer = context.module
    if type(layer) is not nn.LayerNorm or context.method_name != "__call__" or named:
        return call(*arguments, **named)
    if (layer.reduction_axes, layer.feature_axes) != (-1, -1):
        return call(*arguments, **named)
    ones = np.ones(arguments[0].shape[-1], np.float32)
    scale, bias = layer.get_variable("params", "scale", ones), layer.get_variable("params", "bias", 0 * ones)
    return _layer_norm(arguments[0], scale, bias, np.float32(layer.epsilon))


class _Builder:
    """Collects the graph's parts."""

    def __init__(self, int8: bool) -> None:
        self._graph, self._int8, self._parts = Graph(), int8, 0
        self._outputs: dict[str, tuple[str, onnx.ValueInfoProto]] = {}
        axes = {"rows": ("tokens", 0), "length": ("tokens", 2), "count": (JOINED, 0)}
        self._sizes = {
            size: self._graph.op("Shape", name, start=axis, end=axis + 1)
            for size, (name, axis) in axes.items()
        }

    def add(
        self, translate: Callable[[Translator], Outputs], prefix: str, alone: bool = False
    ) -> dict[str, Any]:
        """Adds a part, which always runs if it is `alone`. Returns its number and outputs' names by task."""
        part, self._parts = self._parts, self._parts + 1
        to = Translator(self._graph if alone else Graph(self._graph), self._sizes, self._int8)
        outputs = translate(to)
        values = [value for of_task in outputs.values() for value in of_task.values()]
        results = iter([to.name(value) for value in values] if alone else self._branch(part, to, values))
        entries: dict[str, Any] = {task: {"part": part, "outputs": {}} for task in outputs}
        for task, of_task in outputs.items():
            for key, value in of_task.items():
                name = f"{prefix}{task}/{key}"
                name += f"/{part}" if name in self._outputs else ""  # A further member of an ensemble.
                self._outputs[name] = next(results), described(name, value.dtype, value.shape)
                entries[task]["outputs"][key] = name
        return entries

    def _branch(self, part: int, to: Translator, values: list[Value]) -> list[str]:
        """Returns the values' names outside their branch, where they are empty unless it is chosen."""
        graph, idle = self._graph, Graph(self._graph)

        def output(value: Value) -> onnx.ValueInfoProto:
            return described(
                graph.new_name("result"), value.dtype, [graph.new_name("n") for _ in value.shape]
            )

        def empty(value: Value) -> str:
            return idle.constant(
                np.zeros([size if is_static([size]) else 0 for size in value.shape], stored_type(value.dtype))
            )

        branches = {
            "then_branch": to.graph.finished([], [(to.name(value), output(value)) for value in values]),
            "else_branch": idle.finished([], [(empty(value), output(value)) for value in values]),
        }
        return graph.ops("If", [graph.op("Equal", PART, graph.constant(part))], len(values), **branches)

    def finished(self) -> onnx.ModelProto:
        inputs = [described(name, dtype, ["rows", "sentences", "length"]) for name, dtype in _INPUTS.items()]
        inputs += [described("starts", bool, ["rows", "length"]), described(PART, int, [])]
        inputs += [described(JOINED, float, ["count", "width"])]
        graph = self._graph.finished(inputs, list(self._outputs.values()))
        defaults: dict[str, np.ndarray] = {PART: np.array(0, np.int64), JOINED: np.zeros((1, 1), np.float32)}
        graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in defaults.items())
        if sum(tensor.ByteSize() for tensor in graph.initializer) > _LARGEST_FILE:
            raise UserError(
                "The weights exceed the 2 GB that one ONNX file holds. Add --int8, or use --format jax."
            )
        return helper.make_model(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="mtl_jax",
        )
