"""`mtl-jax`, with a mishap at a known step. The first argument is a JSON plan; see `helpers.start`."""

import contextlib
import itertools
import json
import os
import resource
import socket
import sys


def forbid_what_buckets_lack(root):
    """From now on, appending, updating in place, renaming, linking and locking under `root` are errors."""

    def inside(path):
        if isinstance(path, int):
            path = os.path.realpath(f"/proc/self/fd/{path}")
        return os.fsdecode(path).startswith(root)

    def audit(event, arguments):
        if event == "open":
            refused = arguments[2] & (os.O_APPEND | os.O_RDWR) and inside(arguments[0])
        elif event in ("os.rename", "os.link", "os.symlink"):
            refused = inside(arguments[0]) or inside(arguments[1])
        else:
            refused = event in ("fcntl.flock", "fcntl.lockf") and inside(arguments[0])
        if refused:
            print(f"a bucket has no {event}: {arguments}", file=sys.stderr, flush=True)
            os._exit(99)  # An exception could be swallowed.

    sys.addaudithook(audit)


def listening_addresses():
    for number in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError), socket.fromfd(number, socket.AF_INET6, socket.SOCK_STREAM) as own:
            if own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                yield own.getsockname()[0]


def run(plan, arguments):
    from mtl_jax.cli import main
    from mtl_jax.experiment import gradient_fitter
    from mtl_jax.runs.storage import Store

    count = itertools.count(1)

    class Eventful(gradient_fitter.ShowProgress):
        """Takes the place of a built-in callback, since every command that trains has that."""

        def on_step(self, loop):
            super().on_step(loop)
            if next(count) != plan.get("at"):
                return
            if plan.get("sockets"):
                print("listening:", json.dumps(list(listening_addresses())), file=sys.stderr, flush=True)
            if "file_size" in plan:
                loop.checkpoints.close()
                resource.setrlimit(resource.RLIMIT_FSIZE, (plan["file_size"],) * 2)
            if "signal" in plan:
                os.kill(os.getpid(), plan["signal"])

    gradient_fitter.ShowProgress = Eventful
    Store.heartbeat = 0.2
    if "bucket" in plan:
        forbid_what_buckets_lack(plan["bucket"])
    return main(arguments)


if __name__ == "__main__":
    sys.exit(run(json.loads(sys.argv[1]), sys.argv[2:]))
