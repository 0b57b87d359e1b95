"""`mtl-jax prepare`: everything that training would fetch or prepare, ahead of time."""

import argparse

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.config import override
from mtl_jax.config.loading import import_modules
from mtl_jax.errors import RunError, UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.data.corpus import Corpus
    from mtl_jax.data.hub import model_folder
    from mtl_jax.data.public.locate import locate
    from mtl_jax.data.tokens.vectors import HUB, find_vector_file
    from mtl_jax.data.unlabelled import public_texts
    from mtl_jax.encoders.sentences import sentence_settings
    from mtl_jax.methods import method_of

    config = config_from(arguments)
    import_modules(config.modules)
    method = method_of(config)
    corpus = method.corpus(config, Corpus.load(config))
    for name, data in corpus.data.items():
        sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in data.splits.items())
        print(f"{name}: {data.kind}; {sizes}", flush=True)
    for name, task in config.tasks.items():
        if task.unlabelled and (texts := public_texts(task.unlabelled)):
            print(f"{name}: unlabelled texts in {locate(texts)}", flush=True)
    config = override(config, method.defaults(config))
    model = override(config, method.downloads(config, corpus)).model
    if model.pretrained:
        try:
            sentence_settings(model.pretrained)  # A study's frozen baseline reads them.
        except UserError as error:
            if isinstance(error, RunError):
                raise
        print(f"encoder: {model_folder(model.pretrained)}")
    elif model.vectors.startswith(HUB):
        print(f"vectors: {model_folder(model.vectors.removeprefix(HUB))}")
    else:
        print(f"vectors: {model.vectors if model.vectors == 'none' else find_vector_file(model.vectors)}")
