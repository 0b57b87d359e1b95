"""What an accelerator type such as `v5litepod-16` implies."""

import dataclasses
import re

from mtl_jax.errors import UserError

_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
_CHIP_COUNTS = (1, 4, 8, 16, 32, 64, 128, 256)


@dataclasses.dataclass(frozen=True)
class Accelerator:
    """A TPU type, with its default runtime version and its size."""

    name: str
    runtime: str
    chips: int
    hosts: int


def parse_accelerator(text: str) -> Accelerator:
    """Returns the TPU type that `--accelerator` names, or refuses one that does not exist."""
    match = re.fullmatch(r"(\w+)-([1-9][0-9]{0,5})", text)
    family = match[1].replace("v5e", "v5litepod") if match else None
    if not match or family not in _RUNTIMES:
        raise UserError(
            f"--accelerator {text!r} is not a TPU v4, v5e, v5p or v6e. "
            "Give a type such as v4-8, v5litepod-8, v5p-8 or v6e-8."
        )
    size = int(match[2])
    if family in ("v4", "v5p"):  # The number counts cores: two to a chip, four chips to a host.
        if size % 8:
            raise UserError(f"There is no {text}. The size of a {family} is a multiple of 8.")
        chips, hosts = size // 2, size // 8
    else:  # The number counts chips: up to eight on one host, else four to a host.
        if size not in _CHIP_COUNTS:
            raise UserError(f"There is no {text}. Choose a size from {', '.join(map(str, _CHIP_COUNTS))}.")
        chips, hosts = size, 1 if size <= 8 else size // 4
    return Accelerator(f"{family}-{size}", _RUNTIMES[family], chips, hosts)
