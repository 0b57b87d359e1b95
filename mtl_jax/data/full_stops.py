"""Ends some of a tagger's training sentences with punctuation, if hardly any has it.

A tagger that has never seen a full stop takes one into the entity before it, and any long text has them.
"""

import dataclasses
from collections.abc import Mapping

from mtl_jax.data.examples import Examples
from mtl_jax.data.identity import text_keys
from mtl_jax.tasks import Task

_ENDINGS = (".", ".", "?", "!", *[""] * 16)  # A text's hash picks one, so tasks with the same texts agree.
_FEWEST_ENDED = 0.02


def with_full_stops(tasks: Mapping[str, Task], training: Mapping[str, Examples]) -> dict[str, Examples]:
    """Returns the training rows, with endings added for such taggers and the tasks that share their pass."""

    def lacks_endings(task: Task, examples: Examples) -> bool:
        if (
            task.auxiliary
            or not task.usual_words
            or "O" not in task.labels
            or "head" not in dict(task.options)
        ):
            return False
        return sum(words[-1] in _ENDINGS for words in examples.texts if words) < _FEWEST_ENDED * len(examples)

    bare = [name for name, examples in training.items() if lacks_endings(tasks[name], examples)]
    return {
        name: _ended(examples, name in bare) if name in bare or (bare and tasks[name].as_words) else examples
        for name, examples in training.items()
    }


def _ended(examples: Examples, tagged: bool) -> Examples:
    endings = [_ENDINGS[key % len(_ENDINGS)] for key in text_keys(examples).tolist()]
    if not tagged:
        texts = [
            f"{text} {ending}" if ending else text
            for text, ending in zip(examples.texts, endings, strict=True)
        ]
        return dataclasses.replace(examples, texts=texts)
    rows = zip(examples.texts, examples.labels or (), endings, strict=True)
    ended = [([*words, ending], [*tags, "O"]) if ending else (words, tags) for words, tags, ending in rows]
    return Examples([words for words, _ in ended], [tags for _, tags in ended])
