"""`mtl-jax audit`: lists the rows whose labels are most likely wrong.

The table has every labelled row of the train, dev and test files, the most doubtful first.

- `task`, `file`, `line`: where the row is. In a workbook or a JSON array, `line` counts rows.
- `text`, `label`: the row. A tagger's label is its list of spans.
- `suggested`: what a model that has not seen the row would answer.
- `score`: the probability that the label is wrong, if one label in twenty is wrong at random.
- `conflict`: another label that the same text has, and where.
"""

import argparse
import collections

from mtl_jax.cli.options import add_config_arguments, config_from
from mtl_jax.errors import UserError

_COLUMNS = ["task", "line", "text", "second_text", "label", "suggested", "score", "file", "conflict"]
_CONFUSIONS_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser)
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="a .csv, .tsv, .xlsx, .parquet or .jsonl file")
    add("--overwrite", action="store_true", help="let --out replace a file")


def run(arguments: argparse.Namespace) -> None:
    from mtl_jax.cli import answer_files
    from mtl_jax.data.files.notes import printable
    from mtl_jax.data.sources import local_files
    from mtl_jax.labelling.auditing import audit

    config, out = (
        config_from(arguments),
        answer_files.checked_target(arguments.out, None, arguments.overwrite),
    )
    for path in local_files(config).values():
        if out.resolve().is_relative_to(path.resolve()):  # In a folder, it would be read as data next time.
            raise UserError(f"--out would change {path}, which is audited. Choose another place.")
    result = audit(config)
    pairs = any("second_text" in row for row in result.rows)
    columns = [name for name in _COLUMNS if pairs or name != "second_text"]
    answer_files.write_records(out, columns, iter(result.rows), arguments.overwrite)
    counts = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
    for row in result.rows:
        counts[row["task"]].update(rows=1, doubtful=row["score"] > 0.5, conflicts=bool(row["conflict"]))
    lines = [
        f"{task}: {count['doubtful']:,} of {count['rows']:,} labels are more likely wrong than right. "
        f"{count['conflicts']:,} rows have a text that has another label elsewhere."
        for task, count in counts.items()
    ]
    lines += [
        f"{task}: {first} and {second} can hardly be told apart. {share:.0%} of them are taken for the other."
        for task, first, second, share in result.confusions[:_CONFUSIONS_SHOWN]
    ]
    print(*map(printable, lines), f"All rows are in {out}, the most doubtful first.", sep="\n")
