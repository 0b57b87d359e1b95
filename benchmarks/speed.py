"""Prints the speed table: `python -m benchmarks.speed [ROW ...]`, on an otherwise idle machine.

Needs requirements-peers.txt, the public data and MiniLM. The results page has the method.
"""

import argparse
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.contest import Result, contest, processor
from benchmarks.defaults.sets import SETS
from mtl_jax.config import Config, TaskConfig, load_config, override
from mtl_jax.system.private_apis import has_nvidia_gpu
from mtl_jax.system.runtime import has_bfloat16

Row = tuple[str, str, str]  # Work, what was measured, and its ratio.
LAYER_SHAPES = [(16, 128, 300, 100), (32, 32, 300, 300), (64, 64, 300, 100), (32, 32, 1500, 300)]
# The peers have neither a perturbation nor word shapes.
PLAIN = {
    "data.max_length": 256,
    "data.long_texts": "cut",
    "train.perturbation": 0,
    "model.word_shapes": False,
}
ON_MINILM = PLAIN | {
    "data.max_length": 254,  # 256 with [CLS] and [SEP].
    "model.dropout": 0.1,
    "train.learning_rate": 1e-4,
    "train.layer_decay": 1,  # The peer has one rate.
}
TRAINED_300 = PLAIN | {"model.vectors": "none", "model.embedding_size": 300, "model.hidden_size": 100}
RELEASE = "a1ca473"  # Version 0.1.
OURS, PEERS = "benchmarks.ours:", "benchmarks.peers:"
# Where our default trains in bfloat16, the peers run in both types, and the faster one counts.
DTYPES = ("float32", "bfloat16") if has_bfloat16() or has_nvidia_gpu() else ("float32",)


def amazon(**changes: Any) -> Config:
    return load_config("amazon", TRAINED_300 | changes)


def in_each_dtype(name: str, peer: str, *arguments: Any) -> dict[str, tuple[str, tuple]]:
    """Returns the entries of a peer that trains, one for each of `DTYPES`."""
    return {f"{name} in {dtype}": (PEERS + peer, (*arguments, dtype)) for dtype in DTYPES}


def without_slower_dtypes(results: dict[str, Result]) -> dict[str, Result]:
    """Returns the results with only the fastest of each peer's entries from `in_each_dtype`."""
    fastest = {
        name.partition(" in ")[0]: name for name in sorted(results, key=lambda name: results[name].rate)
    }
    return {name: result for name, result in results.items() if name in fastest.values()}


def against(work: str, results: dict[str, Result], unit: str = "tokens/s") -> Iterator[Row]:
    ours, results = results["ours"], without_slower_dtypes(results)
    for name, peer in results.items():
        if name != "ours":
            measured = f"{ours.rate:,.0f} against {peer.rate:,.0f} {unit}"
            yield f"{work}: {name}", measured, ours.times_faster_than(peer)
    for name, peer in results.items():
        if name.startswith(("PyTorch tuned", "Transformers")):
            measured = f"{ours.peak_bytes / 1e9:.2f} against {peer.peak_bytes / 1e9:.2f} GB"
            yield f"{work}: peak memory", measured, f"{ours.peak_bytes / peer.peak_bytes:.2f}x the memory"


def layer(scratch: Path, rounds: int) -> Iterator[Row]:
    forms = {"ours": OURS, "flax": OURS, "packed": PEERS, "tuned": PEERS}
    shapes = []
    for shape in LAYER_SHAPES:
        shapes.append(
            contest({form: (home + "Layer", (shape, form)) for form, home in forms.items()}, rounds)
        )
        times = ", ".join(f"{form} {1e3 / result.rate:.1f}" for form, result in shapes[-1].items())
        yield (
            f"Layer {shape}",
            f"{times} ms",
            shapes[-1]["ours"].times_faster_than(shapes[-1]["flax"]) + " Flax",
        )
    for form, name in (("flax", "Flax `RNN`"), ("packed", "PyTorch packed"), ("tuned", "PyTorch tuned")):
        ratio = statistics.geometric_mean(results["ours"].rate / results[form].rate for results in shapes)
        yield f"Layer: {name}", "geometric mean", f"{ratio:.2f}x"


