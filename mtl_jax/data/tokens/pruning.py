"""Cuts a multilingual vocabulary down to the scripts of the training texts.

Its table is most of a BiLSTM, and each checkpoint would hold it three times over.
"""

import collections
import functools
import itertools
import json
import unicodedata
from collections.abc import Sequence

import numpy as np

from mtl_jax.data.examples import Examples, all_texts
from mtl_jax.data.spilled import in_chunks
from mtl_jax.data.tokens.tokenizer import Tokenizer

_TEXTS_READ = 5000
_LEAST_SHARE = 0.02  # Of the letters, for a script to count.


def pruned(
    tokenizer: Tokenizer, training: Sequence[Examples], most: int
) -> tuple[Tokenizer, np.ndarray | None]:
    """Returns a smaller SentencePiece tokenizer, and the ids that its pieces had. Any other stays as it is.

    It keeps the training texts' pieces, all single characters, and the `most` likely others in their scripts.
    """
    described = json.loads(tokenizer.json)
    if described["model"].get("type") != "Unigram" or len(pieces := described["model"]["vocab"]) <= most:
        return tokenizer, None
    sample = (all_texts([part.take(range(0, len(part), len(part) // _TEXTS_READ + 1))]) for part in training)
    letters = collections.Counter(filter(None, map(_script, "".join(itertools.chain(*sample)))))
    scripts = {"", *(script for script, count in letters.items() if count >= _LEAST_SHARE * letters.total())}
    candidates = [at for at, (piece, _) in enumerate(pieces) if scripts.issuperset(map(_script, piece))]
    kept = np.array([len(piece.lstrip("▁")) <= 1 for piece, _ in pieces])
    kept[sorted(candidates, key=lambda at: -pieces[at][1])[:most]] = True
    for texts in in_chunks(all_texts(training)):
        kept[tokenizer.encode(texts)[0]] = True
    kept[[token["id"] for token in described["added_tokens"]]] = True
    kept[: max(tokenizer.unknown, *itertools.chain(*tokenizer.frame)) + 1] = True  # Their ids must not move.
    described["model"]["vocab"] = list(itertools.compress(pieces, kept))
    for token in described["added_tokens"]:
        token["id"] = int(kept[: token["id"]].sum())
    return Tokenizer.from_json(json.dumps(described)), np.flatnonzero(kept)


@functools.cache
def _script(character: str) -> str:
    """Returns the first word of a letter's Unicode name, such as `THAI`, and "" for any other character."""
    return unicodedata.name(character, "").partition(" ")[0] if character.isalpha() else ""
