"""Tables as Markdown, CSV, LaTeX and plain text. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable

from mtl_jax.data.files.escapes import like_a_formula
from mtl_jax.report.page import Cell, Number, Table
from mtl_jax.system.text_table import text_table

_LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # After a row's \\ they would be options.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        text = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    header, *rows = _cells(table, escape)
    rule = ["--:" if numeric else "---" for numeric in table.numeric]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def as_latex(table: Table) -> str:
    """Returns a bare `tabular`, which needs no package."""
    cells = _cells(table, lambda text: text.translate(str.maketrans(_LATEX)), _latex_number)
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    columns = "".join("r" if numeric else "l" for numeric in table.numeric)
    body = [r"\hline", header, r"\hline", *rows, r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}"]) + "\n"


def as_csv(table: Table) -> str:
    """Returns CSV with unrounded numbers. Text that looks like a formula gets a leading apostrophe."""

    def cell(value: Cell) -> str | float | None:
        if isinstance(value, Number):
            return value.value
        return f"'{value}" if like_a_formula(str(value)) else str(value)

    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row) for row in (table.header, *table.rows))
    return content.getvalue()


def as_text(table: Table) -> str:
    return text_table(_cells(table, str), table.numeric)


FORMATS = {"md": as_markdown, "csv": as_csv, "tex": as_latex}


def _cells(table: Table, text: Callable[[str], str], number: Callable[[str], str] = str) -> list[list[str]]:
    """Returns the header and rows as strings, which `text` and `number` have escaped."""

    def cell(value: Cell) -> str:
        if isinstance(value, Number):
            return str(value) and number(str(value))
        return text(re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", str(value)))

    return [list(map(cell, row)) for row in (table.header, *table.rows)]


def _latex_number(text: str) -> str:
    return "$" + text.replace(",", "{,}") + "$"
