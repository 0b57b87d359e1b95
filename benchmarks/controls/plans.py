"""Each controlled study: its config, its arms, and the contrasts that it is run for."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.controls import generated
from mtl_jax.config import Config, TaskConfig, load_config, override
from mtl_jax.configs._shared import SMALL_MODEL

RATE = "train.learning_rate"
BALANCERS = ("uncertainty", "dwa", "gradnorm", "mgda", "pcgrad", "cagrad", "famo")
DOMAINS = (
    *("banking", "credit_cards", "kitchen_and_dining", "home", "auto_and_commute"),
    *("travel", "utility", "work", "small_talk", "meta"),
)
TUNED = "tuned weights"  # Stands for the best on dev of `hard` and the variants `weight=...`.
# For generated tasks, so few steps that compiling takes longer.
TINY: dict[str, Any] = {
    **{"model.vectors": "none", "model.blocks": 1, "model.dropout": 0, "model.word_dropout": 0},
    **{"data.max_length": 16, "data.buckets": 1, "data.long_texts": "cut", "model.word_shapes": False},
    **{
        "train.epochs": 100,
        "train.patience": None,
        RATE: 3e-2,
        "train.perturbation": 0,
        "train.trackers": (),
    },
    **{"train.max_steps": 400, "train.eval_every": 100, "train.log_every": 100},
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """A study on three seeds. Each contrast is one arm's mean test score less another's."""

    config: Callable[[Path], Config]  # From a folder for any data that it generates.
    methods: Sequence[str]
    contrasts: Sequence[tuple[str, str]]
    tasks: Sequence[str] = ()  # Those that its means are of, if not all.
    rows: Sequence[int | str] | None = None
    baselines: bool = True  # On long texts and on a treebank, fitting them takes longer than the study.
    extends: str | None = None  # The kept study whose runs it starts from, and adds its own to.


def _amazon(_: Path) -> Config:
    return load_config("amazon_small", {"train.packing": False, "adversarial.ramp": False})


def _htan_controls(_: Path) -> Config:
    variants = {"hard-fast": {"method": "hard", RATE: 0.1}}
    changes = {
        RATE: 0.03,
        "htan.weight": 0.1,
        "modules": ["benchmarks.controls.methods"],
        "variants": variants,
    }
    return override(load_config("ewt_small"), changes)


def _late_taggers(folder: Path) -> Config:
    # With a single feature, only its activation can turn a task's tags round at some positions.
    narrow = {
        "model.embedding_size": 6,
        "model.hidden_size": 1,
        "model.causal": True,
        "train.schedule": "all",
    }
    return override(Config(tasks=generated.late_taggers(folder)), TINY | narrow | {"train.max_steps": 800})


def _clinc(_: Path) -> Config:
    tasks = {domain: TaskConfig(dataset=f"clinc150/{domain}") for domain in DOMAINS}
    changes = {"model.blocks": 1, "data.max_length": 32, "data.buckets": 1, "data.long_texts": "cut"}
    changes |= {"train.epochs": 15, "train.min_steps": 150, "train.patience": None, RATE: 1e-2}
    changes |= {"train.perturbation": 0, "train.eval_every": 100_000, "train.trackers": ()}
    changes |= {"train.schedule": "all"}  # So a task has as many batches in the shared model as alone.
    return override(Config(tasks=tasks, model=SMALL_MODEL), changes)


def _with_balancers(config: Config, task: str, weights: Sequence[float]) -> Config:
    variants: dict[str, Any] = {name: {"method": "hard", "train.balancer": name} for name in BALANCERS}
    variants |= {f"weight={weight}": {"method": "hard", f"tasks.{task}.weight": weight} for weight in weights}
    return override(config, {"variants": variants, "train.schedule": "all"})


def _conflict(correlation: float, folder: Path) -> Config:
    narrow = {"model.embedding_size": 8, "model.hidden_size": 1, "htan.spd_every": 8}
    config = override(Config(tasks=generated.conflicting_tasks(folder, correlation)), TINY | narrow)
    return _with_balancers(config, "noisy", (0.3, 3))


def _snips_balancers(_: Path) -> Config:
    changes = {f"tasks.{task}.max_rows": 1000 for task in ("intent", "slots")}
    changes |= {"tasks.intent.weight": 1, "train.epochs": 12, "data.buckets": 1, "model.blocks": 1}
    config = override(load_config("snips_small"), changes | {"train.eval_every": 128, "train.trackers": ()})
    return _with_balancers(config, "intent", (0.1, 0.3))


def _no_labels(_: Path) -> Config:
    config = load_config("amazon_small")
    tasks = {name: config.tasks[name] for name in ("books", "dvd", "kitchen")}
    unlabelled = {"method": "hard", "tasks.kitchen.weight": 0}
    variants = {"no-labels": unlabelled} | {
        f"no-labels-{form}": unlabelled | {"regularisers": ["adversarial"], "adversarial.form": form}
        for form in ("fitted", "reversal")
    }
    # Only the last checkpoint is scored, so that kitchen's dev labels choose nothing.
    changes = {"variants": variants, "train.eval_every": 100_000, "data.buckets": 2, "model.blocks": 1}
    changes |= {f"tasks.{name}.shares_head": "books" for name in ("dvd", "kitchen")}
    return override(config.model_copy(update={"tasks": tasks}), changes)


_FORMS_OF_E = ("E", "E-rising", "E-fitted", "E-fitted-rising", "E-printed")
_AGAINST_CONFLICT = ("taan", "htan", "htan-spd", "B", "mmoe", *BALANCERS)
PLANS = {
    "mechanisms": Plan(
        _amazon,
        ("shared-embedding", "shared-layer", "A-syntax", *_FORMS_OF_E),
        [
            *(("A", "shared-private"), ("A-syntax", "shared-private"), ("C", "shared-embedding")),
            *((method, "shared-layer") for method in ("D", *_FORMS_OF_E)),
        ],
        baselines=False,
        extends="amazon_small",
    ),
    "htan": Plan(
        _htan_controls,
        ("hard", "hard-fast", "hard-scaled", "hard-bent", "htan", "htan-gauss", "htan-spd"),
        [
            *((method, "hard") for method in ("htan", "hard-fast", "hard-scaled", "hard-bent")),
            *(("htan", "hard-scaled"), ("htan-spd", "htan-gauss")),
        ],
        baselines=False,
    ),
    "late-taggers": Plan(_late_taggers, ("hard", "taan", "htan"), [("htan", "hard"), ("htan", "taan")]),
    "curve": Plan(
        _clinc,
        ("hard",),
        [(f"hard,data.train_rows={rows}", f"single-stack,data.train_rows={rows}") for rows in (45, 150, 450)],
        rows=(45, 150, 450),
    ),
    **{
        f"conflict-{correlation}": Plan(
            functools.partial(_conflict, correlation),
            ("hard", "weight=0.3", "weight=3", *_AGAINST_CONFLICT),
            [(TUNED, "single-stack"), *((method, TUNED) for method in _AGAINST_CONFLICT)],
        )
        for correlation in (0.9, 0.0)
    },
    "balancers": Plan(
        _snips_balancers,
        ("hard", "weight=0.1", "weight=0.3", *BALANCERS),
        [(TUNED, "single-stack"), *((method, TUNED) for method in BALANCERS)],
    ),
    "no-labels": Plan(
        _no_labels,
        ("no-labels", "no-labels-fitted", "no-labels-reversal"),
        [("no-labels-fitted", "no-labels"), ("no-labels-reversal", "no-labels")],
        tasks=("kitchen",),
        baselines=False,
    ),
}
