"""Queued resources that fail, and those that cannot be deleted yet."""

import types
from functools import partial

import pytest

from mtl_jax.launch import gcloud, machines

FULL = 'There is no more capacity in the zone "us-central2-b"'


@pytest.fixture
def queued(cloud):
    create = "compute tpus queued-resources create vm --node-id=vm --zone=us-central2-b"
    cloud.serve(f"{create} --accelerator-type=v4-8 --runtime-version=x --labels=created-by=mtl-jax".split())


def while_waiting(monkeypatch, *events):
    pending = list(events)
    monkeypatch.setattr(machines, "time", types.SimpleNamespace(sleep=lambda seconds: pending.pop(0)()))


def test_a_request_that_finds_no_capacity_is_queued_again_without_using_a_restart(cloud):
    def fail_twice():
        cloud.set_request("FAILED", code=8, message=FULL)
        cloud.fail("queued-resources create", f'{{"code": 8, "message": "{FULL}"}}')

    result = cloud.launch("--queued", "--max-restarts=0", events=[fail_twice, None, cloud.grant, cloud.end])
    assert result.status == 0
    assert "lack of capacity. Queueing again" in result.err
    assert [len(cloud.calls(verb)) for verb in ("create", "delete")] == [3, 1]


@pytest.mark.parametrize(("code", "message"), [(8, "Quota limit exceeded"), (3, "No such runtime version")])
def test_a_request_that_waiting_cannot_mend_is_not(cloud, code, message):
    result = cloud.launch(
        "--queued", events=[partial(cloud.set_request, "FAILED", code=code, message=message)]
    )
    assert (result.status, len(cloud.calls("create"))) == (1, 1)
    assert message in result.err


def test_delete_waits_out_provisioning(cloud, queued, monkeypatch):
    cloud.set_request("PROVISIONING")
    while_waiting(monkeypatch, lambda: None, cloud.grant)
    result = cloud.command("delete")
    assert (result.status, result.out, cloud.names()) == (0, "Deleted vm.\n", set())
    assert "cannot be deleted while it is PROVISIONING" in result.err


def test_delete_waits_if_provisioning_begins_just_before_it(cloud, queued, monkeypatch):
    run = gcloud.run

    def racing(command, *more):
        if "delete" in command and not cloud.calls("delete"):
            cloud.set_request("PROVISIONING")
        return run(command, *more)

    monkeypatch.setattr(gcloud, "run", racing)
    while_waiting(monkeypatch, cloud.grant)
    assert (cloud.command("delete").status, cloud.names()) == (0, set())
    assert len(cloud.calls("delete")) == 2


@pytest.mark.parametrize(("ending", "status"), [("ctrl-c", 130), ("gcloud", 1), ("an hour", 1)])
def test_a_delete_that_is_cut_short_says_that_the_vm_may_bill(cloud, queued, monkeypatch, ending, status):
    def end():
        if ending == "ctrl-c":
            raise KeyboardInterrupt
        if ending == "gcloud":
            cloud.fail("tpu-vm describe", "Unable to find the server")

    cloud.set_request("PROVISIONING")
    monkeypatch.setattr(machines, "_SECONDS_BETWEEN_LOOKS", 3600)
    while_waiting(monkeypatch, end)
    result = cloud.command("delete")
    assert result.status == status
    assert "may go on to cost money. Run again:\n  mtl-jax launch delete --name=vm" in result.err
