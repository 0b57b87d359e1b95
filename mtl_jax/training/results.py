"""What a finished run leaves for people and scripts, all from its best checkpoints."""

import dataclasses
from typing import Any

import jax
import numpy as np

from mtl_jax import hosts
from mtl_jax.data.examples import Examples
from mtl_jax.devices import Devices
from mtl_jax.kinds import kind_of
from mtl_jax.models.base import EMBEDDING, TABLES
from mtl_jax.runs import relations
from mtl_jax.runs.calibration import before_and_after, with_temperature
from mtl_jax.runs.folder import MISTAKES, RELATIONS, RESULTS, Folder
from mtl_jax.runs.model import Model
from mtl_jax.runs.scoring import Outcome, Outcomes, write_outcomes
from mtl_jax.tasks import Task
from mtl_jax.training.hardware import trained_on
from mtl_jax.training.progress import Progress
from mtl_jax.training.setup import Setup

_MISTAKES_KEPT, _CHARACTERS_KEPT = 10, 600


def finish(
    folder: Folder, setup: Setup, devices: Devices, progress: list[Progress], resumed_from: int
) -> dict[str, Any]:
    blueprint, corpus = setup.blueprint, setup.corpus
    sizes: dict[int, tuple[int, int]] = {}
    steps: dict[int, int] = {}  # Those loaded, which are the best unless one is damaged.

    def best_variables(member: int) -> dict[str, Any]:
        steps[member], (params,) = folder.checkpoints(blueprint, member).best("params")
        sizes[member] = (sum(leaf.size for leaf in jax.tree.leaves(params)), params[EMBEDDING].size)
        return {"params": params}

    model = Model(blueprint, best_variables, devices)
    outcomes: Outcomes = {split: {} for split in corpus.scored_splits}
    tasks, calibration = dict(blueprint.tasks), {}
    for name, data in corpus.data.items():
        task, splits = dataclasses.replace(tasks[name], temperature=None), data.splits
        found = {split: model.predictions(task, splits[split]) for split in outcomes if split in splits}
        tasks[name] = kind_of(task).tuned(task, splits["dev"], found["dev"])
        for split, predictions in found.items():
            outcomes[split][name] = Outcome.of(tasks[name], splits[split], predictions)
        tasks[name] = task = with_temperature(tasks[name], splits["dev"], found["dev"], outcomes["dev"][name])
        if task.temperature:
            calibration[name] = {"temperature": task.temperature} | {
                split: before_and_after(task, splits[split], own, outcomes[split][name])
                for split, own in found.items()
            }
    results: dict[str, Any] = {
        split: {name: outcome.scores(corpus.tasks[name]) for name, outcome in own.items()}
        for split, own in outcomes.items()
    }
    results["calibration"] = calibration
    parameters, in_embeddings = np.sum(list(sizes.values()), axis=0).tolist()
    results["train"] = {
        "steps": sum(member.step for member in progress),
        "resumed_from": resumed_from,
        "best_step": {name: steps[blueprint.member_of(name)] for name in corpus.tasks},
        "tokens_per_second": sum(m.tokens for m in progress) / sum(m.step_seconds for m in progress),
        "seconds": sum(member.seconds for member in progress),
        "parameters": parameters,
        "embedding_parameters": in_embeddings,
        **trained_on(folder),
    }
    if blueprint.config.train.fine_tune_epochs:
        first = progress[0]
        results["train"]["first_stage"] = {
            "steps": first.step,
            "best_step": first.best_step,
            "dev": first.best_score,
        }

    def write() -> None:
        folder.write_config(blueprint.config)  # Its limits may have grown without a step being left to take.
        if tasks != blueprint.tasks:
            folder.write_tasks(tasks)
        write_outcomes(folder.store, outcomes)
        dev = corpus.split("dev")
        folder.store.write_json(
            MISTAKES, {n: _mistakes(corpus.tasks[n], dev[n], outcomes["dev"][n]) for n in dev}
        )
        if related := _relations(folder, setup):
            folder.store.write_json(RELATIONS, related, indent=None)
        folder.store.write_json(RESULTS, results)  # Last: it marks the run as finished.

    hosts.on_lead(write)
    return results


def _mistakes(task: Task, examples: Examples, outcome: Outcome) -> list[dict[str, Any]]:
    """The most confident wrong classes, or the largest errors of a score."""
    badness = kind_of(task).badness(outcome.gold, outcome.predicted, outcome.confidence)
    if badness is None:
        return []
    mistakes = []
    for row in np.argsort(-badness, kind="stable")[: min(_MISTAKES_KEPT, np.count_nonzero(badness))]:
        texts = [examples.texts[row], *([examples.seconds[row]] if examples.seconds else [])]
        answers = [outcome.gold[row], outcome.predicted[row]]
        gold, predicted = (kind_of(task).shown(outcome.labels.tolist(), answer) for answer in answers)
        mistakes.append(
            {
                "texts": [text[:_CHARACTERS_KEPT] + "…" * (len(text) > _CHARACTERS_KEPT) for text in texts],
                "gold": gold,
                "predicted": predicted,
                "confidence": None if outcome.confidence is None else float(outcome.confidence[row]),
            }
        )
    return mistakes


def _relations(folder: Folder, setup: Setup) -> dict[str, Any] | None:
    blueprint = setup.blueprint
    if not (method := blueprint.config.sharing).adaptive:
        return None
    member, (_, (params, state)) = (
        blueprint.members[0],
        folder.checkpoints(blueprint, 0).best("params", "state"),
    )
    found = method.relations(member.model.for_inference({"params": params})[TABLES], state)
    order = [member.layout.places[name] for name in blueprint.tasks]
    found["alpha"] = found["alpha"][:, :, order]
    return relations.describe(list(blueprint.tasks), found, setup.training_rows.values())
