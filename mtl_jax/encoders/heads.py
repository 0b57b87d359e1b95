"""A checkpoint's own head, which starts a task that asks for the same outputs."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np

from mtl_jax.data import hub
from mtl_jax.errors import UserError
from mtl_jax.kinds import kind_of
from mtl_jax.tasks import Task

# The layer between a text's vector and a classifier's last layer, by model_type: its name and activation.
_POOLERS = {
    "bert": ("pooler.dense", "tanh"),
    "distilbert": ("pre_classifier", "relu"),
    "electra": ("classifier.dense", "gelu"),
    "deberta-v2": ("pooler.dense", "gelu"),
    **dict.fromkeys(("roberta", "xlm-roberta", "camembert", "mpnet"), ("classifier.dense", "tanh")),
    **dict.fromkeys(("llama", "qwen3"), ("", "linear")),
}
_LAST_LAYERS = ("classifier.out_proj", "classifier", "qa_outputs", "score")
# A masked language model's first layer, its norm and the bias of its last layer, in each family's names.
_GUESSERS = (
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
)
_OF_A_HEAD = re.compile(r"^(classifier|pre_classifier|qa_outputs|score|cls|lm_head|vocab_\w+)\.|pooler\.")
LINEAR = "linear"  # In `Task.pretrained_head`: there is no layer before the last.


@dataclasses.dataclass
class CheckpointHead:
    """The head of the model in a folder or on the hub. Most encoders have none that a task can use."""

    source: str

    def offered_to(self, task: Task) -> Task:
        """Returns the task, with `pretrained_head` set if this head can start it."""
        if task.shared_head or not (kind_of(task).only_helps or self._outputs(task)):
            return task
        return dataclasses.replace(task, pretrained_head=self._pooler[1] if task.pools else LINEAR)

    def params(self, task: Task, table: np.ndarray, width: int) -> dict[str, Any]:
        """Returns the `head` and any `pooler` of a task that took it. `table` has the tokens' vectors."""
        if kind_of(task).only_helps:
            return {"head": self._guesser(table, width)}
        name = next((name for name in _LAST_LAYERS if f"{name}.weight" in self._tensors), "classifier")
        last = {key: array[..., self._outputs(task)] for key, array in self._dense(name).items()}
        pooler = {} if task.pretrained_head == LINEAR else {"pooler": self._dense(self._pooler[0])}
        return {"head": kind_of(task).head_params(task, last)} | pooler

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return hub.load_model_config(self.source)

    @property
    def _pooler(self) -> tuple[str, str]:
        return _POOLERS[self._config["model_type"]]

    @functools.cached_property
    def _tensors(self) -> dict[str, np.ndarray]:
        tensors = hub.load_tensors(self.source, lambda name: bool(_OF_A_HEAD.search(name)))
        bare = (re.sub(r".*pooler\.", "pooler.", name) for name in tensors)
        names = (name.replace(".gamma", ".weight").replace(".beta", ".bias") for name in bare)
        return dict(zip(names, tensors.values(), strict=True))

    def _outputs(self, task: Task) -> list[int] | None:
        config = self._config
        if config.get("model_type") not in _POOLERS or config.get("pooler_hidden_act", "gelu") != "gelu":
            return None
        purpose = "".join(config.get("architectures") or ()).rpartition("For")[2]
        names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
        in_order = (
            ["LABEL_0"]
            if purpose == "MultipleChoice"
            else [str(names[key]) for key in sorted(names, key=int)]
        )
        return kind_of(task).matching_outputs(task, purpose, in_order)

    def _dense(self, name: str) -> dict[str, np.ndarray]:
        if (weight := self._tensors.get(f"{name}.weight")) is None:
            raise UserError(
                f"The config.json of {self.source} names a head, whose {name} is not among its weights. "
                "Set model.pretrained_heads=false."
            )
        return {"kernel": weight.T.copy(), "bias": self._tensors.get(f"{name}.bias", 0 * weight[:, 0])}

    def _guesser(self, table: np.ndarray, width: int) -> dict[str, Any]:
        """Returns the checkpoint's head for masked words, or one that compares a state with each word."""
        transform = {"kernel": np.eye(width, dtype=np.float32), "bias": np.zeros(width, np.float32)}
        norm = {"scale": np.ones(width, np.float32), "bias": np.zeros(width, np.float32)}
        words = {"kernel": np.pad(table.T, [(0, width - table.shape[1]), (0, 0)]), "bias": 0 * table[:, 0]}
        for first, second, bias in _GUESSERS:
            if {f"{first}.weight", f"{second}.weight", bias} <= self._tensors.keys():
                transform, words["bias"] = self._dense(first), self._tensors[bias]
                norm = {"scale": self._tensors[f"{second}.weight"], "bias": self._tensors[f"{second}.bias"]}
        return {"transform": transform, "norm": norm, "words": words}
