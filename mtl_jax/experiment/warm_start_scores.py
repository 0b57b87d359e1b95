"""What the results of a run say about the tasks of the run that it started from."""

import logging

from mtl_jax.data.corpus import Corpus
from mtl_jax.evaluation.outcomes import PREDICTIONS
from mtl_jax.evaluation.scored import Scored
from mtl_jax.inference.model import load
from mtl_jax.runs.blueprint import Blueprint
from mtl_jax.runs.folder import RESULTS, Folder

logger = logging.getLogger(__name__)


def add_earlier_scores(blueprint: Blueprint, corpus: Corpus, scored: Scored) -> None:
    """Kept tasks answer as before, so they keep their scores. The others get a line in `moved`."""
    config = blueprint.config
    if config.init_keep != "all":
        return
    earlier = Folder(str(config.init_from))
    if not earlier.holds():
        logger.warning(f"{earlier.store} is gone, so the results say nothing of how its tasks scored.")
        return
    if blueprint.kept and earlier.store.exists(RESULTS) and earlier.store.exists(PREDICTIONS):
        before = Scored.read(earlier.store, blueprint.tasks)
        for name in blueprint.kept:
            scored.copy_task(name, before)
    model = load(earlier.store, config.modules)
    scored.results["moved"] = {
        name: {
            "metric": task.metric,
            "before": model.outcome(name, corpus.data[name].splits["test"]).scores(task)[task.metric],
            "after": scored.results["test"][name][task.metric],
        }
        for name, task in corpus.tasks.items()
        if name in model.tasks and not task.auxiliary
    }
