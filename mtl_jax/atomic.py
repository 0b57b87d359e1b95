"""Writing a file so that readers see all of it or none."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PARTIAL = ".partial"  # Ends the name of a file that is still being written.


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path to write to. It becomes `target` if the block ends well, and is removed otherwise."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # Or a power cut could leave the new name on an empty file.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
