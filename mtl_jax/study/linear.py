"""A study's linear baselines: the scores that a network must beat to be worth its time."""

import logging

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import RunError, UserError
from mtl_jax.experiment.fitter import Options
from mtl_jax.experiment.resolve import on_the_same_data, resolve
from mtl_jax.experiment.run import run
from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import pools_of
from mtl_jax.methods import LINEAR_BASELINES as BASELINES
from mtl_jax.methods import METHODS, POOLED
from mtl_jax.runs.folder import Folder
from mtl_jax.study.folder import Study
from mtl_jax.study.plan import ROWS
from mtl_jax.system.devices import Devices

logger = logging.getLogger(__name__)


def fit_baselines(study: Study, corpus: Corpus, config: Config, devices: Devices) -> None:
    """Fits the linear baselines that apply and are missing, each as a run folder."""
    tasks = corpus.tasks.values()
    linear = [t.name for t in tasks if not t.auxiliary and kind_of(t).linear_model(1) is not None]
    pooled = [name for pool in pools_of(corpus.only(linear)) if len(pool) > 1 for name in pool]
    for method in BASELINES:
        names = pooled if method == POOLED else linear
        fits = study.linear_fits(method).values()
        missing = [(rows, *fit) for rows, by_seed in fits for fit in by_seed.items() if not fit[1].finished]
        if not names or not missing or method in config.variants:
            continue
        logger.info(f"Fitting the baseline {method}. --no-baselines skips it.")
        uses_encoder = METHODS.create(method, {}).uses_encoder
        changes = {"method": method, "model.pretrained": config.model.pretrained if uses_encoder else None}
        try:
            for rows, seed, fit in missing:
                study.store.delete(fit.store.root.name)
                sample = on_the_same_data(config, changes | ({ROWS: rows, "seed": seed} if rows else {}))
                resolved = resolve(sample, on_cpu=devices.on_cpu, corpus=corpus.sampled(sample).only(names))
                run(resolved, Folder(fit.store), Options(devices, study=study.name))
        except UserError as error:
            if not uses_encoder or isinstance(error, RunError):  # Only an encoder may be out of reach.
                raise
            logger.warning(f"The study goes on without the baseline {method}. {error}")