def shared_private(scratch: Path, rounds: int) -> Iterator[Row]:
    config, handover = amazon(method="shared-private"), scratch / "shared-private"
    entries: dict[str, tuple[str, tuple]] = {
        "ours": (OURS + "Training", (config, handover)),
        **in_each_dtype("PyTorch tuned", "Towers", handover, "tuned"),
        "PyTorch packed": (PEERS + "Towers", (handover, "packed")),
        "Flax `RNN`": (OURS + "Training", (config, handover, "flax")),
        "matmul": (OURS + "Matmul", (DTYPES[-1],)),
    }
    results = contest(entries, rounds)
    operations = max(results.pop("matmul").rates)
    yield from against("`shared-private`", results)
    # Five BiLSTMs of 100 units; a weight costs 2 operations forward and 4 backward.
    ceiling = operations / (6 * sum(800 * (width + 100) for width in (300, 500, 700, 300, 800)))
    measured = f"{ceiling:,.0f} tokens/s at {operations / 1e9:.0f} GFLOP/s"
    yield "`shared-private`: matmul ceiling", measured, f"{results['ours'].rate / ceiling:.2f}x"


def _towers(work: str, config: Config, scratch: Path, rounds: int) -> Iterator[Row]:
    handover = scratch / work
    entries = {
        "ours": (OURS + "Training", (config, handover)),
        **in_each_dtype("PyTorch tuned", "Towers", handover, "tuned"),
    }
    yield from against(work, contest(dict(entries), rounds))


def every_task(scratch: Path, rounds: int) -> Iterator[Row]:
    config = amazon(method="shared-private", **{"train.schedule": "all", "train.batch_size": 16})
    return _towers("Every task in each step", config, scratch, rounds)


def abc(scratch: Path, rounds: int) -> Iterator[Row]:
    config = amazon(method="ABC", **{"auxiliary.weight": 1, "auxiliary.ratio": 1})
    return _towers("ABC", config, scratch, rounds)


def pairs(scratch: Path, rounds: int) -> Iterator[Row]:
    changes = {f"tasks.{name}.dataset": f"glue/{name}" for name in ("mrpc", "stsb")}
    config = load_config(None, TRAINED_300 | changes | {"method": "shared-private", "model.hidden_size": 300})
    return _towers("Pairs", config, scratch, rounds)


def _htan_row(work: str, hard: Result, htan: Result) -> Row:
    measured = f"{htan.rate:,.0f} against {hard.rate:,.0f} tokens/s"
    return f"`htan-spd` on {work}: `hard`", measured, hard.times_faster_than(htan) + " the time"


def minilm(scratch: Path, rounds: int) -> Iterator[Row]:
    hard, handover = load_config("amazon_minilm", ON_MINILM | {"method": "hard"}), scratch / "minilm"
    entries: dict[str, tuple[str, tuple]] = {
        "ours": (OURS + "Training", (hard, handover)),
        **in_each_dtype("Transformers", "Transformer", handover),
        "htan": (OURS + "Training", (load_config("amazon_minilm", ON_MINILM | {"method": "htan-spd"}),)),
    }
    results = contest(entries, rounds)
    yield _htan_row("MiniLM", results["ours"], results.pop("htan"))
    yield from against("`hard` on MiniLM, training", results)
    entries = {
        "ours": (OURS + "Prediction", (hard, handover)),
        "Transformers": (PEERS + "Prediction", (handover,)),
    }
    yield from against("`hard` on MiniLM, prediction", contest(entries, rounds), "texts/s")


