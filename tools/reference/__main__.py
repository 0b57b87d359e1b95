"""Writes the pages of `docs/reference/`."""

from pathlib import Path

from tools.reference.api import api_page
from tools.reference.commands import commands_page
from tools.reference.formats import formats_page
from tools.reference.keys import config_page

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
PAGES = {
    "commands.md": commands_page,
    "config.md": config_page,
    "formats.md": formats_page,
    "python.md": api_page,
}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (FOLDER / name).write_text(page())
