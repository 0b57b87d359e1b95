"""A study's linear baselines: the scores that a network must beat to be worth its time."""

import logging

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import RunError, UserError
from mtl_jax.experiment.checks import on_the_same_data
from mtl_jax.experiment.linear import fit_linear, pools_of
from mtl_jax.kinds import kind_of
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.storage import Store
from mtl_jax.study.folder import Scores
from mtl_jax.system.devices import Devices

logger = logging.getLogger(__name__)

PER_TASK, POOLED, FROZEN = BASELINES = ("tfidf", "tfidf-pooled", "frozen")


def fit_baselines(
    store: Store, corpus: Corpus, config: Config | None = None, devices: Devices | None = None
) -> None:
    """Fits those that apply and are missing, each as a run folder."""
    config, tasks = config or Config(), corpus.tasks.values()
    corpus = corpus.only(t.name for t in tasks if not t.auxiliary and kind_of(t).linear_model(1) is not None)
    pooled = [name for pool in pools_of(corpus) if len(pool) > 1 for name in pool]
    for method in BASELINES:
        own = corpus.only(pooled) if method == POOLED else corpus
        if not own.tasks or method in config.variants or Scores(store / method).finished:
            continue
        logger.info(f"Fitting the baseline {method}. --no-baselines skips it.")
        store.delete(method)
        changes = {
            "method": method,
            "model.pretrained": config.model.pretrained if method == FROZEN else None,
        }
        try:
            fit_linear(
                own, on_the_same_data(config, changes), Folder(store / method), devices or Devices.local()
            )
        except UserError as error:
            if method != FROZEN or isinstance(error, RunError):
                raise
            logger.warning(f"The study goes on without the baseline frozen. {error}")
