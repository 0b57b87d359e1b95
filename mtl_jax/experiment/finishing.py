"""What a finished run leaves for people and scripts, all from its best checkpoints."""

import functools
from typing import Any

import jax
import numpy as np

from mtl_jax.evaluation import relations
from mtl_jax.evaluation.diagnostics import assess
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.hardware import trained_on
from mtl_jax.experiment.setup import Setup
from mtl_jax.experiment.warm_start_scores import add_earlier_scores
from mtl_jax.inference.model import Model
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import EMBEDDING, TABLES
from mtl_jax.runs.folder import RELATIONS, Folder
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task
from mtl_jax.training.data_loader import Feed
from mtl_jax.training.progress import Progress

_EPOCHS_COUNTED = 100  # Each task has a step in each epoch.


def finish(
    folder: Folder,
    setup: Setup,
    devices: Devices,
    feeds: list[Feed],
    progress: list[Progress],
    resumed_from: int,
) -> dict[str, Any]:
    blueprint, corpus = setup.blueprint, setup.corpus
    sizes: dict[int, tuple[int, int]] = {}
    steps: dict[int, int] = {}  # Those loaded, which are the best unless one is damaged.

    def best_variables(member: int) -> dict[str, Any]:
        steps[member], (params,) = folder.checkpoints(blueprint, member).best("params")
        sizes[member] = (sum(leaf.size for leaf in jax.tree.leaves(params)), params[EMBEDDING].size)
        return {"params": params}

    model = Model(blueprint, best_variables, devices)

    @functools.cache
    def together(split: str) -> dict[str, Predictions]:
        return model.each(corpus.split(split))

    def predict(task: Task, split: str) -> Predictions:
        """A pretrained encoder is slow, so it reads no text twice."""
        if not (blueprint.pretrained and len(blueprint.members) == 1):
            return model.predictions(task, corpus.data[task.name].splits[split])
        step, found = setup.latest_dev.get(task.name, (None, None))
        return (
            found if found and (split, step) == ("dev", progress[0].best_step) else together(split)[task.name]
        )

    scored = Scored.of(blueprint.tasks, corpus, predict)
    results = scored.results
    results |= assess(
        scored.tasks, corpus.data, scored.outcomes, blueprint.tokenizer, _steps_by_task(feeds, progress)
    )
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
    if blueprint.config.init_from:
        add_earlier_scores(blueprint, corpus, scored)

    def write() -> None:
        folder.write_config(blueprint.config)  # Its limits may have grown without a step being left to take.
        if scored.tasks != blueprint.tasks:
            folder.write_tasks(scored.tasks)
        if related := _relations(folder, setup):
            folder.store.write_json(RELATIONS, related, indent=None)
        scored.write(folder.store)

    hosts.on_lead(write)
    return results


def _steps_by_task(feeds: list[Feed], progress: list[Progress]) -> dict[str, int]:
    """How many steps each task took part in. It matters only if they are few, so a long run is cut short."""
    counts = dict.fromkeys((name for feed in feeds for name in feed.rows), 0)
    for feed, own in zip(feeds, progress, strict=True):
        for step in range(min(own.step, _EPOCHS_COUNTED * feed.schedule.steps_per_epoch)):
            for name in feed.schedule[step].rows:
                counts[name] += 1
    return counts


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
