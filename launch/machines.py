"""Creating, describing and deleting a TPU VM, with or without a queued resource.

Nothing is remembered locally. A label on the VM says that the launcher made it.
"""

import dataclasses
import enum
import logging
import re
import shlex
import time
from typing import Any

from mtl_jax.errors import RunError, UserError

from . import gcloud
from .accelerators import Accelerator
from .gcloud import Command, GcloudError, Zone

logger = logging.getLogger(__name__)

_LABEL, _OWNER = "created-by", "mtl-jax"
_SLOW = 3600  # Seconds allowed for creating or deleting a slice.
_SECONDS_BETWEEN_LOOKS = 15
_UNDELETABLE = ("CREATING", "PROVISIONING", "SUSPENDING")  # A queued resource leaves these by itself.
_RESOURCE_EXHAUSTED = 8
_RESERVED_FLAGS = (
    "labels",
    "async",
    "zone",
    "project",
    "spot",
    "accelerator-type",
    "version",
    "runtime-version",
)


class Phase(enum.Enum):
    """The states of a VM and its queued resource, as far as the launcher tells them apart."""

    ABSENT = enum.auto()
    PENDING = enum.auto()  # Queued, being created or being repaired.
    READY = enum.auto()
    PREEMPTED = enum.auto()
    REFUSED = enum.auto()  # A queued request that failed.
    STOPPED = enum.auto()  # By a person, like the next two.
    DELETING = enum.auto()
    WITHDRAWN = enum.auto()  # The VM is deleted and its queued resource is left.


_VM_PHASES = {
    "READY": Phase.READY,
    "PREEMPTED": Phase.PREEMPTED,
    "TERMINATED": Phase.PREEMPTED,  # By maintenance.
    "UNKNOWN": Phase.PREEMPTED,  # After a repair that failed.
    "STOPPING": Phase.STOPPED,
    "STOPPED": Phase.STOPPED,
    "DELETING": Phase.DELETING,
}


@dataclasses.dataclass(frozen=True)
class Order:
    """The kind of VM to create, with any further flags for gcloud."""

    accelerator: Accelerator
    spot: bool = False
    queued: bool = False
    flags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for flag in self.flags:
            if not flag.startswith("--"):
                raise UserError(f"--create-flag takes a flag, as in --create-flag=--network=x, not {flag!r}.")
            if flag[2:].partition("=")[0] in _RESERVED_FLAGS:
                raise UserError(f"--create-flag={flag}: the launcher decides that flag itself. Leave it out.")


@dataclasses.dataclass(frozen=True)
class Sighting:
    """A machine as Google Cloud described it at one moment."""

    phase: Phase
    state: str = ""
    accelerator: str = ""
    workers: int = 0
    ours: bool = False
    queued: bool = False
    reason: str = ""
    no_room: bool = False  # The request failed only because the zone is full.

    @property
    def undeletable(self) -> bool:
        return self.queued and self.state in _UNDELETABLE


