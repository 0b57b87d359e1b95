"""The program that each task of a Slurm array runs: `slurm_task FOLDER PLATFORM DEVICES`."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

from mtl_jax.errors import Interrupted
from mtl_jax.system.atomic import replacing
from mtl_jax.system.runtime import configure_for

_MOST_REQUEUES = 20


def main(folder: Path, platform: str, devices: int) -> int:
    """Trains the task's job, and writes its outcome. Near the time limit it saves and requeues."""
    number, out_of_time = os.environ["SLURM_ARRAY_TASK_ID"], list[bool]()

    def save_and_stop(*_: object) -> None:
        out_of_time.append(True)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGUSR1, save_and_stop)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mtl_jax").setLevel(logging.INFO)
    configure_for(platform, devices)
    from mtl_jax.study.executors.base import Job

    try:
        failure = Job.from_json((folder / f"{number}.job").read_text()).run(devices)
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        if out_of_time and int(os.environ.get("SLURM_RESTART_COUNT", 0)) < _MOST_REQUEUES:
            task = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{number}"
            subprocess.run(["scontrol", "requeue", task], check=False)
        return stop.status
    with replacing(folder / f"{number}.outcome") as draft:
        draft.write_text(json.dumps(failure))
    return int(failure is not None)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
