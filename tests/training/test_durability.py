import errno
import json
import logging
import os
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

import mtl_jax
from mtl_jax.config import TaskConfig, override
from mtl_jax.data.synthetic import load_synthetic
from mtl_jax.errors import Interrupted, RunError, UserError
from mtl_jax.experiment import run
from mtl_jax.experiment.run import train
from mtl_jax.training.callbacks import Callback
from tests.runs.helpers import (
    PLAIN,
    AfterStep,
    assert_close,
    assert_identical,
    checkpoints,
    config_file,
    contents,
    copy_of,
    interrupt,
    last_state,
    lines,
    results,
    start,
    trained,
    usual,
    wait,
)

MEMBERS = ("task_0", "task_1")


def stalling(method="hard", **overrides):
    """It learns nothing, so it is best at step 5 and stops at step 20."""
    settings = {"learning_rate": 1e-7, "eval_every": 5, "patience": 3, "max_steps": 60}
    return usual(method, **{f"train__{key}": value for key, value in settings.items()} | overrides)


def damage(folder, step, item="", content=lambda data: data[: len(data) // 2]):
    for path in (folder / "checkpoints" / str(step) / item).rglob("*"):
        if path.is_file():
            path.write_bytes(content(path.read_bytes()))


def test_a_killed_run_resumes_bit_for_bit(tmp_path):
    folder = tmp_path / "run"
    (killed,) = wait(start(["train", config_file(usual(), tmp_path), "--workdir", folder], at=19, signal=9))
    assert killed.returncode == -9, killed.stderr
    assert not (folder / "results.json").exists()
    assert checkpoints(folder).latest()[0]["step"] in (10, 14)  # The kill races with the save of step 14.
    assert train(usual(), folder)["train"]["resumed_from"] in (10, 14)
    assert_identical(folder, trained(usual()))


@pytest.mark.long
def test_independent_models_killed_in_the_second_stop_early_at_the_same_step(tmp_path):
    config, folder = stalling("single"), tmp_path / "run"
    (killed,) = wait(start(["train", config_file(config, tmp_path), "--workdir", folder], at=37, signal=9))
    assert killed.returncode == -9, killed.stderr
    assert last_state(folder, "task_1")[0]["stale"] > 0
    training = train(config, folder)["train"]
    assert training["steps"] == 40
    assert training["resumed_from"] in (34, 35)
    assert_identical(folder, trained(config), MEMBERS)
    steps = [line["step"] for line in lines(folder)]
    assert steps == sorted(set(steps))


@pytest.mark.parametrize(("number", "step"), [(signal.SIGTERM, 13), (signal.SIGINT, 1), (signal.SIGTERM, 30)])
def test_a_signal_saves_that_very_step(tmp_path, number, step):
    handler = signal.getsignal(number)
    stop = interrupt(usual(), tmp_path, step, number)
    assert (stop.status, checkpoints(tmp_path).steps()[0]) == (128 + number, step)
    assert f"Saved step {step}." in str(stop)
    assert signal.getsignal(number) == handler
    assert train(usual(), tmp_path)["train"]["resumed_from"] == step
    assert_identical(tmp_path, trained(usual()))


def test_a_second_ctrl_c_stops_at_once(tmp_path):
    def twice(loop):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt) as stop:
        train(usual(), tmp_path, callbacks=[AfterStep(9, twice)])
    assert not isinstance(stop.value, Interrupted)
    assert train(usual(), tmp_path)["train"]["resumed_from"] == 7


def test_a_signal_during_the_last_save_is_not_swallowed(tmp_path):
    class AtTheEnd(Callback):
        def on_end(self, loop):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        train(usual(), tmp_path, callbacks=[AtTheEnd()])
    assert checkpoints(tmp_path).steps()[0] == 30


def test_a_loss_that_is_not_finite_names_its_task_and_keeps_the_last_good_checkpoint(tmp_path):
    def poison(loop):
        params = dict(loop.state.params)
        head = jax.tree.map(np.array, params["tasks/0/head"])
        head["bias"][1] = np.nan
        params["tasks/0/head"] = loop.devices.replicate(head)
        loop.state = loop.state._replace(params=params)

    with pytest.raises(RunError, match=r"loss of task kitchen is not finite at step 2"):
        train(usual(), tmp_path, callbacks=[AfterStep(22, poison)])
    progress, arrays = last_state(tmp_path)
    assert progress["step"] == 21
    assert all(np.isfinite(array).all() for array in arrays.values())
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize(("step", "what"), [(14, "update"), (20, "prediction on dev")])
def test_parameters_that_the_last_update_ruined_are_not_saved(tmp_path, step, what):
    def poison(loop):
        table = loop.devices.replicate(np.full(loop.state.params["embedding"].shape, np.nan, np.float32))
        loop.state = loop.state._replace(params=loop.state.params | {"embedding": table})

    with pytest.raises(RunError, match=f"{what} of task .* at step {step}"):
        train(usual(), tmp_path, callbacks=[AfterStep(step, poison)])
    assert checkpoints(tmp_path).steps()[0] < step
    assert lines(tmp_path)[-1]["step"] >= step - 2


@pytest.mark.parametrize("item", ["", "params", "state", "progress", "commit_success.txt"])
def test_a_damaged_latest_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, item):
    interrupt(usual(), tmp_path, 17)
    if item.endswith(".txt"):
        (tmp_path / "checkpoints/17" / item).unlink()
    else:
        damage(tmp_path, 17, item)
    assert train(usual(), tmp_path)["train"]["resumed_from"] == 14
    assert any(r.levelno == logging.WARNING and "checkpoints/17" in r.message for r in caplog.records)
    assert_identical(tmp_path, trained(usual()))


