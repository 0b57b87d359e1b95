import numpy as np
import pytest

from mtl_jax.config import Config, TaskConfig
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.runs.storage import open_store
from mtl_jax.study.folder import Study
from mtl_jax.study.linear import fit_baselines
from mtl_jax.study.plan import Arm
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task


def accuracies(folder, corpus, name):
    config = Config(tasks=dict.fromkeys(corpus.tasks, TaskConfig()))
    study = Study(open_store(folder), config, {}, None, {"hard": Arm("hard", config, "hard", (0,))})
    fit_baselines(study, corpus, config, Devices.local(1))
    return [
        task["accuracy"] for task in open_store(folder).read_json(f"{name}/results.json")["test"].values()
    ]


def corpus_of(**tasks):
    """Each task is its training texts and its held-out texts, whose labels alternate."""

    def examples(texts):
        return Examples(texts, ["no", "yes"] * (len(texts) // 2))

    return Corpus(
        {name: Task(name, "classification", labels=("no", "yes"), metrics=("accuracy",)) for name in tasks},
        {
            name: TaskData(
                "classification", {"train": examples(seen), "dev": examples(new), "test": examples(new)}
            )
            for name, (seen, new) in tasks.items()
        },
    )


def test_only_the_pooled_model_learns_from_the_other_task(tmp_path):
    corpus = corpus_of(one=(["bad", "good"], ["poor", "fine"]), two=(["poor", "fine"], ["bad", "good"]))
    assert accuracies(tmp_path, corpus, "tfidf") == [0.5, 0.5]
    assert accuracies(tmp_path, corpus, "tfidf-pooled") == [1, 1]


def test_text_without_spaces_has_terms(tmp_path):
    corpus = corpus_of(one=(["这本书很差", "这本书很好"], ["电影太差了", "电影太好了"]))
    assert accuracies(tmp_path, corpus, "tfidf") == [1]


@pytest.mark.long
def test_pooling_pays_on_amazon(real_data, tmp_path):
    domains = ("apparel", "baby", "books", "dvd", "electronics", "kitchen")
    corpus = Corpus.load(Config(tasks={name: TaskConfig(dataset=f"amazon/{name}") for name in domains}))
    alone, pooled = (np.mean(accuracies(tmp_path, corpus, name)) for name in ("tfidf", "tfidf-pooled"))
    print(alone, pooled)
    assert alone > 0.845
    assert pooled > 0.884  # Li's best.
