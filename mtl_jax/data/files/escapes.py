"""The escapes that keep a text a text in CSV and xlsx files, each with its inverse."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-][0-9]*[.,]?[0-9]+(?:[eE][+-]?[0-9]+)?")
# What XML cannot hold, and what would pass for the escape that stands for it.
_UNFIT_FOR_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}[_\x00-\x1f\ufffe\uffff])")
# Only escapes that a writer needs. openpyxl has already turned a shared `_x005F_x0041_` into `_x0041_`.
XML_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff]|[Ff]{3}[EeFf])_")


def like_a_formula(text: str) -> bool:
    return bool(_FORMULA.match(text))


def escape_csv(text: str) -> str:
    """Returns the text, after an apostrophe if it begins like a formula or like an escaped formula."""
    bare = text.lstrip("'")
    return f"'{text}" if like_a_formula(bare) and not _NUMBER.fullmatch(bare) else text


def unescape_csv(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_csv(cell[1:]) == cell else cell


def escape_xlsx(text: str) -> str:
    return _UNFIT_FOR_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def unescape_xlsx(cell: str) -> str:
    return XML_ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell)
