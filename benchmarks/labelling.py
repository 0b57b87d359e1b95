"""Measures familiarity, abstaining, `audit` and `suggest` on public data, and stores the figures.

    MTL_JAX_DATA=... python -m benchmarks.labelling [PART]... --scratch FOLDER

`--split dev` measures on dev and stores nothing, for trying a change.
"""

import argparse
import csv
import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import mtl_jax
from mtl_jax.config import Config, override
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import concatenate
from mtl_jax.evaluation.calibration import calibration_error
from mtl_jax.evaluation.familiarity import count_hashes, term_hashes, words_of
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.kinds.tags import word_spans
from mtl_jax.labelling.auditing import doubts_of
from mtl_jax.labelling.choosing import covering, uncertainty
from mtl_jax.labelling.features import featured_rows
from mtl_jax.linear.fitting import Part, fit

SCORES = Path(__file__).parent / "scores" / "labelling.json"
CHANGED, FIRST_ROWS, ROUND, MOST_ROWS, SEEDS = 0.05, 300, 200, 1500, (0, 1, 2)


@dataclasses.dataclass
class Bench:
    """The parts of the benchmark, each a method that returns its figures."""

    data: Path
    scratch: Path
    split: str

    def _clinc(self) -> dict[str, list[list[str]]]:
        return json.loads((self.data / "clinc150/data_full.json").read_text())

    def _config(self, name: str) -> Config:
        shots = self.data / "few_shot_intents/CLINC150"
        tasks: dict[str, dict[str, Any]] = {
            "clinc-10": {"train": shots / "train_10", "dev": shots / "valid", "test": shots / "test"},
            "clinc": {"path": self.data / "clinc150/data_full.json"},
            "hotels": {"path": self.data / "nlupp_hotels"},
            "snips": {"path": self.data / "snips"},
            "topics": {"path": self.data / "sib200/eng_Latn"},
        }
        return Config(tasks={name: tasks[name]})

    def _run(self, name: str, method: str | None = None) -> tuple[Any, dict[str, Any]]:
        """Returns a model that was trained with no other option, and its results."""
        folder = self.scratch / f"{name}-{method or 'default'}"
        if not (folder / "results.json").exists():
            mtl_jax.train(override(self._config(name), {"method": method} if method else {}), folder)
        return mtl_jax.load(folder), json.loads((folder / "results.json").read_text())

    def familiarity(self) -> dict[str, float]:
        """Returns the AUROC with which familiarity tells a set's texts from CLINC150's out-of-scope ones."""
        outside = [text for text, _ in self._clinc()["oos_test" if self.split == "test" else "oos_val"]]
        figures = {}
        for name, task, method in [
            ("clinc-10", "clinc-10", "frozen"),
            ("clinc-10", "clinc-10", None),
            ("hotels", "hotels.labels", None),
        ]:
            model, inside = (
                self._run(name, method)[0],
                Corpus.load(self._config(name)).split(self.split)[task].texts,
            )
            answers = model.predict(task, [*inside, *outside], confidence=True, top_k=1)
            truth = np.arange(len(answers)) < len(inside)
            for key in ("familiarity", "confidence"):
                figures[f"{name}, {method or 'default'}, {key}"] = roc_auc_score(
                    truth, [each[key] for each in answers]
                )
        return figures

    def languages(self) -> dict[str, dict[str, float]]:
        """Returns how sure models of English topics are of the same sentences in three languages."""
        figures = {}
        for method in (None, "frozen", "tfidf"):
            model = self._run("topics", method)[0]
            for language in ("eng_Latn", "deu_Latn", "arb_Arab"):
                with (self.data / f"sib200/{language}/{self.split}.tsv").open(encoding="utf-8") as file:
                    texts = [row["text"] for row in csv.DictReader(file, delimiter="\t")]
                sure = np.array(
                    [each["confidence"] for each in model.predict("topics", texts, confidence=True)]
                )
                figures[f"{method or 'default'}, {language}"] = {
                    "mean": sure.mean(),
                    "over half": (sure >= 0.5).mean(),
                }
        return figures

    def abstaining(self) -> dict[str, dict[str, Any]]:
        """Returns the precision and coverage on test, as each run's results have them."""
        figures = {}
        for name, method in [
            ("clinc-10", "frozen"),
            ("clinc-10", None),
            ("hotels", None),
            ("topics", None),
            ("topics", "frozen"),
        ]:
            for task, entry in self._run(name, method)[1]["calibration"].items():
                for point in (point for point in entry["abstaining"] if point["asked"] in (0.8, 0.9, 0.95)):
                    interval = binomtest(
                        round(point["precision"] * point["answers"]), point["answers"]
                    ).proportion_ci()
                    figures[f"{task}, {method or 'default'}, {point['asked']}"] = point | {
                        "interval": list(interval)
                    }
        return figures

    def parts(self) -> dict[str, float]:
        """Returns the calibration error of the confidence of each entity and of each label that is given."""
        model, rows = self._run("hotels")[0], Corpus.load(self._config("hotels")).split(self.split)
        spans, labels = list[tuple[float, bool]](), list[tuple[float, bool]]()
        tagged, sets = rows["hotels.entities"], rows["hotels.labels"]
        for answer, gold in zip(
            model.predict("hotels.entities", tagged.texts, confidence=True), tagged.labels or (), strict=True
        ):
            spans += [
                (answer["tag_confidences"][span[0]], span in word_spans(gold))
                for span in word_spans(answer["tags"])
            ]
        for answer, gold in zip(
            model.predict("hotels.labels", sets.texts, confidence=True), sets.labels or (), strict=True
        ):
            labels += [(confidence, label in gold) for label, confidence in answer["confidences"].items()]
        figures: dict[str, float] = {}
        for name, (confidence, right) in (("entities", np.array(spans).T), ("labels", np.array(labels).T)):
            figures |= {
                f"{name}, count": len(right),
                f"{name}, mean": confidence.mean(),
                f"{name}, right": right.mean(),
            }
            figures |= {
                f"{name}, error": calibration_error(confidence, right),
                f"{name}, AUROC": roc_auc_score(right, confidence),
            }
        return figures

    def audit(self) -> dict[str, float]:
        """Changes one training row in twenty, and returns the share of those in the first twentieth."""
        figures = {}
        for name, task in [("clinc", "clinc"), ("snips", "snips.slots"), ("hotels", "hotels.labels")]:
            config = self._config(name)
            corpus = Corpus.load(config).only([task]).with_splits("train")
            part, random = featured_rows(config, corpus)[task], np.random.default_rng(0)
            labels = list(part.examples.labels or ())
            changed = random.permutation(len(labels))[: round(CHANGED * len(labels))]
            for row in changed:
                labels[row] = _another(labels[row], part.task.labels, random)
            noisy = dataclasses.replace(part, examples=dataclasses.replace(part.examples, labels=labels))
            first = np.argsort(-doubts_of(noisy, 0)[0], kind="stable")[: len(changed)]
            figures[task] = np.isin(changed, first).mean()
        return figures

    def suggest(self) -> dict[str, Any]:
        """Returns learning curves of linear models, whose rows are chosen at random or as `suggest` does."""
        figures = {}
        for name in ("clinc", "snips"):
            corpus = Corpus.load(config := self._config(name))
            pool = len(next(iter(corpus.split("train").values())))
            whole = {
                task: dataclasses.replace(
                    data, splits={"train": concatenate([data.splits["train"], data.splits[self.split]])}
                )
                for task, data in corpus.data.items()
            }
            parts = list(featured_rows(config, Corpus(corpus.tasks, whole)).values())
            figures[name] = {
                how: np.mean([_curve(parts, pool, seed, how == "suggest") for seed in SEEDS], axis=0).tolist()
                for how in ("random", "suggest")
            }
        return figures | {"rows": list(range(FIRST_ROWS, MOST_ROWS + 1, ROUND))}


