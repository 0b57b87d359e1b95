"""Fits a peer to one task's rows within a time: `python peers.py PEER ROWS.json ANSWERS.json`.

It imports nothing of mtl_jax, so that it can run in an environment of its own. ROWS has `kind`, `labels`,
`seconds`, `encoder`, `language`, and `train`, `dev` and `test`, each with `texts`, `labels` and perhaps
`seconds`. ANSWERS gets `test`, and for a multi-label task `dev` too: probabilities, scores or tags.
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

BEGAN = time.monotonic()
Rows = dict[str, Any]


def seconds_left(task: Rows) -> float:
    return task["seconds"] - (time.monotonic() - BEGAN)


def joined(first: Rows, second: Rows) -> Rows:
    return {key: first[key] + second[key] for key in first}


def indicators(task: Rows, rows: Rows) -> list[list[int]]:
    """Returns for each row whether it has each of the task's labels."""
    sets = [labels if task["kind"] == "multilabel" else [labels] for labels in rows["labels"]]
    return [[int(label in present) for label in task["labels"]] for present in sets]


def scikit_learn(task: Rows) -> Rows:
    """Fits a linear model to TF-IDF of words and characters, with its penalty chosen on dev."""
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.metrics import average_precision_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_union

    kind, train, dev, test = (task[key] for key in ("kind", "train", "dev", "test"))
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, min_df=2),
    ).fit(train["texts"] + train.get("seconds", []))

    def features(rows: Rows) -> Any:
        a = vectorizer.transform(rows["texts"])
        if "seconds" not in rows:
            return a
        b = vectorizer.transform(rows["seconds"])
        return sparse.hstack([a, b, abs(a - b), a.multiply(b), sparse.csr_matrix(a.multiply(b).sum(1))])

    def fitted(rows: Rows, c: float) -> Any:
        if kind == "multilabel":
            return OneVsRestClassifier(LogisticRegression(C=c)).fit(features(rows), indicators(task, rows))
        model = Ridge(10 / c) if kind == "regression" else LogisticRegression(C=c)
        return model.fit(features(rows), rows["labels"])

    def dev_score(c: float) -> float:
        if kind == "multilabel":
            probabilities = fitted(train, c).predict_proba(features(dev))
            return average_precision_score(indicators(task, dev), probabilities, average="micro")
        return fitted(train, c).score(features(dev), dev["labels"])

    c = max((1, 10, 100), key=dev_score)
    model = fitted(train if kind == "multilabel" else joined(train, dev), c)
    predict = model.predict if kind == "regression" else model.predict_proba
    return {"dev": predict(features(dev)).tolist(), "test": predict(features(test)).tolist()}


def blank_spacy(task: Rows) -> Rows:
    """Trains spaCy's default component for up to 20 epochs, and keeps the best epoch on dev."""
    import spacy
    from spacy.tokens import Doc
    from spacy.training import Example

    kind = task["kind"]
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank(task["language"])
    component, metric = {
        "classification": ("textcat", "cats_micro_f"),
        "multilabel": ("textcat_multilabel", "cats_micro_f"),
        "tagging": ("ner", "ents_f"),
    }[kind]
    nlp.add_pipe(component)

    def documents(rows: Rows) -> list[Doc]:
        if kind == "tagging":
            return [Doc(nlp.vocab, words) for words in rows["texts"]]
        columns = [rows[key] for key in ("texts", "seconds") if key in rows]
        return [nlp.make_doc(" | ".join(texts)) for texts in zip(*columns, strict=True)]

    def examples(rows: Rows) -> list[Example]:
        if kind == "tagging":
            gold = [{"entities": spacy.training.iob_to_biluo(tags)} for tags in rows["labels"]]
        else:
            gold = [{"cats": dict(zip(task["labels"], row, strict=True))} for row in indicators(task, rows)]
        return [Example.from_dict(*pair) for pair in zip(documents(rows), gold, strict=True)]

    train, dev = examples(task["train"]), examples(task["dev"])
    optimizer, best, reserve = nlp.initialize(lambda: train), (-1.0, b""), 0.0
    for _ in range(20):
        random.shuffle(train)
        for batch in spacy.util.minibatch(train, 16):
            nlp.update(batch, sgd=optimizer, drop=0.1)
            if seconds_left(task) < reserve:
                break
        began = time.monotonic()
        best = max(best, (nlp.evaluate(dev)[metric] or 0.0, nlp.to_bytes()))
        reserve = (time.monotonic() - began) * (1 + len(task["test"]["texts"]) / len(dev))
        if seconds_left(task) < reserve:
            break
    nlp.from_bytes(best[1])

    def answer(doc: Doc) -> list[Any]:
        if kind == "tagging":
            return [f"{word.ent_iob_}-{word.ent_type_}" if word.ent_type_ else "O" for word in doc]
        return [doc.cats[label] for label in task["labels"]]

    return {split: list(map(answer, nlp.pipe(documents(task[split])))) for split in ("dev", "test")}


def setfit(task: Rows) -> Rows:
    """Trains SetFit with its default settings, for as many steps as the time allows."""
    import datasets
    import transformers
    from setfit import SetFitModel, Trainer, TrainingArguments

    several = task["kind"] == "multilabel"
    model = SetFitModel.from_pretrained(
        task["encoder"], multi_target_strategy="one-vs-rest" if several else None
    )
    train = task["train"] if several else joined(task["train"], task["dev"])  # Thresholds need dev.
    labels = indicators(task, train) if several else list(map(task["labels"].index, train["labels"]))
    rows = list(zip(train["texts"], labels, strict=True))
    random.Random(0).shuffle(rows)
    model.encode([text for text, _ in rows[:8]])
    began = time.monotonic()
    model.encode([text for text, _ in rows[:128]])
    text_seconds = 0.8 * (time.monotonic() - began) / 128  # More texts sort better, and need less padding.
    answered = ("dev", "test") if several else ("test",)
    reserve = text_seconds * sum(len(task[split]["texts"]) for split in answered)
    rows = rows[: max(int((seconds_left(task) - reserve) / 2 / text_seconds), 200)]
    reserve += text_seconds * len(rows)
    steps = max(int((seconds_left(task) - reserve) / (5 * 32 * text_seconds)), 1)

    class StopInTime(transformers.TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop |= seconds_left(task) < reserve

    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(folder, max_steps=steps, save_strategy="no", report_to="none")
        data = datasets.Dataset.from_list([{"text": text, "label": label} for text, label in rows])
        Trainer(model, arguments, data, callbacks=[StopInTime()]).train()
    return {split: model.predict_proba(task[split]["texts"]).tolist() for split in answered}


PEERS = {"scikit-learn": scikit_learn, "spaCy": blank_spacy, "SetFit": setfit}


def can_learn(peer: str, kind: str, pair: bool) -> bool:
    """Returns whether the peer has a model for such a task."""
    if peer == "SetFit":
        return kind in ("classification", "multilabel") and not pair
    return kind != {"scikit-learn": "tagging", "spaCy": "regression"}[peer]


if __name__ == "__main__":
    peer, given, wanted = sys.argv[1:]
    Path(wanted).write_text(json.dumps(PEERS[peer](json.loads(Path(given).read_text()))))
