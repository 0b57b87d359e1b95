"""Checksums of examples, which recognise the same data wherever its files are."""

from collections.abc import Iterator

from mtl_jax.data.examples import Examples
from mtl_jax.system.cache import digest

_CHUNK = 10_000


def fingerprint(examples: Examples) -> str:
    """Returns a checksum of all columns. Run folders keep it, so it must not change between releases."""

    def chunks() -> Iterator[str]:
        for column in (examples.texts, examples.seconds or (), examples.labels or (), examples.heads or ()):
            yield "column"
            for start in range(0, len(column), _CHUNK):
                yield "\x1f".join(map(_as_text, column[start : start + _CHUNK]))

    return digest(chunks())


def _as_text(value: object) -> str:
    return "\x1d".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
