"""Trains on a DataFrame in which each column of labels is a task, and some labels are missing."""

import pandas as pd

import mtl_jax

rows = [
    (f"{start} {thing} {verdict} {when}", topic, mood)
    for start in ("the", "my", "our new", "this")
    for thing, topic in (("novel", "books"), ("poem", "books"), ("kettle", "kitchen"), ("pan", "kitchen"))
    for verdict, mood in (("was great", "happy"), ("was lovely", "happy"), ("was awful", "sad"))
    for when in ("today", "at first", "again", "in the end", "as always")
]
table = pd.DataFrame(rows, columns=["text", "topic", "mood"])
table.loc[::5, "mood"] = None

estimator = mtl_jax.MultiTaskEstimator(overrides={"model.vectors": "none", "data.buckets": 1})
estimator.fit(table["text"], table[["topic", "mood"]])
answers = estimator.predict(["my pan was lovely", "the novel was awful"])  # A DataFrame, as y was.
print(answers)
estimator.save("runs/table")  # A usual run, for every command.
