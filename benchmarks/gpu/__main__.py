"""Checks each kernel against the CPU, trains, resumes, and times our steps beside PyTorch's.

It needs no network, data set or hub. Without a GPU it runs at toy sizes, and says what it skipped.
"""

import argparse
import importlib
import importlib.metadata
import importlib.util
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
_TIMING = ("pydantic", "grain", "torch")
# Each part's function, and the libraries that it needs beyond JAX's. The most telling come first.
PARTS = {
    "kernels": ("kernels:check", ()),
    "training": ("training:check", ("pydantic", "grain", "tensorboard")),
    "shared-private": ("timings:shared_private", _TIMING),
    "bert-bfloat16": ("timings:bert_bfloat16", (*_TIMING, "transformers")),
    "abc": ("timings:abc", _TIMING),
    "bert-float32": ("timings:bert_float32", (*_TIMING, "transformers")),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--minutes", type=float, default=7.5, help="what is not done by then is skipped")
    parser.add_argument("--inside", nargs=2, metavar=("SCRATCH", "PLATFORM"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such parts: {', '.join(unknown)}")
    if arguments.inside:
        return _inside(arguments.parts[0], Path(arguments.inside[0]), arguments.inside[1] == "gpu")

    deadline = time.monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"MTL_JAX_CACHE": scratch, "MTL_JAX_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share the GPU.
        platform = _announce()
        verdicts = {name: _run(name, scratch, platform, deadline) for name in arguments.parts or PARTS}
    print()
    for name, verdict in verdicts.items():
        print(f"{name}: {verdict}")
    if platform != "gpu":
        print("Skipped for want of an NVIDIA GPU: cuDNN, the GPU's own results, and timings at real sizes.")
    return int("FAILED" in verdicts.values())


def _announce() -> str:
    ask = "import jax; d = jax.devices(); print(d[0].platform, len(d), '×', d[0].device_kind)"
    answer = subprocess.check_output([sys.executable, "-c", ask], cwd=ROOT, text=True)
    platform, devices = answer.strip().split(" ", 1)
    present = filter(importlib.util.find_spec, ("jax", "flax", "torch", "transformers"))
    print(f"On {devices}, with {', '.join(f'{n} {importlib.metadata.version(n)}' for n in present)}.")
    return platform


def _run(name: str, scratch: str, platform: str, deadline: float) -> str:
    """In a process of its own, so that a crash in CUDA costs only this part."""
    if missing := [library for library in PARTS[name][1] if importlib.util.find_spec(library) is None]:
        return f"skipped, for want of {' and '.join(missing)}"
    late = f"skipped, for want of time. Run: python -m benchmarks.gpu {name}"
    if (began := time.monotonic()) >= deadline:
        return late
    print(f"\n## {name}", flush=True)
    command = [sys.executable, "-m", "benchmarks.gpu", name, "--inside", scratch, platform]
    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True)
    try:
        status = process.wait(deadline - began)
        return "FAILED" if status else f"done in {time.monotonic() - began:.0f} s"
    except subprocess.TimeoutExpired:
        return late
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _inside(name: str, scratch: Path, on_gpu: bool) -> int:
    """A part yields its lines, each with True, False, or None where there is nothing to pass or fail."""
    module, function = PARTS[name][0].split(":")
    failed = False
    for passed, line in getattr(importlib.import_module(f"benchmarks.gpu.{module}"), function)(
        scratch, on_gpu
    ):
        print({True: "ok      ", False: "FAILED  ", None: ""}[passed] + line, flush=True)
        failed |= passed is False
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
