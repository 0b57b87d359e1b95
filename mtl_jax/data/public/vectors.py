"""The GloVe vectors, by name."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from mtl_jax.data.public.download import Remote
from mtl_jax.data.public.locate import PublicFile, Recipe, lines_of, locate, zip_member


def _archive(name: str, sha256: str) -> PublicFile:
    hosts = ("https://downloads.cs.stanford.edu/nlp/data", "https://nlp.stanford.edu/data")
    urls = tuple(f"{host}/{name}.zip" for host in hosts)
    return PublicFile(f"glove/{name}.zip", Remote(urls, sha256))


def _write_first_words(inputs: Sequence[Path], target: Path) -> None:
    target.write_bytes(b"".join(itertools.islice(lines_of(inputs[0]), 100_000)))


_6B = _archive("glove.6B", "617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb")
VECTORS = {
    name: zip_member(f"glove/{name}.txt", _6B, f"{name}.txt")
    for name in (f"glove.6B.{width}d" for width in (50, 100, 200, 300))
}
VECTORS["glove.6B.50d.top100k"] = PublicFile(
    "glove/glove.6B.50d.top100k.txt", Recipe((VECTORS["glove.6B.50d"],), _write_first_words)
)
# These two archives hold one file each, and are read without being unpacked.
for _name, _sha256 in (
    ("glove.42B.300d", "03d5d7fa28e58762ace4b85fb71fe86a345ef0b5ff39f5390c14869da0fc1970"),
    ("glove.840B.300d", "c06db255e65095393609f19a4cfca20bf3a71e20cc53e892aafa490347e3849f"),
):
    _zip = _archive(_name, _sha256)
    VECTORS[_name] = PublicFile(_zip.path, _zip.origin, other_names=(f"{_name}.txt",))


def find_vectors(name: str) -> Path | None:
    """Returns the plain, gzipped or zipped file of the named vectors, or None for an unknown name."""
    return locate(VECTORS[name]) if name in VECTORS else None
