"""Recording a profile of a few steps, for XProf or Perfetto."""

import logging
import tempfile
from pathlib import Path

import jax

from mtl_jax.runs.storage import Store

logger = logging.getLogger(__name__)


class Profiler:
    """Records the 10 steps that follow the first 10 of this process, or as many of them as there are."""

    def __init__(self, store: Store | None) -> None:
        self._store, self._steps = store, 0
        self.recorded = False
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def before_step(self, state: object) -> None:
        if self._store and self._steps in (10, 20):
            jax.block_until_ready(state)
            if self._steps == 10:
                self._scratch = tempfile.TemporaryDirectory()
                jax.profiler.start_trace(self._scratch.name, create_perfetto_trace=True)
            else:
                self.close()
        self._steps += 1

    def close(self) -> None:
        scratch, self._scratch = self._scratch, None
        if scratch and self._store:
            jax.profiler.stop_trace()
            with scratch as folder:
                for path in filter(Path.is_file, Path(folder).rglob("*")):
                    self._store.write(path.relative_to(folder).as_posix(), path.read_bytes())
            self.recorded = True
            logger.info(f"The profile is in {self._store}.")
