"""The life of a VM, against the stand-in gcloud and a stand-in for training."""

import os
import shlex
import signal
import tarfile
from functools import partial

import pytest

from mtl_jax.launch import watch
from mtl_jax.launch.workers import ARCHIVE


def test_a_preempted_vm_is_recreated_and_then_deleted(cloud):
    def fill_zone():
        cloud.preempt()
        cloud.fail("tpu-vm create", "There is no more capacity in the zone")

    result = cloud.launch("--spot", "--delete-when-done", events=[fill_zone, None, cloud.end])
    assert result.status == 0
    assert [len(cloud.calls(verb)) for verb in ("create", "delete")] == [3, 2]
    assert all("--spot" in words for words in cloud.calls("create"))
    assert cloud.starts() == 2
    assert "was preempted. Restart 1 of 10" in result.err
    assert "costs nothing" in result.err
    assert not cloud.names()


def test_a_queued_resource_waits_and_is_queued_again(cloud):
    events = [cloud.grant, cloud.preempt, cloud.grant, cloud.end]
    result = cloud.launch("--spot", "--queued", "--delete-when-done", events=events)
    assert result.status == 0
    assert "WAITING_FOR_RESOURCES" in result.err
    assert [words[2] for words in cloud.calls("create") + cloud.calls("delete")] == ["queued-resources"] * 4
    assert not cloud.names()


