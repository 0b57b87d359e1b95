"""The job that workers are sent: one archive, and the arguments that start it."""

import dataclasses
import hashlib
import io
import re
import shlex
import tarfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import mtl_jax
from mtl_jax.errors import UserError
from mtl_jax.system.places import shipped_folder

from .inputs import CODE, PUBLIC, Inputs, files_under, modules_under
from .requirements import worker_requirements

_CONFIG_FILE = """\
from pathlib import Path

from mtl_jax import Config


def get_config():
    return Config.model_validate_json(Path(__file__).with_name("config.json").read_bytes())
"""


@dataclasses.dataclass(frozen=True)
class Job:
    """A run or a study as the workers get it: its files, folder, variables and libraries."""

    inputs: Inputs
    workdir: str
    hosts: int
    environment: Mapping[str, str]
    libraries: Sequence[str]  # Besides our own.
    study: bool = False  # Whether it trains the config's `study`, with a run on each chip.
    profile: bool = False

    def __post_init__(self) -> None:
        in_bucket = re.match(r"gs://[a-z0-9][a-z0-9._-]+[a-z0-9]/[^/]", self.workdir)
        if not (in_bucket or self.workdir.startswith("/")) or not self.workdir.isprintable():
            raise UserError(
                f"--workdir {self.workdir!r} is no place for a run on a VM. Give gs://BUCKET/RUN, with the "
                "bucket's name in lower case."
            )

    @property
    def bucket(self) -> str | None:
        return self.workdir.split("/")[2] if self.workdir.startswith("gs://") else None

    @property
    def id(self) -> str:
        """A hash of the config and the folder, which tells this run from another on the same VM."""
        text = (
            self.inputs.config.model_dump_json() + self.workdir.rstrip("/") + ("study" if self.study else "")
        )
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @property
    def arguments(self) -> list[str]:
        """The arguments of `mtl-jax` on each worker, which puts its number in the place of `WORKER`."""
        if self.study:
            words = ["compare", "config.py", f"--workdir={self.workdir}", "--executor=local"]
            return [*words, f"--shard=WORKER/{self.hosts}"] if self.hosts > 1 else words
        flags = {"--distributed": self.hosts > 1, "--profile": self.profile}
        return ["train", "config.py", f"--workdir={self.workdir}", *filter(flags.get, flags)]

    @property
    def _further_libraries(self) -> list[str]:
        trackers = {"mlflow": "mlflow-skinny", "wandb": "wandb"}
        return [
            *(trackers[name] for name in self.inputs.config.train.trackers if name in trackers),
            *self.libraries,
        ]

    def contents(self) -> list[str]:
        """Describes what the archive holds. The variables' values are left out, as they may be secrets."""
        python, _ = worker_requirements()
        return [
            f"mtl_jax {mtl_jax.__version__} from {Path(mtl_jax.__file__).parent}",
            f"its requirements for Python {python}, and {', '.join(['jax[tpu]', *self._further_libraries])}",
            f"the config {self.inputs.config.model_dump_json(exclude_defaults=True)}",
            *(f"the variable {name}" for name in self.environment),
            *(f"{name} from {path}" for name, path in self.inputs.files.items()),
        ]

    def pack(self, archive: Path) -> None:
        """Writes the archive, with the config, the code, the requirements and the user's files."""
        python, requirements = worker_requirements()
        exports = [f"export {name}={shlex.quote(value)}\n" for name, value in self.environment.items()]
        texts = {
            "config.py": _CONFIG_FILE,
            "config.json": self.inputs.config.model_dump_json(indent=2, exclude_unset=True),
            "environment.sh": "".join([f'export MTL_JAX_DATA="$PWD/{PUBLIC}"\n', *exports]),
            "python-version": f"{python}\n",
            "requirements.txt": "".join(f"{line}\n" for line in [*requirements, *self._further_libraries]),
            # Read as text, which undoes the line ends of a checkout on Windows.
            "worker.sh": (shipped_folder("launch") / "worker.sh").read_text(),
        }
        archive.touch(mode=0o600)  # The variables may be secrets, and scp keeps the mode.
        try:
            with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
                for name, text in texts.items():
                    data, member = text.encode(errors="surrogateescape"), tarfile.TarInfo(name)
                    member.size, member.mtime, member.mode = len(data), int(time.time()), 0o600
                    tar.addfile(member, io.BytesIO(data))
                for name, path in (_package_files() | self.inputs.files).items():
                    tar.add(path, name)
        except OSError as error:
            raise UserError(
                f"Cannot pack the job: {error}. Check the file, and the room in TMPDIR."
            ) from None


def _package_files() -> dict[str, Path]:
    """Returns the package's files as a wheel lays them out, so that workers need no build and no index."""
    folders = {"": Path(mtl_jax.__file__).parent}
    folders |= {f"{name}/": shipped_folder(name) for name in ("configs", "launch")}
    return {
        f"{CODE}/mtl_jax/{prefix}{path.relative_to(folder).as_posix()}": path
        for prefix, folder in folders.items()
        # In a checkout, users keep files of their own beside the configs.
        for path in (modules_under(folder) if prefix == "configs/" else files_under(folder))
    }
