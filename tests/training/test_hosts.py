"""Two processes of two CPU devices each, on loopback, in a folder that allows only what a bucket does."""

import ipaddress
import json
import signal
import socket

import pytest

from mtl_jax.cli import main
from mtl_jax.experiment.run import train
from tests.runs.helpers import (
    PLAIN,
    all_at_once,
    assert_close,
    checkpoints,
    config_file,
    last_state,
    results,
    start,
    trained,
    usual,
    wait,
)


def on_two_hosts(config, tmp_path, plans=({}, {}), extra=((), ())):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder = tmp_path / "run"
    arguments = ["train", config_file(config, tmp_path), "--workdir", f"mounted://{folder}"]
    arguments += ["--coordinator", f"127.0.0.1:{port}", "--num-processes", 2]
    environment = {"JAX_NUM_CPU_DEVICES": "2", "MTL_JAX_HEARTBEAT_SECONDS": "30"}
    hosts = [
        start(
            [*arguments, "--process-id", host, *extra[host]], environment, bucket=str(folder), **plans[host]
        )
        for host in (0, 1)
    ]
    return folder, wait(*hosts)


def assert_statuses(hosts, *statuses):
    assert tuple(host.returncode for host in hosts) == statuses, "\n".join(host.stderr for host in hosts)


@pytest.mark.long
def test_two_hosts_train_as_one_device_does(tmp_path):
    config = all_at_once("htan-spd")
    folder, hosts = on_two_hosts(config, tmp_path, [{"at": 1, "sockets": True}] * 2)
    assert_statuses(hosts, 0, 0)
    reference = trained(config, devices=1)
    assert_close(folder, reference)
    assert results(folder)["test"]["books"] == results(reference)["test"]["books"]
    assert hosts[0].stdout.startswith("task ")
    assert not hosts[1].stdout

    for host in hosts:
        listed = next(line for line in host.stderr.splitlines() if line.startswith("listening:"))
        addresses = [ipaddress.ip_address(text) for text in json.loads(listed.partition(":")[2])]
        assert addresses
        assert all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)


@pytest.mark.long
def test_sigterm_on_either_host_stops_both_at_one_step_and_one_process_resumes(tmp_path):
    config, term = usual(**PLAIN), {"signal": signal.SIGTERM}
    for plans, saved in ((({}, term | {"at": 11}), 12), ((term | {"at": 3}, {}), 16)):
        folder, hosts = on_two_hosts(config, tmp_path, plans)
        assert_statuses(hosts, 143, 143)
        assert all(f"Saved step {saved}." in host.stderr for host in hosts)
        assert last_state(folder)[0]["step"] == saved
    assert train(config, folder, devices=1)["train"]["resumed_from"] == 16
    assert_close(folder, trained(config, devices=1))


@pytest.mark.parametrize(
    "victim", [pytest.param(1, marks=pytest.mark.long), pytest.param(0, marks=pytest.mark.long)]
)
def test_a_killed_host_makes_the_other_fail_and_loses_only_unsaved_steps(tmp_path, victim):
    config, plans = usual(**PLAIN), [{}, {}]
    plans[victim] = {"at": 17, "signal": signal.SIGKILL}
    folder, hosts = on_two_hosts(config, tmp_path, plans)
    assert hosts[victim].returncode == -9
    assert hosts[1 - victim].returncode not in (0, 99, 143)
    assert "Traceback" not in hosts[1 - victim].stderr
    print(hosts[1 - victim].returncode, hosts[1 - victim].stderr[-900:])
    assert checkpoints(folder).steps()[0] in (10, 14)
    train(config, folder, devices=1)
    assert_close(folder, trained(config, devices=1))


def test_hosts_that_would_stop_at_different_steps_are_refused(tmp_path):
    _, hosts = on_two_hosts(usual(**PLAIN), tmp_path, extra=((), ("--set", "train.max_steps=31")))
    assert_statuses(hosts, 2, 2)
    assert all("Process 1: " in host.stderr and "the same config" in host.stderr for host in hosts)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--coordinator 127.0.0.1:{port}", "together"),
        ("--coordinator 127.0.0.1:{port} --num-processes 2 --process-id 2", "below N"),
        ("--coordinator 127.0.0.1 --num-processes 2 --process-id 0", "takes HOST:PORT"),
        ("--coordinator 127.0.0.1:{port} --num-processes 2 --process-id 0", "a port that is free"),
    ],
)
def test_mistakes_in_the_flags(tmp_path, capsys, flags, said):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = flags.format(port=taken.getsockname()[1]).split()
        assert main(["train", "quickstart", "--workdir", str(tmp_path), *words]) == 2
    assert said in capsys.readouterr().err