@pytest.mark.parametrize("queued", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_dry_run_prints_what_a_launch_runs(cloud, queued):
    words = [
        "--spot",
        "--delete-when-done",
        "--project=ours",
        "--internal-ip",
        "--create-flag=--network=inner",
    ]
    words += ["--queued"] * queued
    printed = cloud.launch(*words, "--dry-run").out
    assert not cloud.calls()
    assert cloud.launch(*words, events=[cloud.grant] * queued + [cloud.end]).status == 0
    commands = [shlex.split(line)[1:] for line in printed.splitlines() if not line.startswith("#")]
    in_order = [list(dict.fromkeys(map(tuple, calls))) for calls in (commands, cloud.calls())]
    assert in_order[0] == in_order[1]


def test_restarts_are_bounded(cloud):
    result = cloud.launch("--spot", "--max-restarts=1", events=[cloud.preempt, cloud.preempt])
    assert result.status == 1
    assert len(cloud.calls("create")) == 2
    assert "--max-restarts=1 is used up" in result.err
    assert "is PREEMPTED and may hold quota" in result.err


def test_a_crash_shows_the_log_and_is_not_retried(cloud):
    result = cloud.launch(events=[partial(cloud.end, 2, "error: no such column")])
    assert result.status == 2
    assert "step 1" in result.err.partition("Its log ends:")[2]
    assert "no such column" in result.err.partition("Its log ends:")[2]
    assert cloud.starts() == 1
    assert "costs money until it is deleted:\n  mtl-jax launch delete --name=vm" in result.err
    assert cloud.names() == {"vm"}


def test_a_crash_on_one_worker_of_a_slice_stops_the_others(cloud):
    result = cloud.launch("--accelerator=v4-16", events=[partial(cloud.end, 1, "out of memory", worker=1)])
    assert result.status == 1
    assert "on worker 1" in result.err
    assert "out of memory" in result.err.partition("Its log ends:")[2]
    assert [cloud.arguments(worker)[-1] for worker in (0, 1)] == ["--distributed"] * 2
    assert "worker 0: stopped. saved\nworker 1: failed with status 1" in cloud.command("status").out
    assert "out of memory" in cloud.command("logs").out
    assert "out of memory" not in cloud.command("logs", "--worker=0").out


def test_a_crash_that_turns_out_to_be_a_preemption_is_resumed(cloud):
    result = cloud.launch("--spot", events=[partial(cloud.end, 1), cloud.preempt, cloud.end])
    assert (result.status, cloud.starts()) == (0, 2)


@pytest.mark.parametrize("cause", ["sigterm", pytest.param("reboot", marks=pytest.mark.long)])
def test_an_interrupted_slice_resumes_on_the_same_vm(cloud, cause):
    def interrupt():
        cloud.arguments(1)
        if cause == "reboot":
            cloud.cut_power("vm", 1)
            cloud.end(1, "lost a peer")
        else:  # A shutdown signals the supervising shell too.
            os.killpg(os.getpgid(int(cloud.file(".mtl_jax/state/pid", 1).read_text())), signal.SIGTERM)
            cloud.wait_for_exit(1)
            assert cloud.file(".mtl_jax/state/status", 1).read_text() == "143\n"

    events = [interrupt, None, None, cloud.end, partial(cloud.end, worker=1)]
    result = cloud.launch("--accelerator=v4-16", events=events)
    assert (result.status, cloud.starts(), len(cloud.calls("create"))) == (0, 2, 1)
    assert (cloud.path / "installs").read_text().count("pip install") == 2  # Once per worker.


def test_detach_status_logs_stop_and_delete(cloud):
    assert cloud.launch("--detach").status == 0
    assert cloud.arguments() == ["-m", "mtl_jax", "train", "config.py", "--workdir=gs://bucket/run"]
    status = cloud.command("status").out
    assert "is READY and costs money" in status
    assert "worker 0: running. step 1" in status
    assert cloud.command("logs", "--worker=1").status == 2
    assert "costs money" in cloud.command("stop").out
    assert cloud.command("logs", "--lines=1").out == "saved\n"
    assert cloud.command("delete").out == "Deleted vm.\n"
    assert not cloud.names()
    assert "There is no vm" in cloud.command("delete").err
    assert cloud.command("logs").status == 2


def test_ctrl_c_leaves_training_and_the_same_command_watches_again(cloud):
    def press():
        raise KeyboardInterrupt

    first = cloud.launch("--delete-when-done", events=[press])
    assert first.status == 130
    assert "costs money" in first.err
    other = cloud.launch("--delete-when-done", "--set=seed=1")
    assert other.status == 2
    assert "is taken" in other.err
    assert cloud.launch(events=[cloud.end]).status == 0
    assert (cloud.starts(), cloud.calls("delete")) == (1, [])


def test_a_command_that_gcloud_repeats_does_not_train_twice(cloud):
    cloud.launch("--detach")
    install, start = cloud.calls("ssh")[-2:]
    assert cloud.serve(install) == 0  # With the archive gone, there is nothing left to do.
    assert cloud.serve(start) == 0
    cloud.end()
    assert cloud.serve(start) == 0
    assert cloud.file(".mtl_jax/train.log").read_text().count("--- started") == 1


def test_a_stopped_run_is_not_resumed(cloud):
    result = cloud.launch(events=[partial(cloud.command, "stop")])
    assert (result.status, cloud.starts()) == (143, 1)


@pytest.mark.parametrize("queued", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_vm_that_a_person_deleted_is_not_recreated(cloud, queued):
    events = [cloud.grant, partial(cloud.preempt, "USER")] if queued else [partial(cloud.command, "delete")]
    result = cloud.launch("--spot", *["--queued"] * queued, events=events)
    assert result.status == 1
    assert "deleted rather than preempted" in result.err
    assert len(cloud.calls("create")) == 1


def test_a_foreign_vm_is_used_but_never_deleted(cloud):
    cloud.add_foreign_vm()
    assert "Drop --delete-when-done" in cloud.launch("--delete-when-done").err
    assert "is a v4-8" in cloud.launch("--accelerator=v6e-8").err
    assert "will not replace it" in cloud.launch(events=[cloud.preempt]).err
    assert "Choose another --name" in cloud.launch().err
    assert cloud.command("delete").status == 2
    assert cloud.starts() == 1
    assert cloud.calls("create") == cloud.calls("delete") == []


@pytest.mark.long
def test_a_failed_request_gives_its_reason(cloud):
    def refuse():
        with cloud.editing() as world:
            failure = {"state": "FAILED", "failedData": {"error": {"message": "Quota exceeded"}}}
            world["queued-resources"]["vm"]["state"] = failure

    result = cloud.launch("--queued", "--delete-when-done", events=[refuse])
    assert result.status == 1
    assert "Quota exceeded" in result.err
    assert not cloud.names()


@pytest.mark.long
def test_a_failed_install_is_shown_and_trains_nothing(cloud):
    (cloud.path / "broken-installer").touch()
    result = cloud.launch("--delete-when-done")
    assert (result.status, cloud.starts()) == (1, 0)
    assert "No solution found" in result.err
    assert not cloud.names()


def test_a_dropped_connection_is_neither_a_preemption_nor_the_end(cloud, monkeypatch):
    monkeypatch.setattr(watch, "_MAX_SILENT_POLLS", 3)
    drop = partial(cloud.fail, "tpu-vm describe", "Unable to find the server")
    result = cloud.launch("--delete-when-done", events=[partial(drop, 2), None, None, partial(drop, 4)])
    assert result.status == 1
    assert "Lost contact" in result.err
    assert "may still be costing money" in result.err
    assert (len(cloud.calls("create")), cloud.calls("delete")) == (1, [])


@pytest.mark.parametrize(
    ("words", "fault", "message"),
    [
        (["--workdir=gs://bukcet/run"], None, "no bucket gs://bukcet"),
        ([], "tpu-vm describe", "Reauthenticate"),
        ([], "tpu-vm create", "--queued waits"),
        (["--create-flag=--node-id=vm"], None, "unrecognized arguments: --node-id"),
    ],
)
def test_a_launch_that_cannot_begin_says_why(cloud, words, fault, message):
    if fault:
        cloud.fail(fault, "Reauthenticate, or try another zone")
    result = cloud.launch(*words)
    assert result.status in (1, 2)
    assert message in result.err
    assert not cloud.names()


def test_a_job_is_not_installed_over_one_that_trains(cloud):
    cloud.launch("--detach")
    arguments = cloud.arguments()
    with tarfile.open(cloud.file(ARCHIVE), "w:gz") as archive:
        archive.add(cloud.file(".mtl_jax/job/worker.sh"), "worker.sh")
    assert cloud.serve(next(words for words in cloud.calls("ssh") if "install" in " ".join(words))) == 1
    assert cloud.arguments() == arguments
    assert not cloud.file(ARCHIVE).exists()
