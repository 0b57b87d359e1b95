"""The parts of a report about how a run's tasks bear on each other."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.relations import distances_at
from mtl_jax.evaluation.results import final_split
from mtl_jax.methods import method_of
from mtl_jax.report.charts import Curve, chart, colours
from mtl_jax.report.page import Block, Cell, Gallery, Number, Section, Table
from mtl_jax.report.probes import EXAMPLES, GRADIENTS, LABELS, Matrix
from mtl_jax.runs.files import RELATIONS
from mtl_jax.study.folder import Run

TABLE_FILES = re.compile(rf"{GRADIENTS}|{LABELS}|gates|distances_block\d+|covariances\d+")
_LARGEST_MATRIX, _PAIRS_LISTED = 40, 20
_LATER_POSITION = 16
_POSITIONS, _LABEL_PAIRS, _FEWEST_SENTENCES = 20, 12, 10


def sharing_sections(run: Run, probes: Mapping[str, Matrix | str]) -> list[Section]:
    """Returns the sections on sharing that apply to the run. `probes` are what `probe` returns."""
    parts = {
        "Which tasks help each other": _gradients(probes.get(GRADIENTS)),
        "Gates": _gates(run),
        "Label similarities": _labels(probes.get(LABELS)),
        "Task-adaptive activations": _activations(run),
        "Labels by position": _covariances(run),
    }
    return [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]


def _matrix(
    title: str, names: Sequence[str], values: np.ndarray, file: str, form: str = ".2f", centre: float = 0
) -> Table:
    """Returns `values` [n, n] as a table without its diagonal. The farthest from `centre` is shaded most."""
    values = np.where(np.eye(len(names), dtype=bool), np.nan, values)
    farthest = float(np.nan_to_num(np.abs(values - centre)).max()) or 1.0

    def cell(value: float) -> Number:
        return Number(None) if np.isnan(value) else Number(value, form, (value - centre) / farthest)

    rows: list[list[Cell]] = [
        [name, *map(cell, row)] for name, row in zip(names, values.tolist(), strict=True)
    ]
    return Table(title, ["", *names], rows, file, matrix=True)


def _gradients(matrix: Matrix | str | None) -> Iterator[Block]:
    if isinstance(matrix, str):
        yield f"The cosines of the tasks' gradients are not shown. {matrix}"
    elif matrix:
        yield (
            f"At the best checkpoint, on up to {EXAMPLES} training examples a task. Above 0, a step for one "
            "task also lowers the other's loss; below 0, it raises it. This is one point of one run: it "
            "suggests which tasks to train together, and a study decides."
        )
        title = "The cosine of the tasks' gradients on the shared parameters"
        yield _matrix(title, matrix["names"], np.array(matrix["cosine"], float), GRADIENTS)
        if any(None in row for row in matrix["cosine"]):
            yield "An empty row is a task with no gradient there: its loss is 0, or a layer has saturated."


def _gates(run: Run) -> Iterator[Block]:
    if not any(key.startswith("gate/") for line in run.lines for key in line):
        return
    training = run.results.train
    if "first_stage" in training:
        best = training["first_stage"]["best_step"]
    else:
        best = next(iter(training["best_step"].values()))
    lines = [line for line in run.lines if line["step"] <= best]
    latest = {key: value for line in lines for key, value in line.items()}
    gates = [[latest.get(f"gate/{task}/{source}") for source in run.main] for task in run.main]
    values = np.array(gates, float)
    yield "How much of each column's tower a row's task lets in, from 0 to 1. Gates start near 0.5."
    yield _matrix("The mean gate, just before the best checkpoint", run.main, values, "gates", centre=0.5)


def _labels(matrix: Matrix | str | None) -> Iterator[Block]:
    if isinstance(matrix, str):
        yield f"The label embedding is not shown. {matrix}"
    elif matrix:
        names, cosines = matrix["names"], np.array(matrix["cosine"], float)
        if len(names) <= _LARGEST_MATRIX:
            yield _matrix("The cosine of the labels' embeddings", names, cosines, LABELS)
            return
        first, second = np.triu_indices(len(names), 1)
        rows: list[list[Cell]] = [
            [names[first[at]], names[second[at]], Number(float(cosines[first[at], second[at]]), ".2f")]
            for at in np.argsort(-cosines[first, second])[:_PAIRS_LISTED]
        ]
        yield Table("The labels whose embeddings are most alike", ["label", "label", "cosine"], rows, LABELS)


def activation(alpha: np.ndarray, beta: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Returns Yang's Eq. 2 at one position: alpha [T, M], beta [M] and inputs [H] give [T, H]."""
    return np.maximum(inputs, 0) + alpha @ np.maximum(beta[:, None] - inputs, 0)


