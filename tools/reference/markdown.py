"""The few pieces of Markdown that the reference's pages are made of."""

from collections.abc import Iterable, Sequence


def page(title: str, blocks: Iterable[str]) -> str:
    """Returns a page of blocks, under a comment that says how it is made."""
    head = ["<!-- Written from the code by `python -m tools.reference`. -->", f"# {title}"]
    return "\n\n".join(block.strip("\n") for block in (*head, *blocks) if block.strip()) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a table whose cells may hold line breaks, and bars outside of code."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def code(words: Iterable[object]) -> str:
    """Returns the words as code, with commas between them."""
    return ", ".join(f"`{word}`" for word in words)
