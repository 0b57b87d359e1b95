"""Several processes that train one model: starting them, and keeping them agreed."""

import json
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from mtl_jax.errors import RunError, UserError


def connect(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """With no arguments, find the others as TPU VMs and Slurm describe them. With all, detect nothing."""
    jax.config.update("jax_enable_preemption_service", False)  # Training handles SIGTERM itself.
    patience = {"heartbeat_timeout_seconds": int(os.environ.get("MTL_JAX_HEARTBEAT_SECONDS", "100"))}
    options: dict[str, Any] = {}
    if coordinator:
        options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": coordinator}
    try:
        jax.distributed.initialize(coordinator, processes, process, **patience, **options)
    except ValueError as error:
        raise UserError(
            f"Cannot join the other processes: {error} --distributed works on TPU VMs and under Slurm; "
            f"elsewhere give --coordinator, --num-processes and --process-id."
        ) from None


def is_lead() -> bool:
    """The lead alone writes to the run folder."""
    return jax.process_index() == 0


def any_host(value: int) -> int:
    """The largest of the hosts' values. Every host must call this at the same point."""
    if jax.process_count() == 1:
        return value
    return int(multihost_utils.process_allgather(np.int32(value)).max())


def on_lead(action: Callable[[], Any]) -> Any:
    """Run `action` on the lead. All hosts get its result, which must suit JSON, or raise its error."""
    if jax.process_count() == 1:
        return action()
    outcome: dict[str, Any] = {}
    if is_lead():
        try:
            outcome = {"result": action()}
        except UserError as error:
            outcome = {"error": str(error), "status": error.status}
    message = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    size = 1 << any_host(len(message)).bit_length()  # Few sizes, since each is compiled.
    padded = np.pad(message, (0, size - len(message)), constant_values=ord(" "))
    outcome = json.loads(multihost_utils.broadcast_one_to_all(padded).astype(np.uint8).tobytes())
    if "error" in outcome:
        raise (RunError if outcome["status"] == RunError.status else UserError)(outcome["error"])
    return outcome["result"]
