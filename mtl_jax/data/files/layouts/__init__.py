"""The layouts that tools and data sets have given a name, by their names for `--format`.

A layout that is only paths is data here. Each other is a module, whose `recognises` asks for something that
no ordinary table has, and which makes a table whose label columns are declared and need no guessing.
"""

from mtl_jax.data.files.layouts import (
    argilla,
    brackets,
    brat,
    by_class,
    class_folders,
    doccano,
    fasttext,
    label_first,
    label_studio,
    orange,
    parallel,
    prodigy,
    spacy,
    squad,
    tagged_lines,
    wikiann,
    xsid,
)

__all__ = ["brackets", "orange", "spacy"]

# Spread over several files: recognises(path), files(path), table(path, encoding, notes).
FOLDERS = {"brat": brat, "parallel": parallel, "class-folders": class_folders}
# Lines of text: recognises(lines), table(file, notes). The first are for files that pass for CoNLL.
WORDS = {"xsid": xsid, "wikiann": wikiann, "tagged-lines": tagged_lines}
LINES = {"fasttext": fasttext, "tagged-lines": tagged_lines, "label-first": label_first}
# Objects: recognises(sample), rows(records, labels, notes), which adds its label columns to `labels`.
RECORDS = {
    "squad": squad,
    "label-studio": label_studio,
    "argilla": argilla,
    "prodigy": prodigy,
    "spacy": spacy,
    "doccano": doccano,
    "by-class": by_class,
}
IN_TABLES = ("label-studio", "argilla")  # These tools also export CSV or Parquet.
# A layout's name, and the path to its rows.
ROW_PATHS = (
    ("rasa", "rasa_nlu_data.common_examples[].{text: text, intent: intent, entities: entities || `[]`}"),
    ("rasa", "nlu[?intent && examples]"),
)
# A layout's name, the column that it needs, a path that has a value only in this layout, and its columns.
COLUMN_PATHS = [
    (
        "chat",
        turns,
        f"length({turns}[?{role} == '{user}']) == `1` || `null`",
        {
            "text": f"join('\n', {turns}[?{role} == '{user}'].not_null({content}[0].text, {content}))",
            "label": f"{turns}[?{role} == '{model}'].not_null({content}[0].text, {content}) | [-1]",
        },
    )
    for turns, role, content, user, model in (
        ("messages", "role", "content", "user", "assistant"),
        ("conversations", "from", "value", "human", "gpt"),
    )
]