def test_a_damaged_older_checkpoint_is_no_obstacle(tmp_path):
    interrupt(usual(), tmp_path, 17)
    damage(tmp_path, 14)
    assert train(usual(), tmp_path)["train"]["resumed_from"] == 17
    assert_identical(tmp_path, trained(usual()))


def test_a_damaged_best_checkpoint_gives_way_to_the_latest(tmp_path, caplog):
    folder = copy_of(stalling(), tmp_path)
    assert checkpoints(folder).steps() == [20, 15, 5]
    damage(folder, 5, "params")
    assert train(stalling(), folder)["train"]["best_step"] == {"books": 20, "kitchen": 20}
    assert "checkpoints/5 is damaged" in caplog.text


def test_a_run_whose_checkpoints_are_all_damaged_is_left_as_it_is(tmp_path):
    folder = copy_of(usual(), tmp_path)
    for step in checkpoints(folder).steps():
        damage(folder, step)
    before = contents(folder)
    with pytest.raises(UserError, match=r"Every checkpoint .* is damaged"):
        train(usual(train__max_steps=40), folder)
    assert contents(folder) == before


def test_a_full_disk_is_one_clear_error_and_loses_nothing(tmp_path):
    folder = tmp_path / "run"
    arguments = ["train", config_file(usual(), tmp_path), "--workdir", folder]
    (full,) = wait(start(arguments, at=15, file_size=3000))
    assert full.returncode == 1
    assert "no space left" in full.stderr.splitlines()[-1]
    assert "Traceback" not in full.stderr
    assert train(usual(), folder)["train"]["resumed_from"] == 14
    assert_identical(folder, trained(usual()))


def test_writes_that_fail_side_by_side_print_nothing(tmp_path):
    """Which fails first is a race, so this runs many."""
    script = """
import resource, sys, numpy as np
from mtl_jax.errors import RunError
from mtl_jax.runs.checkpoints import Checkpoints
from mtl_jax.runs.storage import open_store
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
tree = {f"array{size}": np.random.default_rng(0).normal(size=size) for size in range(100, 2000, 100)}
for attempt in range(20):
    checkpoints = Checkpoints(open_store(f"{sys.argv[1]}/{attempt}"))
    try:
        checkpoints.save(1, tree, tree, {"best_step": 1})
        checkpoints.close()
    except RunError:
        print("refused")
"""
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["refused"] * 20
    assert "Traceback" not in done.stderr
    assert "absl" not in done.stderr


def test_a_disk_too_full_for_a_new_folder(tmp_path, monkeypatch):
    mkdir = os.mkdir

    def full(path, *arguments, **options):
        if "checkpoints/10" in str(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return mkdir(path, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", full)
    with pytest.raises(RunError, match="no space left"):
        train(usual(), tmp_path)
    assert checkpoints(tmp_path).steps() == [7]


def test_a_second_trainer_is_refused_and_disturbs_nothing(tmp_path):
    def second(loop):
        with pytest.raises(UserError, match="Another process is writing"):
            train(usual(), tmp_path)

    train(usual(), tmp_path, callbacks=[AfterStep(12, second)])
    assert_identical(tmp_path, trained(usual()))


@pytest.mark.parametrize("name", ["notes.txt", "config.json", "checkpoints/1/model.pt"])
def test_someone_elses_folder_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match="holds other files"):
        train(usual(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name.split("/")[0]]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"train__max_steps": 20}, "train.max_steps was 30 and is now 20"),
        ({"tasks": ("kitchen", "books")}, "the tasks were books, kitchen"),
        ({"tasks__books__weight": 2}, "tasks.books.weight was 1.0 and is now 2.0"),
    ],
)
def test_another_config_is_refused(tmp_path, change, said):
    folder = copy_of(usual(), tmp_path)
    with pytest.raises(UserError, match=said):
        train(usual(**change), folder)
    assert contents(folder) == contents(trained(usual()))


