"""`train`: from a config to a finished run folder."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any

import jax

from mtl_jax import hosts, runtime
from mtl_jax.config import Config
from mtl_jax.devices import Devices
from mtl_jax.errors import RunError, UserError
from mtl_jax.models.blueprint import Member
from mtl_jax.models.parts import Params
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.folder import CHECKPOINTS, RESULTS, Folder
from mtl_jax.runs.logs import Line, LogWriter
from mtl_jax.runs.predictor import Predictor
from mtl_jax.runs.scoring import Outcome
from mtl_jax.runs.storage import Store
from mtl_jax.training.checks import check_config, with_defaults
from mtl_jax.training.corpus import Corpus
from mtl_jax.training.loop import Loop, Scores
from mtl_jax.training.profiling import Profiler
from mtl_jax.training.progress import Progress
from mtl_jax.training.results import finish
from mtl_jax.training.resuming import check_same_data, continued_config
from mtl_jax.training.setup import Setup
from mtl_jax.training.signals import stop_requests
from mtl_jax.training.step import Trainer


def train(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    *,
    devices: int | None = None,
    profile: bool = False,
) -> dict[str, Any]:
    """Trains, or resumes what `workdir` holds, and returns the contents of its `results.json`.

    `devices` limits the number of local devices used. `profile` records a few steps in `workdir/profile`.
    """
    runtime.configure()
    check_config(config)
    config, folder = with_defaults(config), Folder(workdir)
    if devices is not None and (devices < 1 or jax.process_count() > 1):
        raise UserError("--devices takes a positive number, and only for a single process.")
    placement = Devices.everywhere() if devices is None else Devices.local(devices)
    hosts.on_lead(lambda: folder.refuse_unless_free_for("run", "--workdir"))
    corpus = Corpus.load(config)
    with contextlib.ExitStack() as stack, _advice_on_memory():
        hosts.on_lead(lambda: stack.enter_context(folder.store.lock()))
        setup = _open(folder, config, corpus)
        progress, resumed_from = _train_members(folder, setup, placement, profile)
        return finish(folder, setup, placement, progress, resumed_from)


def _open(folder: Folder, config: Config, corpus: Corpus) -> Setup:
    """A folder with no checkpoint has nothing to lose, so it takes any config."""
    if not hosts.on_lead(lambda: folder.holds() is not None and _has_checkpoint(folder)):
        setup = Setup.fresh(config, corpus)
        hosts.on_lead(lambda: folder.store.delete(CHECKPOINTS))
        hosts.on_lead(lambda: folder.write(setup.blueprint, corpus.fingerprints))
        if not hosts.is_lead():  # Hosts must not differ in their data, or in what `auto` found.
            continued_config(folder, setup.blueprint.config)
            check_same_data(folder, corpus.fingerprints)
        return setup
    config = continued_config(folder, config)
    check_same_data(folder, corpus.fingerprints)
    blueprint = dataclasses.replace(folder.blueprint(), config=config)
    hosts.on_lead(lambda: folder.write_config(config))
    return Setup(corpus, blueprint)


def _has_checkpoint(folder: Folder) -> bool:
    return bool(Checkpoints(folder.checkpoint_store(folder.config(), 0)).steps())


def _train_members(
    folder: Folder, setup: Setup, devices: Devices, profile: bool
) -> tuple[list[Progress], int]:
    config = setup.blueprint.config
    writer, earlier = LogWriter(folder.store), list[Line]()
    profiler = Profiler(folder.store / "profile" if profile and hosts.is_lead() else None)
    done: list[Progress] = []
    resumed_from = 0

    def numbered(lines: list[Line]) -> list[Line]:
        """Independent members take turns, and their steps count on."""
        offset = sum(progress.step for progress in done)
        return [line | {"step": offset + line["step"]} for line in lines]

    def write_logs(lines: list[Line], force: bool) -> None:
        if hosts.is_lead():
            writer.write(earlier + numbered(lines), force)

    feeds = setup.feeds(len(devices))
    hosts.on_lead(lambda: folder.store.delete(RESULTS))  # It must never describe an earlier, shorter run.
    with stop_requests() as stop:
        for member, feed in zip(setup.blueprint.members, feeds, strict=True):
            progress, step = Loop(
                Trainer.from_config(member.network, config),
                feed,
                devices,
                Checkpoints(folder.checkpoint_store(config, feed.member)),
                setup.first_params,
                functools.partial(_score_dev, setup, member, devices),
                write_logs,
                stop,
                profiler,
                title=member.layout.main[0] if config.sharing.independent else config.method,
            ).run()
            earlier += numbered(progress.lines)
            done.append(progress)
            resumed_from += step
    return done, resumed_from


def _score_dev(setup: Setup, member: Member, devices: Devices, params: Params) -> Scores:
    predictor = Predictor(
        member, member.network.for_inference(params), devices, setup.blueprint.encoder.limit
    )
    dev = setup.corpus.split("dev")
    return {
        name: Outcome.of(task, dev[name], predictor(name, setup.dev_rows[name])).scores(task)
        for name, task in member.layout.tasks.items()
    }


@contextlib.contextmanager
def _advice_on_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        signs = ("resource_exhausted", "out of memory")
        if not isinstance(error, MemoryError) and not any(sign in str(error).lower() for sign in signs):
            raise
        raise RunError(
            "Out of memory. Halve train.batch_size and double train.accumulate, which trains the same; or lower "
            "data.max_length or model.hidden_size; or set model.dtype=bfloat16; or, on a transformer, "
            f"model.remat=true. ({str(error).strip().partition(chr(10))[0][:200]})"
        ) from None