def htan(scratch: Path, rounds: int) -> Iterator[Row]:
    results = contest(
        {name: (OURS + "Training", (amazon(method=name),)) for name in ("hard", "htan-spd")}, 3 * rounds
    )
    yield _htan_row("LSTM blocks", *results.values())


def bfloat16(scratch: Path, rounds: int) -> Iterator[Row]:
    configs = {
        "`shared-private`": amazon(method="shared-private"),
        "`hard` on MiniLM": load_config("amazon_minilm", ON_MINILM),
    }
    for work, config in configs.items():
        narrow, wide = (override(config, {"model.dtype": dtype}) for dtype in ("bfloat16", "float32"))
        entries = {"ours": (OURS + "Training", (narrow,)), "float32": (OURS + "Training", (wide,))}
        yield from against(f"{work} in bfloat16", contest(entries, rounds))


def many_tasks(scratch: Path, rounds: int) -> Iterator[Row]:
    # The sixty are copies of the six, and would otherwise share their steps.
    six = override(amazon(method="shared-private"), {"train.joint_rows": False})
    tasks: dict[str, TaskConfig] = {f"{name}{n}": task for n in range(10) for name, task in six.tasks.items()}
    configs = {"6": six, "60": six.model_copy(update={"tasks": tasks})}
    few, many = contest(
        {name: (OURS + "Shapes", (config,)) for name, config in configs.items()}, rounds
    ).values()
    counts = " and ".join(f"{count:.0f}" for result in (few, many) for count in result.check.values())
    yield "From 6 tasks to 60", f"{counts} compilations", few.times_faster_than(many) + " the time"


def all_tasks(scratch: Path, rounds: int) -> Iterator[Row]:
    config = load_config("amazon", {"method": "hard"})
    for work, sizes in (("reviews", (300,)), ("texts of 12 words", (2400, 12))):
        entries = {f"{tasks}": ("benchmarks.serving:Answers", (config, tasks, *sizes)) for tasks in (1, 6)}
        one, six = contest(dict(entries), 3 * rounds).values()
        measured = f"{six.rate:,.0f} against {one.rate:,.0f} texts/s"
        yield f"Six tasks predicted on {work}: one task", measured, one.times_faster_than(six) + " the time"


def jobs(scratch: Path, rounds: int) -> Iterator[Row]:
    """Timed once, since it takes minutes. Each side begins with no compiled step in its cache."""
    study = "compare amazon_small --methods hard --seeds 2 --set train.epochs=3 --no-baselines --no-gradients"
    seconds = []
    for count in ("1", "2"):
        command = [sys.executable, "-m", "mtl_jax", *study.split(), "--jobs", count, "--workdir"]
        began = time.perf_counter()
        subprocess.run(
            [*command, scratch / f"study{count}"],
            env=_with_cache(scratch / f"compiled{count}"),
            capture_output=True,
            check=True,
        )
        seconds.append(time.perf_counter() - began)
    measured = f"{seconds[1]:.0f} against {seconds[0]:.0f} s"
    yield (
        "A study of four runs with `--jobs 2`: one after another",
        measured,
        f"{seconds[0] / seconds[1]:.2f}x",
    )


def _timed(words: list[Any], scratch: Path, **options: Any) -> float:
    """Returns the seconds that a Python command takes, with no compiled step in its cache."""
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, *words], env=_with_cache(Path(cache)), capture_output=True, check=True, **options
        )
        return time.perf_counter() - began


def default_run(scratch: Path, rounds: int) -> Iterator[Row]:
    """Each version trains its own default model for ten epochs. It needs the repository's history."""
    release = scratch / "release"
    release.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, "mtl_jax", "configs", "launch"])
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    settings = ["--set", "train.epochs=10", "--set", "train.patience=none"]
    words = ["-m", "mtl_jax", "train", *SETS["uci"].arguments, *settings, "--workdir"]
    ours, before = (
        _timed([*words, scratch / f"uci_{name}"], scratch, cwd=source)
        for name, source in (("ours", Path.cwd()), ("release", release))
    )
    yield (
        "The default run on the UCI files: version 0.1",
        f"{ours:.0f} against {before:.0f} s",
        f"{before / ours:.2f}x",
    )


