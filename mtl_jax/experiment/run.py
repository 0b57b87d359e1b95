"""`train` and `run`: from a config to a finished run folder."""

import contextlib
import logging
import numbers
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import optax

from mtl_jax.config import Config, override
from mtl_jax.config.overrides import flatten
from mtl_jax.data.corpus import Corpus
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.errors import ModelError, UserError, require
from mtl_jax.evaluation.diagnostics import assess
from mtl_jax.evaluation.outcomes import write_dev_predictions
from mtl_jax.evaluation.results import Diagnostic, Results
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.fitter import FITTERS, Fitter, Options
from mtl_jax.experiment.hardware import find_devices
from mtl_jax.experiment.history import rows_of
from mtl_jax.experiment.programs import drop_programs_if_many
from mtl_jax.experiment.resolve import Resolved, resolve
from mtl_jax.experiment.resume import KERNELS, MAY_GROW, check_same_run
from mtl_jax.experiment.warm_start import add_earlier_scores, copy_kept_models
from mtl_jax.methods import method_of
from mtl_jax.runs.files import CHECKPOINTS, RESULTS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.migrations.data import seen_behind
from mtl_jax.runs.storage import Store
from mtl_jax.system import hosts
from mtl_jax.tracking.records import tracked
from mtl_jax.training.callbacks import Callback
from mtl_jax.training.optimizers import CUSTOM

logger = logging.getLogger(__name__)


