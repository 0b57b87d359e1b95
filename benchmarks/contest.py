"""Timing contenders in turns, so that all meet the same noise. Each has a process of its own."""

import contextlib
import dataclasses
import importlib
import multiprocessing
import platform
import re
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any, Protocol

from mtl_jax.system.runtime import cores


class Contender(Protocol):
    def check(self) -> dict[str, float]:
        """Values from the common weights and inputs, without dropout."""

    def round(self) -> float:
        """Does one round of work and says how much, in real tokens."""


@dataclasses.dataclass
class Result:
    check: dict[str, float]
    rates: list[float] = dataclasses.field(default_factory=list)  # Work a second, by round.
    peak_bytes: int = 0

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    def times_faster_than(self, other: "Result") -> str:
        """The median and range of the ratios of rounds that ran side by side."""
        ratios = [own / theirs for own, theirs in zip(self.rates, other.rates, strict=True)]
        return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def contest(entries: dict[str, tuple[str, tuple]], rounds: int, tolerance: float = 2e-3) -> dict[str, Result]:
    """Each entry is `module:class` and its arguments. All must agree with the first on what they check."""
    context = multiprocessing.get_context("spawn")
    results, pipes = {}, {}
    with contextlib.ExitStack() as stack:
        for name, entry in entries.items():
            pipes[name], theirs = context.Pipe()
            process = context.Process(target=_serve, args=(*entry, theirs))
            process.start()
            theirs.close()
            stack.callback(process.kill)
            results[name] = Result(pipes[name].recv())
            expected = next(iter(results.values())).check
            for key in expected.keys() & results[name].check.keys():
                if abs(results[name].check[key] - expected[key]) > tolerance * abs(expected[key]):
                    raise SystemExit(
                        f"{name} gives {results[name].check[key]} for {key}, not {expected[key]}."
                    )
        for _ in range(rounds):
            for name, pipe in pipes.items():
                time.sleep(0.2)  # Lets the threads of the one before stop spinning.
                pipe.send(None)
                rate, results[name].peak_bytes = pipe.recv()
                results[name].rates.append(rate)
    for name, result in results.items():
        print(f"  {name}: {result.rate:,.1f} a second, {result.check}", file=sys.stderr, flush=True)
    return results


def _serve(target: str, arguments: tuple, pipe: Any) -> None:
    module, name = target.split(":")
    contender: Contender = getattr(importlib.import_module(module), name)(*arguments)
    check = contender.check()
    for _ in range(2):  # The first compiles, and the second lets the heap settle.
        contender.round()
    pipe.send(check)
    while True:
        pipe.recv()
        start = time.perf_counter()
        work = contender.round()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        pipe.send((work / (time.perf_counter() - start), peak))


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{named[1] if named else platform.processor()}, {cores()} {'core' if cores() == 1 else 'cores'}"
