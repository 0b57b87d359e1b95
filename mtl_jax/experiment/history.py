"""Which texts a trained model has seen, with the runs and teachers behind it."""

import functools
import operator

from mtl_jax.config import Config
from mtl_jax.data.examples import Examples
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.data.sources import read_sources
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import RowsAtHand, recover_seen_texts


def texts_seen_before(config: Config) -> SeenTexts:
    """Returns the texts that the config's `init_from` and `teacher` have seen."""
    at_hand = functools.cache(lambda: rows_of(config))
    behind = (texts_seen_by(Folder(place), at_hand) for place in (config.init_from, config.teacher) if place)
    return functools.reduce(operator.or_, behind, NOTHING_SEEN)


def rows_of(config: Config) -> list[tuple[str | None, Examples]]:
    """Returns the rows of each of the config's files, those of a training file with their entry's name."""
    return [
        (source.name if split == "train" else None, reading.examples(None))
        for source in read_sources(config)
        for split, reading in source.readings.items()
    ]


def texts_seen_by(folder: Folder, at_hand: RowsAtHand) -> SeenTexts:
    """Returns the texts that any model of a run or an export has seen. Only an old one asks for `at_hand`."""
    parts = dict.fromkeys(folder.serving().values())
    records = (part.seen_texts() or recover_seen_texts(part, at_hand) for part in parts)
    return functools.reduce(operator.or_, records)