def test_data_are_known_by_content_and_a_moved_run_needs_none(tmp_path):
    def from_files(place):
        tasks = {name: TaskConfig(path=str(place / name)) for name in ("books", "kitchen")}
        return usual().model_copy(update={"tasks": tasks})

    for name in ("books", "kitchen"):
        (tmp_path / "data" / name).mkdir(parents=True)
        for split, own in load_synthetic(name).splits.items():
            rows = (json.dumps({"text": t, "label": y}) for t, y in zip(own.texts, own.labels, strict=True))
            (tmp_path / "data" / name / f"{split}.jsonl").write_text("\n".join(rows))
    interrupt(from_files(tmp_path / "data"), tmp_path / "run", 9)
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert train(from_files(moved), tmp_path / "run")["train"]["resumed_from"] == 9
    wanted = mtl_jax.load(tmp_path / "run").predict("books", ["a gripping read"])

    file = moved / "books/train.jsonl"
    file.write_text(file.read_text().replace('"positive"', '"negative"', 1))
    with pytest.raises(UserError, match="the train rows of books have changed"):
        train(from_files(moved), tmp_path / "run")

    shutil.rmtree(moved)
    elsewhere = (tmp_path / "run").rename(tmp_path / "else where")
    assert mtl_jax.load(elsewhere).predict("books", ["a gripping read"]) == wanted


def test_more_steps_continue_a_finished_run(tmp_path):
    folder, longer = copy_of(usual(), tmp_path), usual(train__max_steps=45)
    interrupt(longer, folder, 33)
    assert not (folder / "results.json").exists()  # They described the shorter run.
    training = train(longer, folder)["train"]
    assert (training["resumed_from"], training["steps"]) == (33, 45)
    earlier = lines(trained(usual()))
    assert lines(folder)[: len(earlier)] == earlier
    assert mtl_jax.load(folder).config.train.max_steps == 45


def test_more_epochs_continue_exactly_when_the_rate_is_constant(tmp_path):
    config = usual(train__max_steps=None, train__decay="none", train__warmup=0, train__patience=None)
    config = override(config, {"train.eval_every": None, "train.checkpoint_every": 500, "train.epochs": 2})
    train(override(config, {"train.epochs": 1}), tmp_path)
    assert train(config, tmp_path)["train"]["resumed_from"] == 76
    assert_identical(tmp_path, trained(config))


def test_a_run_that_stopped_early_needs_more_patience(tmp_path, caplog):
    caplog.set_level(logging.INFO, "mtl_jax")
    folder = copy_of(stalling(), tmp_path)
    caplog.clear()
    assert train(stalling(train__max_steps=90), folder)["train"]["steps"] == 20
    assert "train.patience" in caplog.text
    assert train(stalling(train__max_steps=90, train__patience=4), folder)["train"]["steps"] == 25


@pytest.mark.parametrize(
    ("make", "lost"), [(usual, ""), (lambda **more: stalling("single", **more), "task_0")]
)
def test_results_outlive_deleted_checkpoints(tmp_path, caplog, make, lost):
    folder = copy_of(make(), tmp_path)
    shutil.rmtree(folder / "checkpoints" / lost)
    before = contents(folder)
    with pytest.raises(UserError, match="cannot be continued"):
        train(make(train__max_steps=90), folder)
    with pytest.raises(UserError, match="seed was 0"):
        train(make(seed=1), folder)
    assert train(make(), folder) == results(trained(make()))
    assert "without its checkpoints" in caplog.text
    assert contents(folder) == before


def test_a_folder_with_nothing_to_lose_starts_again_and_says_so(tmp_path, caplog):
    interrupt(usual(seed=3), tmp_path, 25)
    shutil.rmtree(tmp_path / "checkpoints")
    train(usual(), tmp_path)
    assert "starts again from step 0" in caplog.text
    assert_identical(tmp_path, trained(usual()))


def test_checkpoints_outlive_a_lost_description(tmp_path):
    folder = copy_of(usual(), tmp_path)
    (folder / "model.json").unlink()
    with pytest.raises(UserError, match=r"lost its model\.json"):
        train(usual(), folder)
    assert checkpoints(folder).steps()


def test_a_run_resumes_on_another_number_of_devices(tmp_path):
    config = usual(**PLAIN)
    interrupt(config, tmp_path, 13)
    assert train(config, tmp_path, devices=1)["train"]["resumed_from"] == 13
    assert_close(tmp_path, trained(config, devices=1))


def test_running_out_of_memory_gives_advice(tmp_path):
    def allocate(loop):
        jax.jit(
            lambda: jax.numpy.zeros(2**58, np.uint8)
        )().block_until_ready()  # More than any address space.

    with pytest.raises(RunError, match=r"Out of memory.*train\.batch_size"):
        train(usual(), tmp_path, callbacks=[AfterStep(1, allocate)])
    with pytest.raises(ValueError, match="something else"), run._advice_on_memory():
        raise ValueError("something else")