@dataclasses.dataclass(frozen=True)
class Machine:
    """A TPU VM's name and zone, whether or not it exists."""

    name: str
    zone: Zone

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?", self.name):
            raise UserError(
                f"--name {self.name!r} cannot name a VM. Use up to 63 lower-case letters, digits and "
                "hyphens, with a letter first and no hyphen last."
            )

    def hint(self, action: str) -> str:
        """Returns the `mtl-jax launch` command that does `action` to this machine."""
        private = ["--internal-ip"] if self.zone.internal_ip else []
        return shlex.join(["mtl-jax", "launch", action, f"--name={self.name}", *self.zone.flags, *private])

    def describe_command(self, queued: bool) -> Command:
        return self.zone.command(_group(queued), "describe", self.name, "--format=json")

    def create_command(self, order: Order) -> Command:
        runtime = order.accelerator.runtime
        queue_flags = [f"--node-id={self.name}", f"--runtime-version={runtime}"]
        return self.zone.command(
            _group(order.queued),
            "create",
            self.name,
            f"--accelerator-type={order.accelerator.name}",
            *(queue_flags if order.queued else [f"--version={runtime}"]),
            *(["--spot"] if order.spot else []),
            f"--labels={_LABEL}={_OWNER}",
            *order.flags,
        )

    def delete_command(self, queued: bool) -> Command:
        return self.zone.command(_group(queued), "delete", self.name, *(["--force"] if queued else []))

    def look(self) -> Sighting:
        """Asks Google Cloud for the machine's present state."""
        node = gcloud.fetch(self.describe_command(queued=False))
        request = None
        if node is None or node.get("queuedResource"):
            request = gcloud.fetch(self.describe_command(queued=True))
        if request and _node_spec(request).get("nodeId") != self.name:
            request = None  # Of the same name, but for another VM.
        return _sighting(node, request)

    def create(self, order: Order) -> None:
        verb = "Queueing" if order.queued else "Creating"
        logger.info(f"{verb} {self.name}, a {order.accelerator.name} in {self.zone.name}.")
        gcloud.run(self.create_command(order), _SLOW)

    def delete(self) -> bool:
        """Deletes the VM and its queued resource, if the launcher made them. Returns False if absent."""
        seen = self.look()
        if seen.phase is Phase.ABSENT:
            return False
        if not seen.ours:
            raise UserError(
                f"{self.name} was not created by mtl-jax, so mtl-jax will not delete it. If you are sure:\n"
                f"  {shlex.join(self.delete_command(seen.queued))}"
            )
        try:
            self._delete_when_allowed(seen)
        except GcloudError as error:
            raise GcloudError(f"{error}\n{self._undeleted()}") from None
        except KeyboardInterrupt:
            logger.warning(self._undeleted())
            raise
        return True

    def _delete_when_allowed(self, seen: Sighting) -> None:
        """Waits out a request's provisioning, and deletes it. Left alone, it would become a VM that bills."""
        for _ in range(_SLOW // _SECONDS_BETWEEN_LOOKS):
            if seen.phase is Phase.ABSENT or not seen.ours:  # Someone else has deleted ours meanwhile.
                return
            if not seen.undeletable:
                logger.info(f"Deleting {self.name}.")
                try:
                    gcloud.run(self.delete_command(seen.queued), _SLOW)
                    return
                except GcloudError:
                    if not (seen := self.look()).undeletable:  # Provisioning can begin at any moment.
                        raise
            logger.info(f"{self.name} cannot be deleted while it is {seen.state}. Waiting to delete it.")
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            seen = self.look()
        raise RunError(f"{self.name} is still {seen.state} after an hour. {self._undeleted()}")

    def _undeleted(self) -> str:
        return f"{self.name} may remain, and may go on to cost money. Run again:\n  {self.hint('delete')}"

    def bill(self, seen: Sighting) -> str:
        """Returns a sentence on whether this machine costs money, and how to end that."""
        if seen.phase is Phase.ABSENT:
            return f"There is no {self.name} in {self.zone.name}, so it costs nothing."
        title = f"{self.name} ({seen.accelerator}, {self.zone.name}) is {seen.state}"
        if seen.phase is Phase.DELETING:
            return f"{title}."
        cost = {
            Phase.READY: "costs money until it is deleted",
            Phase.PENDING: "will cost money from when it is ready until it is deleted",
        }.get(seen.phase, "may hold quota until it is deleted")
        if not seen.ours:
            return f"{title} and {cost}. mtl-jax did not create it and will not delete it."
        return f"{title} and {cost}:\n  {self.hint('delete')}"


def survey(zone: Zone) -> dict[str, Sighting]:
    """Returns every TPU VM and queued resource in a zone, by the VM's name."""
    nodes, requests = (
        gcloud.fetch(zone.command(_group(queued), "list", "--format=json")) for queued in (False, True)
    )
    if nodes is None or requests is None:
        raise UserError(f"Google Cloud cannot find {zone.name} or the project. Check --zone and --project.")
    by_name = {node["name"].rpartition("/")[2]: node for node in nodes}
    queue = {_node_spec(item).get("nodeId") or item["name"].rpartition("/")[2]: item for item in requests}
    return {name: _sighting(by_name.get(name), queue.get(name)) for name in sorted(by_name | queue)}


def lacks_capacity(message: str, code: int | None = None) -> bool:
    """Returns whether an error says that the zone is full. A lack of quota has the same code."""
    exhausted = code == _RESOURCE_EXHAUSTED or re.search(r'"code": 8\b|RESOURCE_EXHAUSTED', message)
    return bool(exhausted) and "quota" not in message.lower()


def _group(queued: bool) -> str:
    return "queued-resources" if queued else "tpu-vm"


def _node_spec(request: dict[str, Any]) -> dict[str, Any]:
    return (request.get("tpu", {}).get("nodeSpec") or [{}])[0]


def _sighting(node: dict[str, Any] | None, request: dict[str, Any] | None) -> Sighting:
    """Returns a machine's state, from gcloud's descriptions of its VM and of its queued resource."""
    parts = ([node] if node else []) + ([_node_spec(request).get("node", {})] if request else [])
    if not parts:
        return Sighting(Phase.ABSENT)
    queue = request.get("state", {}) if request else {}
    # The queued resource knows more than its VM, except while it is active.
    if node and queue.get("state", "ACTIVE") == "ACTIVE":
        state = node.get("state", "STATE_UNSPECIFIED")
        phase = _VM_PHASES.get(state, Phase.PENDING)
        if request and phase is Phase.DELETING:
            phase = Phase.PENDING  # The queued resource is about to say who did it.
    else:
        state = queue.get("state", "STATE_UNSPECIFIED")
        if state in ("SUSPENDING", "SUSPENDED"):
            phase = Phase.WITHDRAWN if queue.get("stateInitiator") == "USER" else Phase.PREEMPTED
        else:
            phase = {"FAILED": Phase.REFUSED, "DELETING": Phase.DELETING}.get(state, Phase.PENDING)
    error = queue.get("failedData", {}).get("error", {})
    # Each worker has an endpoint on every network, and gcloud connects to the first of each.
    networks = len(parts[0].get("networkConfigs", [])) or 1
    return Sighting(
        phase,
        state,
        accelerator=parts[0].get("acceleratorType", ""),
        workers=len(parts[0].get("networkEndpoints", [])[::networks]),
        ours=all(part.get("labels", {}).get(_LABEL) == _OWNER for part in parts),
        queued=request is not None,
        reason=error.get("message", ""),
        no_room=phase is Phase.REFUSED and lacks_capacity(error.get("message", ""), error.get("code")),
    )
