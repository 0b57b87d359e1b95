"""What fits the stages of a run. Each method names its fitter, so that `run` serves them all."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import optax

from mtl_jax.data.corpus import Corpus
from mtl_jax.data.seen import NOTHING_SEEN, SeenTexts
from mtl_jax.evaluation.results import Diagnostic
from mtl_jax.evaluation.scored import Scored
from mtl_jax.experiment.resolve import Resolved
from mtl_jax.kinds.base import Predictions
from mtl_jax.models.base import EMBEDDING, Params
from mtl_jax.registry import Registry
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.spec import ModelSpec, Stage
from mtl_jax.system.devices import Devices
from mtl_jax.tasks import Task
from mtl_jax.tracking.records import Records
from mtl_jax.training.callbacks import Callback

FITTERS: "Registry[Fitter]" = Registry(
    "fitter",
    {
        "gradient": "mtl_jax.experiment.gradient_fitter:GradientFitter",
        "tfidf": "mtl_jax.experiment.linear_fitters:TfidfFitter",
        "tfidf-pooled": "mtl_jax.experiment.linear_fitters:PooledTfidfFitter",
        "frozen": "mtl_jax.experiment.linear_fitters:FrozenFitter",
        "contrastive": "mtl_jax.experiment.linear_fitters:ContrastiveFitter",
    },
)


@dataclasses.dataclass(frozen=True)
class Options:
    """What a run takes besides its config."""

    devices: Devices
    callbacks: Sequence[Callback] = ()
    optimizer: optax.GradientTransformation | None = None
    profile: bool = False
    # Whether this is one of several models that are chosen among. It leaves its test rows alone, and keeps
    # its predictions on dev.
    trial: bool = False
    study: str | None = None  # The name of the one that it is part of, for the trackers.


class Fitter:
    """Makes a run's model, fits its stages, and predicts with the result. `run` calls it in this order."""

    resumes: ClassVar[bool] = False  # Whether it can go on from a checkpoint.
    spec: ModelSpec

    def __init__(self, resolved: Resolved, folder: Folder, options: Options) -> None:
        self.config, self.corpus, self.folder, self.options = (
            resolved.config,
            resolved.corpus,
            folder,
            options,
        )
        self._sizes: dict[int, tuple[int, int]] = {}  # By stage: all parameters, and those of the embedding.

    @property
    def splits_in_use(self) -> Corpus:
        """The corpus with only the splits that are fitted or scored."""
        return self.corpus.with_splits("train", "dev") if self.options.trial else self.corpus

    def create(self) -> None:
        """Sets `spec` for a new run."""
        raise NotImplementedError

    def open(self, stored: ModelSpec) -> None:
        """Sets `spec` for a run that goes on."""
        raise NotImplementedError

    def further_texts(self) -> SeenTexts:
        """Returns the texts that it learns from besides those of the corpus."""
        return NOTHING_SEEN

    def write_start(self) -> None:
        """Adds files of its own to a new folder."""

    def fitting(self, records: Records) -> contextlib.AbstractContextManager[None]:
        """Returns the context in which all stages are fitted. Any curves go to `records`."""
        return contextlib.nullcontext()

    def fit(self, stage: Stage) -> None:
        """Fits one stage, and leaves its parameters in the stage's checkpoints."""
        raise NotImplementedError

    def predictions(self, task: Task, split: str) -> Predictions:
        """Returns a task's predictions on rows that the model was not fitted to."""
        raise NotImplementedError

    def steps_by_task(self) -> dict[str, int]:
        """Returns how many steps each task took part in, if there were steps."""
        return {}

    def diagnostics(self, scored: Scored) -> list[Diagnostic]:
        """Returns the warnings that only this way of fitting has cause for."""
        return []

    def summary(self) -> dict[str, Any]:
        """Returns the entry `train` of the results."""
        parameters, in_embeddings = map(sum, zip(*self._sizes.values(), strict=True))
        return {"parameters": parameters, "embedding_parameters": in_embeddings}

    def write_end(self) -> None:
        """Adds files of its own to a folder whose run is about to be finished."""

    def _count_parameters(self, stage: Stage, params: Params) -> None:
        self._sizes[stage.index] = sum(leaf.size for leaf in jax.tree.leaves(params)), params[EMBEDDING].size
