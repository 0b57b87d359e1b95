"""`train`: from a config to a finished run folder."""

import contextlib
import dataclasses
import functools
import logging
import numbers
import os
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import optax

from mtl_jax.config import Config, override
from mtl_jax.config.forms import with_forms
from mtl_jax.data.corpus import Corpus
from mtl_jax.errors import Interrupted, RunError, UserError, require
from mtl_jax.evaluation.outcomes import PREDICTIONS, Outcome
from mtl_jax.experiment.checks import check_config, with_defaults
from mtl_jax.experiment.finishing import finish
from mtl_jax.experiment.hardware import Hardware, find_devices
from mtl_jax.experiment.inheriting import inherit
from mtl_jax.experiment.linear import fit_linear
from mtl_jax.experiment.recipe import with_recipe
from mtl_jax.experiment.rereading import corpus_of
from mtl_jax.experiment.resume import (
    check_same_data,
    check_same_teacher,
    continued_config,
    kernel_settings,
    results_alone,
    training_limits,
)
from mtl_jax.experiment.setup import Setup
from mtl_jax.experiment.stages import check_stages, discard_fine_tuned, fine_tuning_start, trainer_of
from mtl_jax.inference.predictor import Predictor
from mtl_jax.kinds import kind_of
from mtl_jax.models.stacking import TaskStack, Units
from mtl_jax.runs.blueprint import Member, layouts
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.folder import (
    CHECKPOINTS,
    DEVICES,
    MISTAKES,
    MODEL,
    RELATIONS,
    RESULTS,
    SEARCH,
    TEACHER,
    Folder,
)
from mtl_jax.runs.logs import EVENTS, METRICS, Line, LogWriter
from mtl_jax.runs.stage_tasks import check_stage_tasks, fine_tuned_tasks
from mtl_jax.runs.storage import Store
from mtl_jax.system import hosts
from mtl_jax.system.devices import Devices
from mtl_jax.system.signals import stop_requests
from mtl_jax.training.data_loader import Feed
from mtl_jax.training.kernel_choice import Trial
from mtl_jax.training.loop import Loop, Pace, Scores
from mtl_jax.training.profiling import Profiler
from mtl_jax.training.progress import Progress, not_finite

logger = logging.getLogger(__name__)


def train(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    *,
    devices: int | None = None,
    profile: bool = False,
    optimizer: optax.GradientTransformation | None = None,
) -> dict[str, Any]:
    """Trains, or resumes what `workdir` holds, and returns the contents of its `results.json`.

    `devices` limits the number of local devices used. `profile` records a few steps in `workdir/profile`.
    `optimizer` takes the place of the config's, with its learning rate, clipping and weight decay.
    """
    require(config, Config, "train takes an mtl_jax.Config, such as load_config gives")
    require(devices, numbers.Integral | None, "devices takes a number")
    if optimizer is not None:
        if not isinstance(optimizer, optax.GradientTransformation):
            raise UserError(
                f"optimizer takes an Optax transformation such as optax.lion(1e-4), not {optimizer!r}."
            )
        config = override(config, {"train.optimizer": "custom"})
    elif config.train.optimizer == "custom":
        raise UserError("train.optimizer=custom needs its transformation: mtl_jax.train(..., optimizer=...).")
    folder = Folder(workdir)
    if config.init_from:
        config = inherit(config, folder, _begun_with(folder))
    check_config(config)
    check_stages(config)
    if devices is not None and (devices < 1 or jax.process_count() > 1):
        raise UserError("--devices takes a positive number, and only for a single process.")
    placement = find_devices(config, devices)
    hosts.on_lead(lambda: _refuse_other_work(folder))
    begun = _begun_with(folder)
    config = with_forms(config, begun)
    corpus = corpus_of(folder, with_defaults(config))
    config = with_defaults(with_recipe(config, lambda: corpus, begun, on_cpu=placement.on_cpu))
    return train_on(corpus, config, folder, placement, profile, optimizer)