def _another(label: Any, known: tuple[str, ...], random: np.random.Generator) -> Any:
    """Returns another class, a set with a label more or less, or tags with a span lost or retyped."""
    if isinstance(label, str):
        return str(random.choice([name for name in known if name != label]))
    if isinstance(label, tuple):
        return tuple(
            sorted({*label} ^ {str(random.choice(label if label and random.random() < 0.5 else known))})
        )
    spans, tags = word_spans(label), list(label)
    first, after, name = spans[random.integers(len(spans))]
    others = [
        tag[2:]
        for tag in known
        if tag[0] == "B" and tag[2:] != name and (after - first == 1 or f"I{tag[1:]}" in known)
    ]
    other = random.choice(others)
    tags[first:after] = (
        ["O"] * (after - first)
        if random.random() < 0.5
        else [f"B-{other}", *[f"I-{other}"] * (after - first - 1)]
    )
    return tags


def _curve(parts: list[Part], pool: int, seed: int, suggests: bool) -> list[float]:
    """Returns the tasks' mean score after each round, on the rows beyond the `pool`."""
    random, rows = np.random.default_rng(seed), np.arange(len(parts[0].examples))
    labelled, texts, curve = (
        np.isin(rows, random.permutation(pool)[:FIRST_ROWS]),
        words_of(parts[0].examples),
        [],
    )
    while labelled.sum() <= MOST_ROWS:
        free, scores, worth = (rows < pool) & ~labelled, [], []
        for part in parts:
            train, held, rest = part.where(labelled), part.where(rows >= pool), part.where(free)
            weights = fit([train], [held], [10.0], 0, 0).weights
            scores.append(
                Outcome.of(part.task, held.examples, weights.predictions(held)).scores(part.task)[
                    part.task.metric
                ]
            )
            if suggests:
                worth.append(uncertainty(part.task, rest.examples, weights.predictions(rest)))
        curve.append(float(np.mean(scores)))
        chosen = random.permutation(rows[free])[:ROUND]
        if suggests:
            words, terms = [texts[row] for row in rows[free]], count_hashes(train.examples, term_hashes)
            chosen = rows[free][covering(words, np.mean(worth, axis=0), [terms], ROUND)]
        labelled[chosen] = True
    return curve


def main() -> None:
    every = ["familiarity", "languages", "abstaining", "parts", "audit", "suggest"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(every))
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    arguments = parser.parse_args()
    mtl_jax.configure()
    bench = Bench(Path(os.environ["MTL_JAX_DATA"]), arguments.scratch, arguments.split)
    for part in arguments.parts or every:
        figures = json.loads(
            json.dumps(getattr(bench, part)()), parse_float=lambda text: round(float(text), 4)
        )
        print(part, json.dumps(figures), flush=True)
        if arguments.split == "test":
            stored = json.loads(SCORES.read_text()) if SCORES.exists() else {}
            SCORES.write_text(json.dumps(stored | {part: figures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
