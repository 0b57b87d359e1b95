"""Builds a model's tokenizer and initial embedding table from the training texts and the vectors."""

import logging
from collections.abc import Sequence

import numpy as np

from mtl_jax.config import ModelConfig
from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.fingerprint import fingerprint
from mtl_jax.data.hub import load_token_table, load_tokenizer
from mtl_jax.data.tokens import vectors
from mtl_jax.data.tokens.pruning import pruned
from mtl_jax.data.tokens.tokenizer import Tokenizer, words_by_frequency
from mtl_jax.errors import UserError
from mtl_jax.system.cache import cached_arrays, pack_words, unpack_words

logger = logging.getLogger(__name__)


def build_vocabulary(
    model: ModelConfig, training: Sequence[Examples], seed: int
) -> tuple[Tokenizer, np.ndarray]:
    """Returns the tokenizer, and the initial embedding table [vocabulary, width]."""
    if model.pretrained:
        return Tokenizer(load_tokenizer(model.pretrained)), load_token_table(model.pretrained)
    if model.vectors.startswith(vectors.HUB):
        source = model.vectors.removeprefix(vectors.HUB)
        tokenizer, kept = pruned(Tokenizer(load_tokenizer(source)), training, model.max_vectors)
        return tokenizer, vectors.hub_vectors(source, model.embedding_size, kept)

    path = None if model.vectors == "none" else vectors.find_vector_file(model.vectors)
    lowercase = path is None or vectors.is_lowercase(path)
    seen = _training_words(training, lowercase)
    known: list[str] = []
    table = np.zeros((0, model.embedding_size or 100), np.float32)
    if path:
        known, table = vectors.read_vectors(path, set(seen), model.max_vectors)
        if model.embedding_size not in (None, table.shape[1]):
            raise UserError(f"{path} has {table.shape[1]}-d vectors. Set model.embedding_size to that.")
    have = set(known)
    missing = [word for word in seen if word not in have]
    if path:
        logger.info(f"{path.name} has {len(seen) - len(missing):,} of the {len(seen):,} training words.")

    spread = model.embedding_std or (float(table.std()) if path else 0.3)
    random = np.random.default_rng(seed).standard_normal((2 + len(missing), table.shape[1]), np.float32)
    random *= spread
    random[0] = 0  # An unknown word looks like a dropped one, which training has seen.
    return Tokenizer.from_words(missing + known, lowercase), np.concatenate([random, table])


def _training_words(training: Sequence[Examples], lowercase: bool) -> list[str]:
    key = ["words", str(lowercase), *map(fingerprint, training)]
    arrays = cached_arrays(
        key, lambda: {"words": pack_words(words_by_frequency(all_texts(training), lowercase))}
    )
    return unpack_words(arrays["words"])