def whole_command(scratch: Path, rounds: int, epochs: int = 3) -> Iterator[Row]:
    """PyTorch gets its rows tokenised and its weights made, and is timed from its start."""
    changes = TRAINED_300 | {"method": "shared-private", "train.epochs": epochs}
    settings = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    handover, script = (
        scratch / "whole",
        "from benchmarks import {0}; import sys; {0}.whole_run(*sys.argv[1:])",
    )
    _timed(["-c", script.format("ours"), handover, *settings], scratch)
    ours = _timed(
        ["-m", "mtl_jax", "train", "amazon", *settings, "--workdir", scratch / "whole_run"], scratch
    )
    (peer,) = without_slower_dtypes(contest(in_each_dtype("PyTorch tuned", "Towers", handover, "tuned"), 1))
    theirs = _timed(["-c", script.format("peers"), handover, peer.split()[-1]], scratch)
    training = json.loads((scratch / "whole_run" / "results.json").read_text())["train"]
    measured = (
        f"{ours:.0f} against {theirs:.0f} s; our steps at {training['tokens_per_second']:,.0f} tokens/s"
    )
    yield (
        f"`shared-private`, epochs={epochs}, whole command: {peer}",
        measured,
        f"{theirs / ours:.2f}x",
    )


def one_epoch(scratch: Path, rounds: int) -> Iterator[Row]:
    return whole_command(scratch, rounds, epochs=1)


def _with_cache(folder: Path) -> dict[str, str]:
    cache = {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1"}
    return os.environ | cache


def start(scratch: Path, rounds: int) -> Iterator[Row]:
    """Cold means an empty cache of compiled steps; the data and MiniLM have been fetched."""
    program = [sys.executable, "-m", "mtl_jax"]
    environment = _with_cache(scratch / "compiled")

    def seconds_until(sign: str, *words: str) -> float:
        began = time.perf_counter()
        output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen([*program, *words], env=environment, **output) as process:
            next(line for line in process.stdout or () if sign in line)
            seconds = time.perf_counter() - began
            process.terminate()  # Training then saves, which leaves a run to predict with.
            process.communicate()
        return seconds

    def spread(times: list[float]) -> str:
        return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"

    train = ["train", "amazon", "--set", "train.log_every=1", "--workdir"]
    cold, *warm = (seconds_until("step 1/", *train, str(scratch / f"run{n}")) for n in range(4))
    yield "Start to first step, `amazon`, cold", f"{cold:.1f} s", ""
    yield "Start to first step, `amazon`, cached", spread(warm), ""
    predict = ["predict", str(scratch / "run0"), "--task", "books", "--text", "A gripping read."]
    yield (
        "`predict` of one text, cached",
        spread([seconds_until('"label"', *predict) for _ in range(4)][1:]),
        "",
    )


_IN_ORDER = (
    default_run,
    whole_command,
    one_epoch,
    layer,
    shared_private,
    every_task,
    abc,
    pairs,
    minilm,
    htan,
    bfloat16,
    many_tasks,
    all_tasks,
    jobs,
    start,
)
ROWS: dict[str, Callable[[Path, int], Iterator[Row]]] = {row.__name__: row for row in _IN_ORDER}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of {', '.join(ROWS)}; by default all")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(unknown)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The contenders share a GPU.
    find_device = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.run(find_device, capture_output=True, text=True, check=True).stdout.strip()
    versions = ", ".join(
        f"{name} {importlib.metadata.version(name)}" for name in ("jax", "torch", "transformers")
    )
    print(f"{processor()}; computing on {device}; {versions}\n")
    print("| Work | Measured | Ratio (range) |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.rows or ROWS:
            for row in ROWS[name](Path(scratch), arguments.rounds):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
