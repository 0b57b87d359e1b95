"""Several processes that train one model: starting them, and keeping them agreed.

Every host must make the same calls to `any_host` and `on_process_zero`, in the same order.
"""

import functools
import json
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from mtl_jax.errors import RunError, UserError
from mtl_jax.system.collectives import all_max
from mtl_jax.system.devices import Devices, to_host
from mtl_jax.system.private_apis import bind_cpu_collectives

_WORDS = 256  # Numbers in one exchange. There is one size, since each is compiled.


def connect(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Joins this process to the others of a run.

    With no arguments it finds them as TPU VMs and Slurm describe them. With all three it detects nothing.
    """
    jax.config.update("jax_enable_preemption_service", False)  # Training handles SIGTERM itself.
    patience = os.environ.get("MTL_JAX_HEARTBEAT_SECONDS", "100")
    if not patience.isdecimal() or not int(patience):
        raise UserError(f"MTL_JAX_HEARTBEAT_SECONDS must be a positive whole number, not {patience!r}.")
    options: dict[str, Any] = {"heartbeat_timeout_seconds": int(patience)}
    if coordinator:
        bind_cpu_collectives(_local_address(coordinator, listening=process == 0))
        options |= {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator}
    try:
        jax.distributed.initialize(coordinator, processes, process, **options)
    except ValueError as error:
        raise UserError(
            f"Cannot join the other processes: {error} --distributed works on TPU VMs and under Slurm; "
            f"elsewhere give --coordinator, --num-processes and --process-id."
        ) from None
    _first_collective()


def _first_collective() -> None:
    """Runs the first collective at once, since CPUs wait only 30 s for it and hosts drift apart later.

    Gloo announces it on standard output, so that goes to standard error meanwhile.
    """
    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        barrier()
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _local_address(coordinator: str, listening: bool) -> str:
    """Returns this host's address on the coordinator's network. JAX crashes on one that it cannot use."""
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise UserError(f"--coordinator takes HOST:PORT, such as 10.0.0.1:8476, not {coordinator!r}.")
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)[0]
        if listening:
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect(address)  # Picks the interface, and sends nothing.
            return route.getsockname()[0]
    except OSError as error:
        raise UserError(
            f"Cannot use --coordinator {coordinator}: {error.strerror}. Give an address of process 0's "
            f"machine, and a port that is free there."
        ) from None


def is_process_zero() -> bool:
    """Returns whether this is process 0, which alone writes to the run folder."""
    return jax.process_index() == 0


def any_host(value: int) -> int:
    """Returns the largest of the values that the hosts give."""
    return value if jax.process_count() == 1 else int(_largest(np.array([value]))[0])


def barrier() -> None:
    """Waits until every host has come this far."""
    any_host(0)


def all_agree(value: int) -> bool:
    """Returns whether every host gives the same value."""
    return any_host(value) == -any_host(-value)


def on_process_zero(action: Callable[[], Any]) -> Any:
    """Runs `action` on process 0. All hosts return its result, which must suit JSON, or raise its error."""
    return action() if jax.process_count() == 1 else _share(_outcome(action) if is_process_zero() else None)


def on_each(check: Callable[[], None]) -> None:
    """Runs `check` on every host. If it raises `UserError` anywhere, all raise the same error."""
    if jax.process_count() == 1:
        return check()
    outcome, me = _outcome(check), jax.process_index()
    if (failed := any_host(me if "error" in outcome else -1)) >= 0:
        _share(outcome | {"error": f"Process {me}: {outcome['error']}"} if me == failed else None)


def _outcome(action: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"result": action()}
    except UserError as error:
        return {"error": str(error), "status": error.status}


def _share(outcome: dict[str, Any] | None) -> Any:
    """Returns the result, or raises the error, of the one host that gives an outcome and not None."""
    message = np.frombuffer(b"" if outcome is None else json.dumps(outcome).encode(), np.uint8)
    parts = [_largest(message[start : start + _WORDS]) for start in range(0, any_host(len(message)), _WORDS)]
    shared = json.loads(np.concatenate(parts).astype(np.uint8).tobytes().rstrip(b"\0"))
    if "error" in shared:
        raise (RunError if shared["status"] == RunError.status else UserError)(shared["error"])
    return shared["result"]


def _largest(values: np.ndarray) -> np.ndarray:
    """Returns each position's largest value on any host, padded with zeros to [_WORDS]."""
    devices = Devices.everywhere()
    rows = np.zeros((len(devices), _WORDS), np.int32)
    rows[:, : len(values)] = values
    return to_host(_exchange(devices)((), (), devices.split(rows)))


@functools.cache
def _exchange(devices: Devices) -> Any:
    return devices.spread(lambda _, __, row: all_max(row))
