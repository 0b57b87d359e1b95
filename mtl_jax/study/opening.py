"""Reads a study's data, settles each arm's config, and writes the plan."""

import dataclasses
import logging
from collections.abc import Callable

from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.languages import resolve_vectors
from mtl_jax.errors import UserError
from mtl_jax.experiment.hardware import check_kernels
from mtl_jax.experiment.history import texts_seen_before
from mtl_jax.experiment.resolve import resolve, with_defaults
from mtl_jax.runs.migrations.data import read_again, reading_like
from mtl_jax.runs.storage import Store
from mtl_jax.study.folder import Study
from mtl_jax.study.outline import Outline
from mtl_jax.study.plan import ROWS, Arm, common_config
from mtl_jax.study.spaces import Values
from mtl_jax.system.devices import DeviceRequest

logger = logging.getLogger(__name__)


def open_study(
    store: Store, outline: Outline, devices: DeviceRequest
) -> tuple[Study, Corpus, Callable[[str, Values], Config]]:
    """Writes the study's plan, after refusing all that can be refused before the first run.

    Returns:
        The study, its data, and a function from an arm's name and tuned values to that arm's whole config.
    """
    before = Study.find(store)
    if before is None and (names := store.names()) and not Study.find(store):  # A shard may just have begun.
        raise UserError(
            f"{store} holds other files, such as {names[0]}. Give --workdir a new or empty folder."
        )
    corpus, reading = _load_data(outline.arms, before)
    auto_vectors = before.auto_vectors if before else None

    def complete(name: str, values: Values) -> Config:
        nonlocal auto_vectors
        config = reading_like(override(outline.arms[name].config, values), reading)
        # Tuned values may change what the recipe gives, so they do not start from the stored config.
        stored = before.arms[name].config if before and name in before.arms and not values else None
        try:
            check_kernels(config, devices)
            config = resolve(
                config,
                on_cpu=devices.on_cpu,
                devices=devices.count,
                stored=stored,
                corpus=corpus.sampled(config),
                download=False,
            ).config
        except UserError as error:
            raise type(error)(f"{name}: {error}") from None
        if config.model.vectors == "auto" and not config.model.pretrained:
            vectors = auto_vectors = auto_vectors or resolve_vectors(config.model, corpus)
        else:
            vectors = resolve_vectors(config.model, corpus)
        # Every run has the same batch, on whatever devices it lands.
        return override(config, {"model.vectors": vectors, "train.batch_size_per_device": None})

    arms = {name: dataclasses.replace(arm, config=complete(name, {})) for name, arm in outline.arms.items()}
    sizes = {name: len(examples) for name, examples in corpus.split("train").items()}
    study = Study(store, common_config(outline.config), corpus.fingerprints, auto_vectors, arms, sizes)
    study = before.extended(study) if before else study
    if study.finished:
        logger.info(f"{sum(map(len, study.finished.values()))} runs have finished already.")
    study.write()
    return study, corpus, complete


def _load_data(arms: dict[str, Arm], before: Study | None) -> tuple[Corpus, Config]:
    """Returns the data that all arms have in common, and a config that reads them."""
    corpora = []
    for config in {arm.config.teacher: with_defaults(arm.config) for arm in arms.values()}.values():
        config = override(config, {ROWS: None})  # Each run draws its sample from the whole.
        seen = texts_seen_before(config)
        corpora.append(
            read_again(config, before.data, seen=seen) if before else (Corpus.load(config, seen), config)
        )
    corpus = corpora[0][0]
    if any(loaded.fingerprints != corpus.fingerprints for loaded, _ in corpora):
        raise UserError(
            "A teacher has seen texts that the other methods would be scored on, so no scores could be "
            "compared. Give all methods that teacher with --set, or train it on the study's own splits."
        )
    if untested := [name for name, data in corpus.data.items() if "test" not in data.splits]:
        raise UserError(f"A study needs a test split, and {untested[0]} has none. Raise data.test_fraction.")
    return corpora[0]
