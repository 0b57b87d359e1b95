"""An export's model card: what it answers, how well, what it was built on, and its limits."""

import re
from collections.abc import Iterator
from pathlib import PurePath

import numpy as np
import yaml

from mtl_jax import __version__
from mtl_jax.config import Config
from mtl_jax.data.hub_client import find_file
from mtl_jax.data.tokens.vectors import HUB
from mtl_jax.errors import UserError
from mtl_jax.evaluation.outcomes import Outcome, read_outcomes
from mtl_jax.evaluation.results import Results, final_split
from mtl_jax.evaluation.statistics import Sample, contrast, resample
from mtl_jax.inference.model import Model
from mtl_jax.runs.files import PREDICTIONS, RESULTS
from mtl_jax.runs.folder import Folder
from mtl_jax.shipping.checking import Change
from mtl_jax.tasks import Task

_MOST_LABELS = 200
_USE = {
    "jax": '    import mtl_jax\n    mtl_jax.load(FOLDER).predict_all(["a text"])',
    "onnx": (
        "With NumPy, ONNX Runtime, `regex` and `tokenizers`, and this folder on Python's path:\n\n"
        '    import predictor\n    predictor.load(FOLDER).predict_all(["a text"])'
    ),
}


def model_card(run: Folder, model: Model, format: str, int8: bool, changes: list[Change]) -> str:
    """Returns the card as Markdown. It has the names of tasks and labels, but no text and no path."""
    configs = [member.spec.config for name in model.tasks for member in model.predictors[name].members(name)]
    methods = ", ".join(dict.fromkeys(config.method for config in configs))
    form = {"jax": "JAX", "onnx": "ONNX in 8 bits" if int8 else "ONNX"}[format]
    sections = {
        "Tasks": "\n".join(map(_task_line, model.tasks.values())),
        "Scores": _scores(run, model),
        "Change from the run": "\n".join(f"- {_plain(str(change))}" for change in changes),
        "Built on": "\n".join(dict.fromkeys(f"- {_base(config)}" for config in configs)),
        "Limits": "\n".join(f"- {limit}" for limit in _limits(run, model, configs)),
        "Use": _USE[format],
    }
    head = f"# Model card\n\nThe method {methods}, exported by mtl_jax {__version__} for {form}.\n"
    return head + "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _plain(text: str) -> str:
    """Returns a user's name as Markdown that shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&!#~@$]|:(?=/)|(?<=www)\.)", r"\\\1", " ".join(text.split()))


def _task_line(task: Task) -> str:
    labels = ", ".join(map(_plain, task.labels[:_MOST_LABELS]))
    if len(task.labels) > _MOST_LABELS:
        labels += f" and {len(task.labels) - _MOST_LABELS:,} more"
    answers = f"Scores from {task.low:g} to {task.high:g}." if task.low < task.high else ""
    answers = f"Labels: {labels}." if task.labels else answers
    kind = f"{task.kind} of pairs of texts" if task.pair else task.kind
    return f"- **{_plain(task.name)}**: {kind}. {answers}".strip()


def _scores(run: Folder, model: Model) -> str:
    if run.step is not None or not (run.store.exists(RESULTS) and run.store.exists(PREDICTIONS)):
        return "This checkpoint has no test scores."
    outcomes = read_outcomes(run.store)
    rows = ["| Task | Split | Rows | Metric | Score | 95% interval |", "|---|---|---|---|---|---|"]
    for name, task in model.tasks.items():
        if name in outcomes[split := final_split([each for each in outcomes if name in outcomes[each]])]:
            outcome = outcomes[split][name]
            sample = _sample(task, outcome)
            low, high = np.clip(contrast([(1.0, sample)]).interval(), -1, 1)
            cells = (
                _plain(name),
                split,
                f"{len(outcome.text_keys):,}",
                _plain(task.metric),
                f"{sample.mean:.4f}",
            )
            rows.append(f"| {' | '.join(cells)} | {low:.4f} to {high:.4f} |")
    return (
        "\n".join(rows)
        + "\n\nThese are the run's scores. An interval covers the choice of rows, but not of the seed."
    )


def _sample(task: Task, outcome: Outcome) -> Sample:
    return resample({"run": {task.name: [outcome.scorer(task)]}}, {task.name: outcome.text_keys})["run"][
        task.name
    ]


def _base(config: Config) -> str:
    pretrained, vectors = config.model.pretrained, config.model.vectors
    if source := pretrained or (vectors.startswith(HUB) and vectors.removeprefix(HUB)):
        name = PurePath(source).name if PurePath(source).is_absolute() else source
        part = "encoder" if pretrained else "token table of"
        return f"The {part} {_plain(name)}. Licence: {_licence(source)}."
    if vectors in ("none", "auto"):
        return "No pretrained weights."
    licence = "ODC Public Domain Dedication and License" if vectors.startswith("glove.") else "not stated"
    return f"The word vectors {_plain(PurePath(vectors).name)}. Licence: {licence}."


def _licence(source: str) -> str:
    """Returns the licence that a model's own card states."""
    try:
        card = find_file(source, "README.md")
        front = card and re.match(
            r"---\n(.*?)\n---", card.read_text(encoding="utf-8", errors="replace"), re.DOTALL
        )
        stated = yaml.safe_load(front[1]) if front else {}
    except (UserError, yaml.YAMLError):
        return "not known, since that model's card could not be read"
    return (
        _plain(str(stated["license"])) if isinstance(stated, dict) and "license" in stated else "not stated"
    )


def _limits(run: Folder, model: Model, configs: list[Config]) -> Iterator[str]:
    yield "The scores hold for texts like those that it was trained on. It answers any other text too."
    for config in configs:
        if config.data.long_texts == "cut":
            yield f"Of a text of over {config.data.max_length} tokens, it reads only a part."
            break
    if any(config.synthetic for config in configs):
        yield "It was trained on made-up data."
    yield "Its vocabulary and weights may reveal words of the training texts."
    if not run.store.exists(RESULTS):
        yield "Its run had not finished training."
        return
    for diagnostic in Results.read(run.store).diagnostics or ():  # Their messages may quote a text.
        yield f"Training warned about {_plain(diagnostic.task)}: {diagnostic.code.replace('_', ' ')}."
