"""Answers texts from a JAX export without mtl_jax: `python call_export.py EXPORT TASK TEXT`.

It needs only jax, flatbuffers, regex, safetensors and tokenizers.
"""

import json
import sys
import zlib
from pathlib import Path

import jax
import numpy as np
import regex
import safetensors.numpy
import tokenizers


def read(described, task, tokenizer, text):
    """Returns a text's prefix, and its tokens, as lists of (id, mark)."""
    prefix, count = described["prefix"], described["prompt_tokens"]
    if not task["as_words"]:
        ids = tokenizer.encode(described["prompt"] + text, add_special_tokens=False).ids
        return unmarked(prefix[: len(prefix) - count] + ids[:count]), unmarked(ids[count:])
    tokens = []
    for word in regex.findall(described["word_pattern"], text):
        ids = tokenizer.encode(" " + word, add_special_tokens=False).ids or [described["unknown"]]
        tokens += [(ids[0], word_mark(word, described["word_shapes"])), *unmarked(ids[1:])]
    return unmarked(prefix), tokens


def word_mark(word, with_shape):
    """Returns a word's letter case, and perhaps hashes of its shape, prefix and suffix, as one number."""
    mark = 3 if word.isupper() and len(word) > 1 else 2 if word[0].isupper() else 0
    if with_shape:
        shape = "".join(
            "d" if c.isdigit() else "X" if c.isupper() else "x" if c.isalpha() else c for c in word
        )
        features = (regex.sub(r"(.)\1{4,}", r"\1" * 4, shape), word.lower()[:2], word.lower()[-3:])
        for feature, size, unit in zip(features, (256, 512, 2048), (2**2, 2**10, 2**19), strict=True):
            mark += unit * (1 + zlib.crc32(feature.encode()) % (size - 1))
    return mark


def unmarked(ids):
    return [(token, 0) for token in ids]


def split(described, tokens, most):
    """Returns the parts of a text, of which a window has room for `most` tokens."""
    if len(tokens) <= most or described["long_texts"] == "whole":
        return [tokens]
    if described["long_texts"] == "cut":
        tail = most // 2 if described["keeps_tail"] else 0
        return [tokens[: most - tail] + tokens[len(tokens) - tail :]]
    count = -(-len(tokens) // most)
    return [tokens[n * len(tokens) // count : (n + 1) * len(tokens) // count] for n in range(count)]


def answer(folder, name, *texts):
    described = json.loads((folder / "functions.json").read_text())
    task = described["tasks"][name]
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True  # A "[SEP]" in a text is text.
    prefixes, tokens = zip(*(read(described, task, tokenizer, text) for text in texts), strict=True)

    joined = task["pair"] and task["sentences"] == 1
    middle, suffix = unmarked(described["middle"] if joined else []), unmarked(described["suffix"])
    most = [min(len(text), described["max_length"]) for text in tokens]
    if task["length_limit"]:
        room = task["length_limit"] - len(described["prefix"]) - len(middle) - len(suffix)
        shares = [max(room - other, room // 2) if joined else room for other in most[::-1]]
        most = list(map(min, most, shares))
    parts = [split(described, text, size) for text, size in zip(tokens, most, strict=True)]

    sequences, windows = [], max(map(len, parts))
    for n in range(windows):
        window = [text[n * len(text) // windows] for text in parts]
        if joined:
            second = [(token, 1) for token, _ in window[1] + suffix]
            sequences.append(prefixes[0] + window[0] + middle + second)
        else:
            sequences += [prefix + part + suffix for prefix, part in zip(prefixes, window, strict=True)]

    ids, marks, mask = np.zeros((3, 1, len(sequences), max(1, *map(len, sequences))), np.int32)
    for n, sequence in enumerate(sequences):
        for at, (token, mark) in enumerate(sequence):
            ids[0, n, at], marks[0, n, at], mask[0, n, at] = token, mark, 1
    function = jax.export.deserialize(bytearray((folder / task["function"]).read_bytes()))
    weights = safetensors.numpy.load_file(folder / task["weights"])
    return task["labels"], function.call(weights, {"tokens": ids, "marks": marks, "mask": mask > 0})


if __name__ == "__main__":
    print(answer(Path(sys.argv[1]), *sys.argv[2:]))
