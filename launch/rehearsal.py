"""Tries a job on this machine's CPU as far as that is quick, so that a mistake in it costs no VM."""

import logging
from collections.abc import Iterator

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten, given_keys
from mtl_jax.data.corpus import Corpus
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import HubError, OfflineError, UserError
from mtl_jax.experiment.checks import check_config
from mtl_jax.experiment.hardware import check_kernels
from mtl_jax.experiment.resolve import resolve
from mtl_jax.planning.steps import trace_a_step
from mtl_jax.study.outline import Outline
from mtl_jax.system.devices import DeviceRequest
from mtl_jax.training.optimizers import CUSTOM

from .accelerators import Accelerator
from .inputs import read_local_tasks

logger = logging.getLogger(__name__)


def check_settings(config: Config, accelerator: Accelerator, study: bool) -> None:
    """Refuses what can be refused without reading or fetching anything."""
    check_config(config)
    if config.train.optimizer == CUSTOM:
        raise UserError("train.optimizer=custom exists only in Python. Name one of Optax's, such as lion.")
    check_kernels(config, DeviceRequest("tpu", accelerator.chips))
    if study:
        outline = Outline.of(config)
        outline.share(0, accelerator.hosts)
        logger.info(outline.description)
    elif "train.batch_size" in given_keys(config) and not config.train.batch_size_per_device:
        _check_batch(config, accelerator.chips)


def rehearse(config: Config, accelerator: Accelerator, study: bool) -> None:
    """Reads the data, resolves the config and traces a step, for the run or for each method of the study."""
    read_local_tasks(config)
    if any(str(value).startswith("gs://") for value in flatten(config).values()):
        logger.warning("The config reads from a bucket, so no step is traced here.")
        if config.model.pretrained:
            describe_pretrained(config.model.pretrained)
        return
    chips, corpus = 1 if study else accelerator.chips, None
    try:
        for name, each in _configs(config, study):
            logger.info(f"Tracing a step of {name} on this machine.")
            if each.model.pretrained:
                describe_pretrained(each.model.pretrained)
            corpus = (corpus or Corpus.load(each)) if study else None
            resolved = resolve(each, on_cpu=False, devices=chips, corpus=corpus)
            if resolved.config.train.learning_rate:  # A linear method has no steps.
                _check_batch(resolved.config, chips)
                trace_a_step(resolved)
    except (OfflineError, HubError) as error:  # The workers have a network of their own.
        logger.warning(f"No step is traced here. {error}")


def _configs(config: Config, study: bool) -> Iterator[tuple[str, Config]]:
    configs = (
        {name: arm.config for name, arm in Outline.of(config).arms.items()}
        if study
        else {config.method: config}
    )
    for name, each in configs.items():
        # Word vectors change only the table's size, and may be gigabytes to fetch.
        fetched = not (each.init_from or each.model.pretrained) and each.model.vectors.startswith("glove")
        yield name, override(each, {"model.vectors": "none"}) if fetched else each


def _check_batch(config: Config, chips: int) -> None:
    if (size := config.train.batch_size) < chips:
        raise UserError(
            f"A batch of {size} rows leaves {chips - size} of the {chips} chips idle. Set "
            "train.batch_size_per_device, choose a smaller --accelerator, or use --study."
        )
