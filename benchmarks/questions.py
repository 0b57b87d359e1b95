"""Holds the kinds `span` and `ranking` against Transformers and BM25 on XQuAD, and stores the figures.

MTL_JAX_DATA=... python -m benchmarks.questions [answers] [scores] [sentences]
"""

import collections
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import mtl_jax
from mtl_jax.config import Config
from mtl_jax.data.files.labelled import read_examples
from mtl_jax.data.languages import ENGLISH
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.experiment.resolve import resolve
from mtl_jax.experiment.setup import Setup
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.layers.hashed_keys import hashed_key
from mtl_jax.system.devices import Devices

SCORES = Path(__file__).parent / "scores" / "questions.json"
READER, RANKER = "distilbert/distilbert-base-cased-distilled-squad", "cross-encoder/ms-marco-MiniLM-L6-v2"
FILE = "xquad/xquad.en.json"


def untrained(config: Config) -> Model:
    """Returns the model that a run starts from."""
    resolved = resolve(config, on_cpu=True)
    setup = Setup.fresh(resolved.config, resolved.corpus)

    def variables(stage: Any) -> dict[str, Any]:
        params = jax.jit(stage.stack.init)(hashed_key(0), setup.initial_params(stage))
        return {"params": stage.stack.unstack(params, stage.layout.names)}

    return Model(resolved.config, predictors_of(setup.spec, variables, Devices.local(1)))


def answers(data: Path, every: int = 1) -> dict[str, float]:
    """Compares our answers with the best spans by the logits of Transformers, in windows of 512 tokens."""
    import torch
    import transformers

    rows = read_examples(data / FILE)
    rows = rows.take(range(0, len(rows), every))
    model = untrained(Config(tasks={"a": {"path": data / FILE}}, model={"pretrained": READER}))
    predictions = model.predictions(model.tasks["a"], rows)
    tokenizer = transformers.AutoTokenizer.from_pretrained(READER)
    theirs, same = transformers.AutoModelForQuestionAnswering.from_pretrained(READER).eval(), []
    for question, context, ours in zip(
        rows.texts, rows.seconds or (), predictions.predicted.tolist(), strict=True
    ):
        windows = tokenizer(
            question,
            context,
            truncation="only_second",
            max_length=512,
            stride=128,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        spans = []
        for number, ids in enumerate(windows["input_ids"]):
            with torch.no_grad():
                starts, ends = (each[0].tolist() for each in theirs(torch.tensor([ids])).to_tuple())
            inside, offsets = (
                [at for at, text in enumerate(windows.sequence_ids(number)) if text == 1],
                windows["offset_mapping"][number],
            )
            spans += [
                (starts[first] + ends[last], [offsets[first][0], offsets[last][1]])
                for first in inside
                for last in range(first, min(first + 30, inside[-1] + 1))
            ]
        same.append(max(spans)[1] == ours)
    outcome = Outcome.of(model.tasks["a"], rows, predictions)
    return {"questions": len(rows), "same answers": float(np.mean(same)), **outcome.scores(model.tasks["a"])}


def sentence_rows(data: Path) -> Iterator[dict[str, Any]]:
    """Yields each question with its paragraph's sentences. Of six articles, one is dev and two are test."""
    for number, article in enumerate(json.loads((data / FILE).read_bytes())["data"]):
        split = ("dev", "test", "test", "train", "train", "train")[number % 6]
        for paragraph in article["paragraphs"]:
            sentences = re.split(r"(?<=[a-z)\d][.!?]\s)(?=[A-Z])", paragraph["context"])
            ends = np.cumsum(list(map(len, sentences)))
            for asked in paragraph["qas"] if sentences[1:] else ():
                right = int(np.searchsorted(ends, asked["answers"][0]["answer_start"], side="right"))
                yield {
                    "text": asked["question"],
                    "candidates": [each.strip() for each in sentences],
                    "label": right,
                    "split": split,
                }


def _task(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return {split: [row for row in rows if row["split"] == split] for split in ("train", "dev", "test")}


def scores(data: Path, every: int = 5) -> dict[str, float]:
    """Compares our scores of the sentences with the logits of Transformers."""
    import torch
    import transformers

    rows = list(sentence_rows(data))
    model = untrained(Config(tasks={"a": _task(rows)}, model={"pretrained": RANKER}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(RANKER)
    theirs, differences = transformers.AutoModelForSequenceClassification.from_pretrained(RANKER).eval(), []
    for row, answer in zip(rows[::every], model.predict("a", rows[::every]), strict=True):
        inputs = tokenizer(
            [row["text"]] * len(row["candidates"]), row["candidates"], padding=True, return_tensors="pt"
        )
        with torch.no_grad():
            differences += np.abs(theirs(**inputs).logits[:, 0].numpy() - answer["scores"]).tolist()
    return {"pairs": len(differences), "largest difference": max(differences)}


def sentences(data: Path) -> dict[str, float]:
    """Returns how often BM25, and MiniLM after fine-tuning, pick the sentence that holds the answer."""
    rows = list(sentence_rows(data))
    splits = _task(rows)
    config = Config(
        tasks={"a": splits}, model={"pretrained": ENGLISH, "train_vectors": False}, train={"epochs": 2}
    )
    with tempfile.TemporaryDirectory() as folder:
        results = mtl_jax.train(config, folder)
    everything = sorted({text for row in rows for text in row["candidates"]})
    # BM25 gets the better, on dev, of whole words and stems.
    rankers = [_BM25(everything, letters) for letters in (100, 6, 5, 4)]
    best = max(rankers, key=lambda ranker: ranker.accuracy(splits["dev"]))
    sizes = {f"{split} questions": len(part) for split, part in splits.items()}
    by_split = {"BM25": best.accuracy(splits["test"]), "MiniLM": results["test"]["a"]["accuracy"]}
    return (
        sizes
        | by_split
        | {"BM25 on dev": best.accuracy(splits["dev"]), "MiniLM on dev": results["dev"]["a"]["accuracy"]}
    )


class _BM25:
    """Okapi's BM25 with k1 = 1.2 and b = 0.75, on the first `letters` of each word."""

    def __init__(self, texts: list[str], letters: int) -> None:
        self._letters, self._texts = letters, len(texts)
        self._counts = collections.Counter(term for text in texts for term in self._terms(text))
        self._length = np.mean([self._terms(text).total() for text in texts])

    def _terms(self, text: str) -> collections.Counter[str]:
        return collections.Counter(word[: self._letters] for word in re.findall(r"\w+", text.lower()))

    def _score(self, question: str, text: str) -> float:
        terms = self._terms(text)
        damping = 1.2 * (0.25 + 0.75 * terms.total() / self._length)
        return sum(
            np.log(1 + (self._texts - self._counts[term] + 0.5) / (self._counts[term] + 0.5))
            * terms[term]
            * 2.2
            / (terms[term] + damping)
            for term in self._terms(question)
        )

    def accuracy(self, rows: list[dict[str, Any]]) -> float:
        picked = [np.argmax([self._score(row["text"], text) for text in row["candidates"]]) for row in rows]
        return float(np.mean(np.equal(picked, [row["label"] for row in rows])))


def main() -> None:
    mtl_jax.configure()
    parts: dict[str, Any] = {"answers": answers, "scores": scores, "sentences": sentences}
    for name in sys.argv[1:] or parts:
        figures = parts[name](Path(os.environ["MTL_JAX_DATA"]))
        print(name, figures, flush=True)
        stored = json.loads(SCORES.read_text()) if SCORES.exists() else {}
        SCORES.write_text(json.dumps(stored | {name: figures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
