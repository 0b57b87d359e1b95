"""What the contenders share. Imports neither JAX nor PyTorch."""

from typing import Any

import numpy as np

STEPS_PER_ROUND = 8  # One update of the SPDNet falls in each round.
VOCABULARY = [f"w{number}" for number in range(30_000)]


def evenly(items: list[Any], sizes: list[Any], count: int) -> list[Any]:
    """`count` items, evenly spaced in the order of their sizes."""
    order = np.argsort(sizes, kind="stable")
    return [items[order[int((at + 0.5) * len(items) / count)]] for at in range(count)]


def layer_inputs(shape: tuple[int, ...]) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Weights, inputs [B, L, D] and lengths, which vary by a quarter as they do in a length bucket."""
    batch, length, width, size = shape
    random = np.random.default_rng(0)
    shapes = {"input": (width, 4 * size), "recurrent": (size, 4 * size), "bias": (4 * size,)}
    weights = {
        f"{direction}_{name}": random.normal(0, own[0] ** -0.5, own).astype(np.float32)
        for direction in ("forward", "reverse")
        for name, own in shapes.items()
    }
    lengths = np.linspace(length, 0.75 * length, batch).astype(int)
    return weights, random.normal(size=(batch, length, width)).astype(np.float32), lengths


def random_texts(count: int, words: int, seed: int) -> list[str]:
    """Their words follow Zipf's law, and their lengths vary by a quarter as they do in a length bucket."""
    random, odds = np.random.default_rng(seed), 1 / np.arange(1, len(VOCABULARY) + 1)
    rows = random.choice(len(VOCABULARY), (count, words), p=odds / odds.sum())
    lengths = random.integers(words - words // 4, words + 1, count)
    return [" ".join(VOCABULARY[at] for at in row[:n]) for row, n in zip(rows, lengths, strict=True)]
