"""A stand-in for `train` that writes a run's compact scores in the real format, with chosen accuracies."""

import dataclasses
import itertools
import json
import zlib

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome, write_outcomes
from mtl_jax.kinds import kind_of
from mtl_jax.kinds.base import Predictions
from mtl_jax.methods import method_of
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.logs import METRICS
from tests.harness import corpus_of

CONSTANT = "constant"  # In place of an accuracy: always the first label.


class Fabricator:
    def __init__(self):
        self.accuracy = {}  # By method, or by (method, task), or by (method, task, split). Otherwise 0.8.
        self.errors = {}  # To raise, by (method, seed).
        self.warnings = {}  # To record, by method. Otherwise the results are as an older run's.
        self.trained = []
        self.tried = []  # The configs of trials.
        self.by_tasks = None  # A function from a run's tasks and one of them to its accuracy.
        self.by_config = None  # A function from a config to its accuracy, in place of `accuracy`.

    def __call__(self, config, folder, options=None, corpus=None):
        folder = folder if isinstance(folder, Folder) else Folder(folder)
        if error := self.errors.get((config.method, config.seed)):
            raise error
        if options and options.trial:
            self.tried.append(config)
        else:
            self.trained.append((config.method, config.seed))
        subset = repr(list(corpus.tasks)) if corpus else ""
        random = np.random.default_rng([config.seed, zlib.crc32((config.method + subset).encode())])
        corpus = corpus or corpus_of(config)
        outcomes = {"dev": {}, "test": {}}
        for (name, task), split in itertools.product(corpus.tasks.items(), outcomes):
            keys = [(config.method, name, split), (config.method, name), config.method]
            accuracy = next((self.accuracy[key] for key in keys if key in self.accuracy), 0.8)
            accuracy = self.by_config(config) if self.by_config else accuracy
            accuracy = self.by_tasks(list(corpus.tasks), name) if self.by_tasks else accuracy
            outcomes[split][name] = _outcome(random, task, corpus.split(split)[name], accuracy)
        results = {
            split: {name: outcome.scores(corpus.tasks[name]) for name, outcome in own.items()}
            for split, own in outcomes.items()
        }
        results["train"] = {
            "steps": 50,
            "best_step": dict.fromkeys(corpus.tasks, 40),
            "seconds": 60.0,
            "embedding_parameters": 100,
            "parameters": 1000 * (1 if method_of(config).learns_shared_layers else len(corpus.tasks)),
        }
        if config.method in self.warnings:
            results["warnings"] = [own.format(seed=config.seed) for own in self.warnings[config.method]]
        folder.write_config(config)
        tasks = [dataclasses.asdict(task) for task in corpus.tasks.values()]
        folder.store.write_json("model.json", {"tasks": tasks, "data": corpus.fingerprints})
        lines = _lines(random, config, corpus.tasks, results["dev"])
        folder.store.write(METRICS, "".join(json.dumps(line) + "\n" for line in lines))
        write_outcomes(folder.store, outcomes)
        folder.store.write_json("results.json", results)
        return results


def _outcome(random, task, examples, accuracy):
    if accuracy == CONSTANT:
        predicted = np.zeros(len(examples), int)
    elif task.kind == "regression":
        predicted = examples.labels + random.normal(0, 4 * (1 - accuracy), len(examples))
    else:
        gold = np.array([task.labels.index(label) for label in kind_of(task).classes(examples.labels or ())])
        predicted = (gold + (random.random(len(gold)) > accuracy)) % len(task.labels)
    if task.kind == "parsing":
        predicted = np.stack([np.concatenate(examples.heads), predicted], axis=1)
    return Outcome.of(task, examples, Predictions(predicted))


def _lines(random, config, tasks, dev):
    lines = []
    for names in [list(tasks)] if method_of(config).learns_shared_layers else [[name] for name in tasks]:
        for epoch in range(1, 6):
            line = {"step": 10 * (len(lines) + 1), "epoch": epoch, "loss": 2 / epoch}
            for name in names:
                metric = tasks[name].metric
                line[f"loss/{name}"] = random.uniform(0.8, 1) / epoch
                line[f"dev/{name}/{metric}"] = dev[name][metric] * (1 - 0.3**epoch)
            if "B" in config.method:
                pairs = enumerate(itertools.permutations(names, 2), start=1)
                line |= {f"gate/{one}/{two}": 0.1 * epoch + 0.01 * (at % 50) for at, (one, two) in pairs}
            lines.append(line)
    return lines
