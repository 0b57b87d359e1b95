"""Users' files: tables, nested files and CoNLL files, as people and programs write them.

Bytes become lines (`text`), lines become rows (`delimited`, `records`, `paths`, `workbook`, `conll`), and
rows become a table (`header`, `table`). `layouts` makes tables of what tools write, and `opening` chooses
among these. `columns` decides which columns are used, `accounting` stops if that leaves a doubt, and
`targets` says what their cells mean. `reader` ties these up.
"""

from mtl_jax.data.files.inputs import stream_inputs
from mtl_jax.data.files.labelled import read_examples, read_labelled, read_treebank, read_unlabelled

__all__ = ["read_examples", "read_labelled", "read_treebank", "read_unlabelled", "stream_inputs"]
