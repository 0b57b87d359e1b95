"""`mtl-jax prepare`: everything that training would fetch or prepare, ahead of time."""

import argparse

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.config import Config, ModelConfig
from mtl_jax.config.loading import import_modules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.data.loading import load_auxiliary, load_tasks
    from mtl_jax.data.public.locate import locate
    from mtl_jax.data.unlabelled import public_texts

    config = config_from(arguments)
    import_modules(config.modules)
    loaders = [load_tasks, load_auxiliary] if config.sharing.has_hierarchy else [load_tasks]
    for load in loaders:
        for name, data in load(config).items():
            sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
            print(f"{name}: {data.kind}; {sizes}", flush=True)
    for name, task in config.tasks.items():
        if task.unlabelled and (texts := public_texts(task.unlabelled)):
            print(f"{name}: unlabelled texts in {locate(texts)}", flush=True)
    if config.sharing.keeps_encoder:
        print(_fetch_frozen_encoder(config))
    elif not config.sharing.linear:
        print(_fetch_model(config.model))


def _fetch_frozen_encoder(config: Config) -> str:
    from mtl_jax.data.corpus import Corpus
    from mtl_jax.data.hub import model_folder
    from mtl_jax.data.languages import ENGLISH, default_encoder
    from mtl_jax.encoders.sentences import sentence_settings

    source = config.model.pretrained or ENGLISH
    if config.sharing.linear:
        source = config.model.pretrained or default_encoder(Corpus.load(config))
        sentence_settings(source)
    return f"encoder: {model_folder(source)}"


def _fetch_model(model: ModelConfig) -> str:
    """Fetches the pretrained encoder or the vectors, and says where they are."""
    from mtl_jax.data.hub import model_folder
    from mtl_jax.data.tokens.vectors import HUB, find_vector_file
    from mtl_jax.data.tokens.vocabulary import resolve_vectors

    if model.pretrained:
        return f"encoder: {model_folder(model.pretrained)}"
    vectors = resolve_vectors(model)
    if vectors.startswith(HUB):
        return f"vectors: {model_folder(vectors.removeprefix(HUB))}"
    return f"vectors: {vectors if vectors == 'none' else find_vector_file(vectors)}"
