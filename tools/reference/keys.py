"""The page of config keys, methods and shipped configs."""

import importlib
import inspect
import json
import typing
from collections.abc import Iterator
from typing import Any

from mtl_jax.config.loading import shipped_configs
from mtl_jax.config.overrides import walk_keys
from mtl_jax.encoders import ENCODERS
from mtl_jax.kinds import KINDS
from mtl_jax.losses import REGULARISERS
from mtl_jax.methods import METHODS
from mtl_jax.training.algorithms import ALGORITHMS
from mtl_jax.training.balancers import BALANCERS, get_balancer
from tools.reference.markdown import code, page, table

# By key, or by name and key. A test fails if a registered option has no entry.
OPTIONS = {
    "own_share": "The first weight of a task's own stack in its mixture.",
    "experts": "The number of experts, each one ReLU layer on a token's state.",
    "rank": "The rank of each task's adapter.",
    "shared_rank": "The rank of one more adapter, which all tasks train together.",
    "pooling": "`mean`, `cls`, `max` or `lasttoken`. By default the encoder's own.",
    "prompt": "A text that is put before each text. By default the encoder's own.",
    "lower_layer": "The states of the layer this far up are features too, since they know more about words.",
    "epochs": "The passes of contrastive fine-tuning.",
    "learning_rate": "The peak rate of contrastive fine-tuning.",
    "temperature": "The temperature of the contrastive loss.",
    "longest_answer": "The most tokens of an answer.",
    "unanswerable": "Whether the answer may be empty. By default, if some training question has none.",
    "vocabulary": "The size of the encoder's vocabulary. It is filled in for you.",
    "mask_token": "The id of the encoder's mask token. It is filled in for you.",
    "tasks_per_step": "The tasks that a meta step draws.",
    "inner_steps": "The plain gradient steps on each drawn task.",
    "inner_rate": "The size of those steps.",
}


def config_page() -> str:
    keys = [
        (f"`{key}`", _default(field.get_default(call_default_factory=True)), _meaning(field))
        for key, field in walk_keys()
        if not key.startswith(("auxiliary.treebank.", "auxiliary.chunks."))
    ]
    shipped = [
        (f"`{name}`", (importlib.import_module(f"mtl_jax.configs.{name}").__doc__ or "").partition("\n")[0])
        for name in shipped_configs()
    ]
    return page(
        "Config keys",
        [
            "`--set KEY=VALUE` changes any key. A value may be `none`, a list such as `pos,parse`, or JSON. "
            "`auxiliary.treebank` and `auxiliary.chunks`, the data of mechanism A, take the keys of a task.",
            *("## Every key", table(["Key", "Default", "Meaning"], keys)),
            *("## Options", table(["Key", "Default", "Meaning"], _options())),
            "## Balancers",
            "`train.balancer` takes these names, and `train.balancer_options` their options. Below, L_t "
            "is the loss of task t, g_t its gradient, w_t its weight, and T the number of tasks.",
            *(block for name in BALANCERS for block in _balancer(name)),
            "## Shipped configs",
            "Each file in `configs/` opens with its command.",
            table(["Name", "What it trains"], shipped),
        ],
    )


def _options() -> Iterator[tuple[str, str, str]]:
    for registry in (METHODS, ENCODERS, KINDS, REGULARISERS, ALGORITHMS):
        for name in registry:
            for key, default in registry.options(name, {}).items():
                yield f"`options.{name}.{key}`", _default(default), OPTIONS[key]


def _balancer(name: str) -> Iterator[str]:
    balancer, options = get_balancer(name, {}), BALANCERS.options(name, {})
    yield f"### {name}"
    yield f"```text\n{inspect.getdoc(BALANCERS[name])}\n```"
    if options:
        yield f"Its options are {code(f'{key}={value}' for key, value in options.items())}."
    if balancer.needs_all_tasks:
        gradients = ", and each task's gradient" if balancer.needs_gradients else ""
        yield f"It needs every task in each step{gradients}."


def _default(default: Any) -> str:
    text = ",".join(default) if isinstance(default, tuple) else json.dumps(default).strip('"')
    return "" if default in (None, (), {}) else f"`{text}`"


def _meaning(field: Any) -> str:
    choices = _choices(field.annotation)
    return f"{field.description} Choices: {code(choices)}." if len(choices) > 1 else field.description


def _choices(annotation: Any) -> list[str]:
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]
