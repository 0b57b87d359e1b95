"""Fetches one file whose checksum is known. It gets its name only once it is whole and right."""

import dataclasses
import hashlib
import logging
import os
import time
from pathlib import Path
from urllib.parse import urlsplit

logger = logging.getLogger(__name__)

TIMEOUTS = (10.0, 30.0)  # Seconds to connect, and without a byte.
PAUSES = (0.0, 1.0, 3.0)  # Seconds before each round of attempts.
_MOST_RESUMES = 50


@dataclasses.dataclass(frozen=True)
class Remote:
    urls: tuple[str, ...]  # All serve the same bytes.
    sha256: str
    most_bytes: int  # Its size or a little more, to stop a server that never ends.


class DownloadError(Exception):
    """Why a file could not be had, as a clause."""


def download(remote: Remote, target: Path) -> None:
    """Writes `target`, a draft named FILE.new, going on from any FILE.part. The caller holds a lock."""
    if os.environ.get("MTL_JAX_OFFLINE", "0") not in ("", "0"):
        raise DownloadError("MTL_JAX_OFFLINE is set")
    part = target.with_suffix(".part")
    problems: dict[str, str] = {}
    for pause in PAUSES:
        time.sleep(pause)
        for url in remote.urls:
            host = urlsplit(url).netloc
            if problems:
                logger.info("Trying %s again, from %s.", target.stem, host)
            else:
                logger.info("Downloading %s from %s.", target.stem, host)
            try:
                _fetch_whole(url, remote, part)
            except DownloadError as error:
                problems[host] = f"{host} {error}"
            else:
                part.replace(target)
                return
    raise DownloadError("; ".join(problems.values()))


def _fetch_whole(url: str, remote: Remote, part: Path) -> None:
    """Resumes for as long as each broken transfer gets further, then checks the result."""
    for resumes in range(_MOST_RESUMES + 1):
        before = _size(part)
        try:
            _transfer(url, remote.most_bytes, part)
            break
        except DownloadError:
            if _size(part) <= before or resumes == _MOST_RESUMES:
                raise
    with part.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != remote.sha256:
        part.unlink()
        raise DownloadError(f"sent the wrong bytes (SHA-256 {found[:12]}..., not {remote.sha256[:12]}...)")


def _transfer(url: str, most_bytes: int, part: Path) -> None:
    import requests
    from tqdm import tqdm

    size = _size(part)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={size}-"} if size else {})
    try:
        response = requests.get(url, headers=headers, stream=True, timeout=TIMEOUTS)
    except requests.Timeout:
        raise DownloadError("did not answer in time") from None
    except requests.exceptions.SSLError:
        raise DownloadError("could not be verified (is REQUESTS_CA_BUNDLE needed for a proxy?)") from None
    except requests.RequestException:
        raise DownloadError("could not be reached") from None
    with response:
        if size and response.status_code == 416:  # Nothing is left to send.
            return
        if response.status_code not in (200, 206):
            raise DownloadError(f"answered with HTTP status {response.status_code}")
        size = size if response.status_code == 206 else 0
        length = response.headers.get("Content-Length", "")
        total = size + int(length) if length.isdecimal() else None
        bar = tqdm(desc=part.stem, initial=size, total=total, unit="B", unit_scale=True, disable=None)
        with bar, part.open("ab" if size else "wb") as file:
            try:
                for chunk in response.iter_content(1 << 16):
                    size += file.write(chunk)
                    bar.update(len(chunk))
                    if size > most_bytes:
                        file.truncate(0)
                        raise DownloadError("sent more bytes than the file has")
            except requests.RequestException:
                raise DownloadError(f"stalled or broke off after {size:,} bytes") from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
