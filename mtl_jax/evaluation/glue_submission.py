"""The zip of test predictions that the GLUE server takes."""

import logging
import math
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from mtl_jax.config import Config
from mtl_jax.data.files import read_unlabelled
from mtl_jax.data.public.catalogue import known_set
from mtl_jax.data.public.glue import HIDDEN_TESTS, HiddenTest
from mtl_jax.data.public.locate import locate
from mtl_jax.errors import UserError
from mtl_jax.system.atomic import replacing

logger = logging.getLogger(__name__)

_CHUNK = 20_000  # Rows predicted at a time. QQP has 390,965.


class Answerer(Protocol):
    """The part of `Model` that a submission needs."""

    @property
    def config(self) -> Config: ...

    def predict(self, task: str, inputs: Sequence[Any], /) -> list[dict[str, Any]]: ...


class Submission(NamedTuple):
    written: dict[str, int]  # Each file's rows.
    missing: dict[str, str]  # Why each other file could not be made.


def write_submission(model: Answerer, out: Path) -> Submission:
    """Writes every file that the model and the test rows at hand allow. None is ever filled with guesses."""
    tasks: dict[str, str] = {}
    for name, settings in model.config.tasks.items():
        if public := known_set(settings.dataset or ""):
            tasks.setdefault(public.name, name)
    if not any(test.dataset in tasks for test in HIDDEN_TESTS.values()):
        raise UserError("This run has no task whose `dataset` is GLUE's. Train one with the config `glue`.")
    if out.is_dir():
        raise UserError(f"{out} is a folder. Give --out a file's name, such as {out / 'submission.zip'}.")
    result = Submission({}, {})
    try:
        with replacing(out) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            for stem, test in HIDDEN_TESTS.items():
                name = f"{stem}.tsv"
                try:
                    answers = _answers(model, tasks, test, name)
                except UserError as error:
                    result.missing[name] = str(error)
                else:
                    rows = (f"{index}\t{answer}\n" for index, answer in enumerate(answers))
                    archive.writestr(name, "index\tprediction\n" + "".join(rows))
                    result.written[name] = len(answers)
            if not result.written:
                causes = map(": ".join, result.missing.items())
                raise UserError("\n".join(["No file could be made.", *causes]))
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}. Give --out another place.") from None
    return result


def _answers(model: Answerer, tasks: dict[str, str], test: HiddenTest, name: str) -> list[str]:
    """Returns the answers to one test file. `tasks` has the run's task for each data set."""
    dataset, renamed = test.dataset, dict[str, str]()
    if dataset not in tasks and test.stand_in and test.stand_in[0] in tasks:
        dataset, renamed = test.stand_in
        logger.info(f"The run has no task with dataset={test.dataset}, so {tasks[dataset]} answers {name}.")
    if dataset not in tasks:
        raise UserError(f"The run has no task with dataset={test.dataset}.")
    task = tasks[dataset]
    place = model.config.tasks[task].path
    if renamed and place:  # The stand-in's folder has a test file of the same name.
        place = str(Path(place).parent / Path(test.file.path).parent.name)
    path = locate(test.file, place)
    examples = read_unlabelled(path, test.reading)
    if len(examples) != test.rows:
        logger.warning(f"{path} has {len(examples)} rows, and the server expects {test.rows} in {name}.")
    logger.info(f"Predicting {name}: {len(examples)} rows.")
    inputs: Sequence[Any] = examples.texts
    if examples.seconds is not None:
        inputs = list(zip(examples.texts, examples.seconds, strict=True))
    return [
        _answer(prediction, test, renamed)
        for start in range(0, len(inputs), _CHUNK)
        for prediction in model.predict(task, inputs[start : start + _CHUNK])
    ]


def _answer(prediction: dict[str, Any], test: HiddenTest, renamed: dict[str, str]) -> str:
    if not test.labels:
        if not math.isfinite(prediction["score"]):
            raise UserError("The model predicts scores that are not finite. Train it again.")
        return f"{min(max(0.0, prediction['score']), 5.0):.3f}"
    if (label := renamed.get(prediction["label"], prediction["label"])) not in test.labels:
        raise UserError(
            f"The model predicts {label!r}, but the server takes {', '.join(test.labels)}. "
            "Train it on files with the official labels."
        )
    return label