def train(
    config: Config,
    workdir: str | os.PathLike[str] | Store,
    *,
    devices: int | None = None,
    profile: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Trains a model, or resumes the run that `workdir` holds.

    Args:
        config: The tasks and settings. On resuming, a key that it leaves out keeps the run's value.
        workdir: The run folder: a path, `gs://BUCKET/PATH` or `mounted:///PATH`.
        devices: How many of the local devices to use. By default all devices.
        profile: Whether to record a few steps in `workdir/profile`.
        optimizer: Takes the place of the config's optimiser, learning rate, clipping and weight decay.
        callbacks: Are told of each step, log line and evaluation. See `mtl_jax.Callback`.

    Returns:
        The contents of the run's `results.json`.

    Example:
        results = mtl_jax.train(mtl_jax.load_config("quickstart"), "runs/quickstart")
    """
    require(config, Config, "train takes an mtl_jax.Config, such as load_config gives")
    require(devices, numbers.Integral | None, "devices takes a number")
    require(optimizer, optax.GradientTransformation | None, "optimizer takes one such as optax.lion(1e-4)")
    require(callbacks, Sequence, "callbacks takes a list")
    for callback in callbacks:
        require(callback, Callback, "callbacks takes instances of mtl_jax.Callback")
    if devices is not None and (devices < 1 or jax.process_count() > 1):
        raise UserError("--devices takes a positive number, and only for a single process.")
    if optimizer:
        config = override(config, {"train.optimizer": CUSTOM})
    options = Options(find_devices(config, devices), callbacks, optimizer, profile)
    return resolve_and_run(config, Folder(workdir), options).to_json()


def resolve_and_run(
    config: Config, folder: Folder, options: Options, corpus: Corpus | None = None
) -> Results:
    """Does what `train` does, once its arguments are checked. A `corpus` stands in for the config's."""
    hosts.on_process_zero(lambda: folder.refuse_unless_made_by("train"))
    devices = options.devices
    resolved = resolve(config, folder, on_cpu=devices.on_cpu, devices=len(devices), corpus=corpus)
    if resolved.config.train.optimizer == CUSTOM and not options.optimizer:
        raise UserError("train.optimizer=custom needs its transformation: mtl_jax.train(..., optimizer=...).")
    return run(resolved, folder, options)


def run(resolved: Resolved, folder: Folder, options: Options) -> Results:
    """Fits each stage that the folder still lacks, scores the best checkpoints, and writes the results."""
    drop_programs_if_many()
    with contextlib.ExitStack() as stack, _advice_on_memory():
        hosts.on_process_zero(lambda: stack.enter_context(folder.store.lock()))
        fitter = FITTERS.create(
            method_of(resolved.config).fitter, {}, resolved=resolved, folder=folder, options=options
        )
        if not _open_or_create(fitter):
            return Results.read(folder.store)
        of_auto = options.trial and not options.study  # The search has one record for all its trials.
        reported = fitter.config if hosts.is_process_zero() and not of_auto else Config()
        records = stack.enter_context(tracked(reported, folder.store, options.study))
        with fitter.fitting(records):
            for stage in fitter.spec.stages:
                fitter.fit(stage)
        scored = _score(fitter)
        hosts.on_process_zero(lambda: _write_results(fitter, scored))
        records.summarise(scored.results.figures())
    return scored.results


def _open_or_create(fitter: Fitter) -> bool:
    """Gives the fitter its model, from the folder or anew. Returns False if the run is finished for good."""
    folder, config = fitter.folder, fitter.config
    saved, finished = hosts.on_process_zero(lambda: (folder.stages_saved(), folder.store.exists(RESULTS)))
    if finished or any(saved):
        _check_hosts(fitter)
    if finished and not (saved and all(saved)):
        _refuse_to_overwrite(folder, config)
        return False
    if finished and not fitter.resumes:
        return False
    if any(saved) and fitter.resumes:
        fitter.open(folder.spec())
        hosts.on_process_zero(lambda: _upgrade(fitter))
    else:  # Nothing can be lost, so the folder takes any config.
        fitter.create()
        hosts.on_process_zero(lambda: _write_folder(fitter))
        if jax.process_count() > 1:
            _check_hosts(fitter)
    return True


def _refuse_to_overwrite(folder: Folder, config: Config) -> None:
    """Guards a finished run whose checkpoints are gone, since its results are all that is left."""
    stored, values = flatten(folder.config()), flatten(config)
    if any(stored[key] != values[key] for key in MAY_GROW):
        raise UserError(
            f"{folder.store} holds a finished run that cannot be continued, since checkpoints are missing "
            f"from {folder.store / CHECKPOINTS}. Restore them, or choose another --workdir."
        )
    logger.warning(
        f"{folder.store} holds a finished run without its checkpoints. These are its results as they were; "
        f"to train it again, choose another --workdir."
    )


def _check_hosts(fitter: Fitter) -> None:
    """Refuses to go on unless every host has the same config, data, limits and kernels."""
    folder, values = fitter.folder, flatten(fitter.config)
    limits = {key: values[key] for key in (*MAY_GROW, *KERNELS)}
    of_process_zero = hosts.on_process_zero(lambda: limits)

    def check() -> None:
        if folder.holds() is None:
            raise UserError(
                f"{folder.store} is not the folder that process 0 sees. Use a bucket or a shared disk."
            )
        check_same_run(folder, fitter.config, fitter.corpus.fingerprints)
        if limits != of_process_zero:
            raise UserError(f"process 0 has {of_process_zero}. Give every process the same config.")

    hosts.on_each(check)


def _write_folder(fitter: Fitter) -> None:
    folder, corpus = fitter.folder, fitter.corpus
    folder.clear()
    folder.write(fitter.spec, corpus.fingerprints)
    folder.write_seen_texts(corpus.seen_before | _texts_of(fitter), corpus.seen_before)
    copy_kept_models(fitter.config, corpus.tasks, folder)
    fitter.write_start()


def _texts_of(fitter: Fitter) -> SeenTexts:
    seen = SeenTexts.of(fitter.corpus.data.values()) | fitter.further_texts()
    return seen.with_dev_trained_on() if fitter.config.train.folds else seen


def _upgrade(fitter: Fitter) -> None:
    """Gives a run of an earlier format its record of seen texts, now that its rows are at hand."""
    if fitter.folder.seen_texts() is None:
        fitter.write_start()
        behind = seen_behind(fitter.config, lambda: rows_of(fitter.config))
        fitter.folder.write_seen_texts(_texts_of(fitter) | behind, NOTHING_SEEN)


def _score(fitter: Fitter) -> Scored:
    spec, corpus = fitter.spec, fitter.splits_in_use
    if fitter.options.trial:
        on_dev = {name: fitter.predictions(spec.tasks[name], "dev") for name in corpus.tasks}
        write_dev_predictions(fitter.folder.store, on_dev)
        scored = Scored.of(spec.tasks, corpus, spec.tokenizer, lambda task, _: on_dev[task.name])
    else:
        scored = Scored.of(spec.tasks, corpus, spec.tokenizer, fitter.predictions)
    results = scored.results
    results.diagnostics, results.majority = assess(
        scored.tasks, corpus.data, scored.outcomes, spec.tokenizer, fitter.steps_by_task()
    )
    results.diagnostics += fitter.diagnostics(scored)
    results.diagnostics += _dev_is_test(fitter)
    results.train = fitter.summary()
    if left_out := {name: data.left_out for name, data in corpus.data.items() if data.left_out}:
        results.train["left_out_rows"] = left_out
    add_earlier_scores(fitter.config, corpus, fitter.folder, scored)
    return scored


def _dev_is_test(fitter: Fitter) -> list[Diagnostic]:
    """Returns a warning for each task whose test rows also chose its checkpoint."""
    message = (
        "its official dev rows both chose the checkpoint and were scored, so the score is a little high."
    )
    return [
        Diagnostic(name, "dev_is_test", message)
        for name, splits in fitter.corpus.fingerprints.items()
        if fitter.config.data.official_dev == "both" and splits["dev"] == splits.get("test")
    ]


def _write_results(fitter: Fitter, scored: Scored) -> None:
    folder, tasks = fitter.folder, {name: scored.tasks[name] for name in fitter.spec.tasks}
    folder.write_config(fitter.config)  # Its limits may have grown without a step being left to take.
    if tasks != fitter.spec.tasks:
        folder.write_tasks(tasks)
    fitter.write_end()
    scored.write(folder.store)


@contextlib.contextmanager
def _advice_on_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, ValueError) as error:
        signs = ("resource_exhausted", "out of memory")
        if not isinstance(error, MemoryError) and not any(sign in str(error).lower() for sign in signs):
            raise
        raise ModelError(
            "Out of memory. Halve train.batch_size and double train.accumulate, which keeps the step's size; "
            "or lower data.max_length or model.hidden_size; or, on a "
            f"transformer, model.remat=true. ({str(error).strip().partition(chr(10))[0][:200]})"
        ) from None