def train_on(
    corpus: Corpus,
    config: Config,
    folder: Folder,
    placement: Devices,
    profile: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    pace: Pace | None = None,
) -> dict[str, Any]:
    """`train`, for data that are loaded and a config that has been checked and through `with_defaults`."""
    if config.sharing.linear:
        return fit_linear(corpus, config, folder, placement)
    with contextlib.ExitStack() as stack, _advice_on_memory():
        hosts.on_lead(lambda: stack.enter_context(folder.store.lock()))
        saved = hosts.on_lead(lambda: _members_saved(folder))
        if not (saved and all(saved)) and hosts.on_lead(lambda: folder.store.exists(RESULTS)):
            return hosts.on_lead(lambda: results_alone(folder, config, corpus.fingerprints))
        setup = _reopen(folder, config, corpus) if any(saved) else _create(folder, config, corpus)
        feeds = setup.feeds(len(placement), placement.on_cpu)
        progress, resumed_from = _train_members(folder, setup, feeds, placement, profile, optimizer, pace)
        return finish(folder, setup, placement, feeds, progress, resumed_from)


def _refuse_other_work(folder: Folder) -> None:
    folder.refuse_unless_free_for("run", "--workdir")
    if folder.store.exists(SEARCH):
        raise UserError(f"{folder.store} is the work of `mtl-jax auto`. Choose another --workdir.")


def _begun_with(folder: Folder) -> Config | None:
    """The config of the run in the folder, if there is anything of it to continue."""

    def read() -> dict[str, Any] | None:
        begun = folder.holds() and (folder.store.exists(RESULTS) or (folder.store / CHECKPOINTS).names())
        return folder.config().model_dump(mode="json") if begun else None

    tree = hosts.on_lead(read)
    return Config.model_validate(tree) if tree else None


def _members_saved(folder: Folder) -> list[bool]:
    """Whether each model of the run in the folder has a checkpoint."""
    if not folder.store.exists(MODEL):
        if any(name.isdecimal() or name.startswith("task_") for name in (folder.store / CHECKPOINTS).names()):
            raise UserError(f"{folder.store} has lost its {MODEL}. Restore it, or choose another --workdir.")
        return []
    config, tasks = folder.config(), folder.tasks()
    members = len(layouts(config, tasks)) + len(fine_tuned_tasks(config, tasks))
    return [bool(Checkpoints(folder.checkpoint_store(config, member)).steps()) for member in range(members)]


def _create(folder: Folder, config: Config, corpus: Corpus) -> Setup:
    """A folder with neither a checkpoint nor results has nothing to lose, so it takes any config."""
    setup = Setup.fresh(config, corpus)

    def write() -> None:
        if folder.store.exists(METRICS):
            logger.warning(
                f"{folder.store} holds no complete checkpoint, so training starts again from step 0."
            )
        for name in (CHECKPOINTS, MODEL, DEVICES, METRICS, EVENTS, PREDICTIONS, MISTAKES, RELATIONS):
            folder.store.delete(name)
        folder.write(setup.blueprint, corpus.fingerprints)
        if setup.teacher:
            folder.store.write_json(TEACHER, setup.teacher.identity)

    hosts.on_lead(write)
    if jax.process_count() > 1:
        _check_hosts(folder, setup.blueprint.config, corpus)
    return setup


def _reopen(folder: Folder, config: Config, corpus: Corpus) -> Setup:
    _check_hosts(folder, config, corpus)
    check_stage_tasks(config, corpus.tasks)  # Fine-tuning may be new to the run.
    setup = Setup(corpus, dataclasses.replace(folder.blueprint(), config=continued_config(folder, config)))
    if setup.teacher:
        check_same_teacher(folder, setup.teacher.identity)
    return setup


def _check_hosts(folder: Folder, config: Config, corpus: Corpus) -> None:
    """Every host must have the folder's config and data, the same kernels and the same last step."""
    own = training_limits(config) | kernel_settings(config)
    leads = hosts.on_lead(lambda: own)

    def check() -> None:
        if folder.holds() is None:
            raise UserError(
                f"{folder.store} is not the folder that process 0 sees. Use a bucket or a shared disk."
            )
        continued_config(folder, config)
        check_same_data(folder, corpus.fingerprints)
        if own != leads:
            raise UserError(f"process 0 has {leads}. Give every process the same config.")

    hosts.on_each(check)


