"""Fetches one file whose checksum is known."""

import dataclasses
import logging
import sys
from pathlib import Path
from urllib.parse import urlsplit

from mtl_jax.system.places import downloads_allowed

logger = logging.getLogger(__name__)

TIMEOUTS = (10.0, 30.0)  # Seconds to connect, and without a byte.
RETRIES = 2


@dataclasses.dataclass(frozen=True)
class Remote:
    """The addresses of a file, and its checksum."""

    urls: tuple[str, ...]  # All serve the same bytes.
    sha256: str


class DownloadError(Exception):
    """A download failed. The message is a clause that says why."""


def download(remote: Remote, target: Path) -> None:
    """Writes the file to `target` from the first address that serves the right bytes."""
    if not downloads_allowed():
        raise DownloadError("MTL_JAX_OFFLINE is set")
    import pooch
    import requests

    pooch.get_logger().setLevel(logging.WARNING)  # It would name the draft, which means nothing to a user.
    downloader = pooch.HTTPDownloader(sys.stderr.isatty(), chunk_size=1 << 16, timeout=TIMEOUTS)
    problems = []
    for url in remote.urls:
        logger.info("Downloading %s.", url)
        files = pooch.Pooch(target.parent, "", {target.name: remote.sha256}, {target.name: url}, RETRIES)
        try:
            files.fetch(target.name, downloader=downloader)
        except requests.RequestException as error:
            problems.append(f"{urlsplit(url).netloc} failed ({error})")
        except ValueError:
            problems.append(f"{urlsplit(url).netloc} sent the wrong bytes")
        else:
            return
    raise DownloadError("; ".join(problems))
