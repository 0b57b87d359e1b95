"""The layouts that tools and data sets have given a name, by their names for `--format`.

Each is one module. Its `recognises` asks for something that no ordinary table has, and the rest of it makes
a table whose label columns are declared, so that nothing about them is guessed.
"""

from mtl_jax.data.files.layouts import (
    class_folders,
    doccano,
    fasttext,
    label_first,
    label_studio,
    parallel,
    prodigy,
    wikiann,
    xsid,
)

# Spread over several files: recognises(path), files(path), table(path, encoding, notes).
FOLDERS = {"parallel": parallel, "class-folders": class_folders}
# Lines of text: recognises(lines), table(file, notes). The first are the ones with a word on each line.
WORDS = {"xsid": xsid, "wikiann": wikiann}
LINES = {"fasttext": fasttext, "label-first": label_first}
# JSON objects: recognises(record), rows(records, labels, notes), which adds its label columns to `labels`.
RECORDS = {"label-studio": label_studio, "prodigy": prodigy, "doccano": doccano}
