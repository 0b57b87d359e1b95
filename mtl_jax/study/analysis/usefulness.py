"""Which models of a run or a study learnt nothing, from their saved predictions and warnings."""

from collections.abc import Iterator, Mapping, Sequence

from mtl_jax.evaluation import diagnostics
from mtl_jax.evaluation.diagnostics import Standing
from mtl_jax.evaluation.outcomes import Outcome
from mtl_jax.evaluation.results import Diagnostic, TaskScores
from mtl_jax.study.analysis.conclusion import listed
from mtl_jax.study.folder import Run, Scores
from mtl_jax.tasks import Task

Standings = Mapping[str, Mapping[str, Sequence[Standing]]]  # By model and task, one for each seed.


def judged(run: Run) -> tuple[list[Diagnostic], TaskScores]:
    """Returns a run's warnings and majority scores. A run of format 1 gets what its predictions show."""
    if run.results.diagnostics is not None:
        return run.results.diagnostics, run.results.majority
    tasks = [run.tasks[name] for name in run.main if name in run.outcomes.get("test", {})]
    standings = {task: _standing(task, run, None) for task in tasks}
    warnings = [w for task in tasks for w in diagnostics.of_outcomes(task, run.outcomes, standings[task])]
    majority = {task.name: standing.majority for task, standing in standings.items() if standing.majority}
    return warnings, majority


def standings_of(tasks: Mapping[str, Task], models: Mapping[str, Sequence[Scores]]) -> Standings:
    """Compares each run with the majority answer, whose score is known exactly if any run recorded it."""
    runs = [run for seeds in models.values() for run in seeds]
    majority = {task: scores for run in runs for task, scores in run.results.majority.items()}
    return {
        model: {
            name: [_standing(task, run, majority.get(name)) for run in seeds]
            for name, task in tasks.items()
            if name in seeds[0].outcomes["test"]
        }
        for model, seeds in models.items()
    }


def learnt(seeds: Sequence[Standing]) -> bool:
    """Returns whether a model learnt its task in most of its seeds."""
    return 2 * sum(standing.fault is None for standing in seeds) > len(seeds)


def study_warnings(
    tasks: Mapping[str, Task], models: Mapping[str, Sequence[Scores]], standings: Standings
) -> Iterator[Diagnostic]:
    """Yields each cause once for a task, however many methods and seeds have it."""
    outcomes = next(iter(models.values()))[0].outcomes
    for name, task in tasks.items():
        by_model = {model: by_task[name] for model, by_task in standings.items() if name in by_task}
        yield from diagnostics.too_few_rows(task, outcomes)
        yield from _useless(task, by_model, outcomes["test"][name])
        yield from _recorded(name, models)


def _standing(task: Task, run: Scores, majority: dict[str, float] | None) -> Standing:
    """Compares a run with dev's commonest answer, since no run keeps its training answers."""
    gold = (run.outcomes.get("dev", {}).get(task.name) or run.outcomes["test"][task.name]).gold
    if task.labels and gold.ndim == 1 and gold.dtype.kind in "iu":
        gold = gold[gold < len(task.labels)]  # The others are labels that training never saw.
    return diagnostics.standing(task, run.outcomes, gold, majority)


def _useless(task: Task, by_model: Mapping[str, Sequence[Standing]], test: Outcome) -> Iterator[Diagnostic]:
    """Yields one warning that names the models which did not learn the task, if there are any."""
    constant: list[str] = []
    behind: list[str] = []
    for model, seeds in by_model.items():
        if faults := [standing.fault for standing in seeds if standing.fault]:
            name = model if len(faults) == len(seeds) else f"{model} ({len(faults)} of {len(seeds)} seeds)"
            (constant if set(faults) == {"constant"} else behind).append(name)
    clauses = []
    if constant:
        clauses.append(f"{listed(constant)} gave a constant answer")
    if behind:
        clauses.append(f"{listed(behind)} did not beat the majority by more than chance")
    if clauses:
        majority = next(iter(by_model.values()))[0].majority
        figure = f" The majority's test {task.metric} is {majority[task.metric]:.4f}." if majority else ""
        code = "no_better_than_majority" if behind else "constant_answer"
        yield Diagnostic(task.name, code, f"{', and '.join(clauses)}.{figure} {diagnostics.cure(task, test)}")


def _recorded(task: str, models: Mapping[str, Sequence[Scores]]) -> Iterator[Diagnostic]:
    """Yields the runs' warnings that predictions cannot show, one for each code."""
    causes: dict[str, tuple[str, dict[str, None]]] = {}
    for model, seeds in models.items():
        for warning in (warning for run in seeds for warning in run.results.diagnostics or ()):
            if warning.task == task and warning.code not in diagnostics.OF_OUTCOMES:
                causes.setdefault(warning.code, (warning.message, {}))[1][model] = None
    for code, (message, affected) in causes.items():
        yield Diagnostic(task, code, f"under {listed(affected)}, {message}")
