"""Guesses whether texts are English, to choose between the default pretrained encoders and vectors."""

import logging

import regex

from mtl_jax.config import ModelConfig
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.hub import load_tokenizer, model_folder
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.data.tokens.vectors import HUB
from mtl_jax.errors import HubError, OfflineError, UserError

logger = logging.getLogger(__name__)

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_TEXTS_READ, _CHARACTERS_READ = 500, 1000
_WORD, _LATIN = regex.compile(r"[\p{L}\p{M}]+"), regex.compile(r"\p{Latin}")
_LEAST_LATIN = 0.7
_MOST_PIECES = 1.6  # For each word. English has 1.1 to 1.3, and German over 2.


def default_encoder(corpus: Corpus) -> str:
    """Returns the English encoder's hub id if all tasks are in English, and else the multilingual one's."""
    return ENGLISH if all(map(in_english, corpus.split("train").values())) else MULTILINGUAL


def resolve_vectors(model: ModelConfig, corpus: Corpus) -> str:
    """Returns `model.vectors` with `auto` settled: the `default_encoder`'s table, or offline `none`."""
    if model.vectors != "auto":
        return model.vectors
    if model.pretrained:
        return "none"
    source = default_encoder(corpus)
    try:
        model_folder(source)
    except OfflineError:
        logger.warning(
            f"Cannot fetch {source} while offline, so all word vectors start at random, which costs "
            "accuracy. Set model.vectors to a file, or to none to say that this is meant."
        )
        return "none"
    return HUB + source


def in_latin_script(examples: Examples) -> bool:
    """Returns whether most letters in a sample of the texts are Latin."""
    letters = "".join(_words(examples))
    return len(_LATIN.findall(letters)) >= _LEAST_LATIN * len(letters)


def in_english(examples: Examples) -> bool:
    """Returns whether an English vocabulary cuts the words into few pieces, as it does only for English."""
    if not in_latin_script(examples):
        return False
    try:
        tokenizer = Tokenizer(load_tokenizer(ENGLISH))
    except HubError:
        raise
    except UserError:  # Offline, say. The English encoder cannot be had either, and loading it says so.
        return True
    words = _words(examples)
    return len(tokenizer.encode(words)[0]) <= _MOST_PIECES * len(words)


def _words(examples: Examples) -> list[str]:
    texts = all_texts([examples.take(range(0, len(examples), len(examples) // _TEXTS_READ + 1))])
    return [word for text in texts for word in _WORD.findall(text[:_CHARACTERS_READ])]