def _train_members(
    folder: Folder,
    setup: Setup,
    feeds: list[Feed],
    devices: Devices,
    profile: bool,
    optimizer: optax.GradientTransformation | None,
    pace: Pace | None,
) -> tuple[list[Progress], int]:
    config = setup.blueprint.config
    writer, earlier = LogWriter(folder.store), list[Line]()
    profiler = Profiler(folder.store / "profile" if profile and hosts.is_lead() else None)
    done: list[Progress] = []
    resumed_from = 0

    def numbered(lines: list[Line]) -> list[Line]:
        """Members take turns, and their steps count on. Fine-tuning's epochs follow the first stage's."""
        steps = sum(progress.step for progress in done)
        epochs = done[0].lines[-1]["epoch"] if done and config.train.fine_tune_epochs else 0
        return [
            line | {"step": steps + line["step"], "epoch": round(epochs + line["epoch"], 4)} for line in lines
        ]

    def write_logs(lines: list[Line], force: bool) -> None:
        if hosts.is_lead():
            writer.write(earlier + numbered(lines), force)

    def begin() -> None:
        """Not before a checkpoint has loaded. In this order, no results ever pass for a longer run's."""
        hosts.on_lead(lambda: folder.store.delete(RESULTS))
        if not done:
            hosts.on_lead(lambda: discard_fine_tuned(folder))
        hosts.on_lead(lambda: folder.write_config(config))
        hardware.record(folder)

    start = functools.partial(fine_tuning_start, folder, setup.blueprint)
    first = trainer_of(setup.blueprint.members[0], feeds[0].config, optimizer)
    hardware = Hardware.settle(folder, Trial(first, feeds[0], devices, setup.first_params))
    with stop_requests() as stop:
        for member, feed in zip(setup.blueprint.members, feeds, strict=True):
            progress, step = Loop(
                trainer_of(member, feed.config, optimizer),
                feed,
                hardware.devices,
                folder.checkpoints(setup.blueprint, feed.member),
                start if member.fine_tuned else setup.first_params,
                begin,
                functools.partial(_score_dev, setup, member, devices),
                write_logs,
                stop,
                profiler,
                title=member.trains[0] if config.sharing.independent or member.fine_tuned else config.method,
                pace=pace,
            ).run()
            earlier += numbered(progress.lines)
            done.append(progress)
            resumed_from += step
    hosts.on_lead(writer.flush)  # No run counts as finished with lines missing from its logs.
    if signal_number := hosts.any_host(stop.signal_number):  # It came after the last step.
        raise Interrupted(
            "Training is done and saved. Run the same command again to score it.", signal_number
        )
    if profile and hosts.is_lead() and not profiler.recorded:
        logger.warning("No profile was recorded: it begins at the 11th step that this command takes.")
    return done, resumed_from


def _score_dev(setup: Setup, member: Member, devices: Devices, params: Units, step: int) -> Scores:
    tables = _tables(member.stack, params)
    predictor = Predictor(member, params, tables, devices, setup.blueprint.preprocessor.limit)
    dev, scores = setup.corpus.split("dev"), {}
    for name, predictions in predictor.each({name: setup.dev_rows[name] for name in member.trains}).items():
        task = member.layout.tasks[name]
        if not all(np.isfinite(array).all() for array in predictions if array is not None):
            raise not_finite("prediction on dev", [name], step)
        if setup.blueprint.pretrained:
            setup.latest_dev[name] = step, predictions
        task = kind_of(task).tuned(task, dev[name], predictions)
        scores[name] = Outcome.of(task, dev[name], predictions).scores(task)
    return scores


_tables = jax.jit(TaskStack.tables, static_argnums=0)


@contextlib.contextmanager
def _advice_on_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        signs = ("resource_exhausted", "out of memory")
        if not isinstance(error, MemoryError) and not any(sign in str(error).lower() for sign in signs):
            raise
        raise RunError(
            "Out of memory. Halve train.batch_size and double train.accumulate, which keeps the step's size; "
            "or lower data.max_length or model.hidden_size; or set model.dtype=bfloat16; or, on a "
            f"transformer, model.remat=true. ({str(error).strip().partition(chr(10))[0][:200]})"
        ) from None