def _activations(run: Run) -> Iterator[Block]:
    if not method_of(run.config).learns_relations:
        return
    if not run.store.exists(RELATIONS):
        yield f"They cannot be shown, as the run's {RELATIONS} is gone."
        return
    relations = run.store.read_json(RELATIONS)
    alpha, beta = np.array(relations["alpha"]), np.array(relations["beta"])
    weights = np.trim_zeros(np.array(relations.get("reach", np.ones(alpha.shape[1]))), "b")
    names, positions = relations["tasks"], len(weights)
    palette, inputs = colours(names), np.linspace(-1.5, 1.5, 61)

    def by_task(x: np.ndarray, rows: np.ndarray) -> list[Curve]:
        return [Curve(x, row, palette[name]) for name, row in zip(names, rows, strict=True)]

    charts, matrices = [], []
    for block in range(len(alpha)):
        title = f"Block {block + 1}"
        first = activation(alpha[block, 0], beta[block, 0], inputs)
        charts.append(chart(f"{title}: F(h) at position 1", by_task(inputs, first), "h"))
        for position in (1, min(_LATER_POSITION, positions)):
            change = activation(alpha[block, position - 1], beta[block, position - 1], inputs) - inputs
            charts.append(chart(f"{title}: F(h) − h at position {position}", by_task(inputs, change), "h"))
        if len(names) > 1:
            mean, others = np.zeros((len(names), len(names))), np.zeros((len(names), positions))
            for position, weight in enumerate(weights / weights.sum()):
                distances = distances_at(relations, block, position)
                mean += weight * distances
                others[:, position] = distances.sum(1) / (len(names) - 1)
            apart = by_task(np.arange(1, positions + 1), others)
            charts.append(chart(f"{title}: distance to the others", apart, "position"))
            file = f"distances_block{block + 1}"
            matrices.append(_matrix(f"{title}: distance", names, mean, file, ".2g"))
    yield (
        "Each task passes a block's output h through its own function F, which starts as the identity. Tasks "
        "whose functions stay close share that block. The matrices are means over positions"
        + (", each as often as the training texts reach it." if "reach" in relations else ".")
    )
    yield Gallery(charts, list(palette.items()))
    yield Gallery(matrices)


def label_covariances(first: Outcome, second: Outcome) -> np.ndarray | None:
    """Returns the covariance of two tasks' labels at each word position, as in Yang's Figure 1.

    The result is [positions, first's labels, second's labels], over the sentences that both tasks label. It
    is None if those are too few.
    """
    assert first.offsets is not None
    assert second.offsets is not None
    _, first_rows, second_rows = np.intersect1d(first.text_keys, second.text_keys, return_indices=True)
    lengths = np.diff(first.offsets)[first_rows]
    lengths[lengths != np.diff(second.offsets)[second_rows]] = 0  # Two texts with one checksum.
    covariances = []
    for position in range(_POSITIONS):
        long_enough = lengths > position
        if (count := long_enough.sum()) < _FEWEST_SENTENCES:
            break
        first_labels = first.gold[first.offsets[first_rows[long_enough]] + position]
        second_labels = second.gold[second.offsets[second_rows[long_enough]] + position]
        joint = np.zeros((len(first.labels), len(second.labels)))
        np.add.at(joint, (first_labels, second_labels), 1 / count)
        covariances.append(joint - np.outer(joint.sum(1), joint.sum(0)))
    return np.array(covariances) if covariances else None


def _covariances(run: Run) -> Iterator[Block]:
    outcomes = run.outcomes[final_split(run.outcomes)]
    tagging = [name for name, task in outcomes.items() if task.offsets is not None and task.gold.ndim == 1]
    tables: list[Table] = []
    for one, two in itertools.combinations(tagging, 2):
        first, second = outcomes[one], outcomes[two]
        if (covariances := label_covariances(first, second)) is None:
            continue
        largest, magnitudes = float(np.abs(covariances).max()) or 1.0, np.abs(covariances).mean(0)
        rows: list[list[Cell]] = []
        for pair in np.argsort(-magnitudes, axis=None)[:_LABEL_PAIRS]:
            row, column = divmod(int(pair), len(second.labels))
            cells = [Number(value, "z.2f", value / largest) for value in covariances[:, row, column].tolist()]
            rows.append([str(first.labels[row]), str(second.labels[column]), *cells])
        header = [one, two, *(str(position + 1) for position in range(len(covariances)))]
        tables.append(Table(f"{one} and {two}", header, rows, f"covariances{len(tables) + 1}", matrix=True))
    if tables:
        yield (
            "The covariance of two tasks' right labels at each word position, in the test sentences they "
            "have in common, for the pairs of labels where it is largest. Where it varies along a row, the "
            "tasks' relation depends on the position, which is what the htan methods are for."
        )
        yield from tables
