"""Generated tasks whose relation to each other is known."""

from pathlib import Path

import numpy as np

from mtl_jax.config import TaskConfig

WORDS, LENGTH, HELD_OUT = 200, 10, 600


def polarity_task(folder: Path, polarity: np.ndarray, rows: int, seed: int, noise: float = 0.0) -> TaskConfig:
    """Writes texts of random words, labelled by the sign of their words' summed `polarity` [WORDS].

    `noise` is the share of the training labels that are turned round.
    """
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", rows), ("dev", HELD_OUT), ("test", HELD_OUT)):
        texts = random.integers(WORDS, size=(count, LENGTH))
        positive = (polarity - polarity.mean())[texts].sum(1) > 0
        positive ^= random.random(count) < (noise if split == "train" else 0)
        lines = (
            f"{' '.join(f'w{word}' for word in text)},{'yes' if label else 'no'}\n"
            for text, label in zip(texts, positive, strict=True)
        )
        (folder / f"{split}.csv").write_text("text,label\n" + "".join(lines))
    return TaskConfig(path=str(folder))


def planted_tasks(folder: Path, seed: int) -> dict[str, TaskConfig]:
    """Returns a small `target`, a large `helper` with the same rule, and a large `rival` with another.

    With one number for each word, a model has room for only one of the rules.
    """
    same, other = np.random.default_rng(seed).normal(size=(2, WORDS))
    sizes = {"target": (same, 300), "helper": (same, 2000), "rival": (other, 2000)}
    return {
        name: polarity_task(folder / name, polarity, rows, 10 * seed + number + 1)
        for number, (name, (polarity, rows)) in enumerate(sizes.items())
    }


def conflicting_tasks(folder: Path, correlation: float) -> dict[str, TaskConfig]:
    """Returns four tasks whose rules have that correlation. A fifth of the first's labels are wrong."""
    common, *rest = np.random.default_rng(0).normal(size=(5, WORDS))
    rules = [np.sqrt(correlation) * common + np.sqrt(1 - correlation) * part for part in rest]
    return {
        name: polarity_task(folder / name, rule, 600, number + 1, 0.2 if name == "noisy" else 0.0)
        for number, (name, rule) in enumerate(zip(("noisy", "b", "c", "d"), rules, strict=True))
    }


def late_taggers(folder: Path) -> dict[str, TaskConfig]:
    """Returns two taggers of the same 16 digits as high or low. One turns its tags round in the last four."""
    digits, tasks = np.random.default_rng(0).integers(8, size=(1000, 16)), {}
    folder.mkdir(parents=True, exist_ok=True)
    for name, turn in (("plain", 16), ("late", 12)):
        high = (digits > 3) ^ (np.arange(16) >= turn)[None]
        sentences = (
            "".join(f"w{digit} {'high' if tag else 'low'}\n" for digit, tag in zip(*sentence, strict=True))
            for sentence in zip(digits, high, strict=True)
        )
        (folder / f"{name}.conll").write_text("\n".join(sentences))
        tasks[name] = TaskConfig(path=str(folder / f"{name}.conll"))
    return tasks
