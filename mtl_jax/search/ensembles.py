"""Finds whether the mean of a few trials beats the best one, and writes such an ensemble as a folder."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

from mtl_jax.data.seen import NOTHING_SEEN
from mtl_jax.evaluation.outcomes import read_dev_predictions
from mtl_jax.evaluation.scored import Scored
from mtl_jax.evaluation.statistics import Difference
from mtl_jax.kinds import kind_of
from mtl_jax.runs.files import DEV_PREDICTIONS, MEMBERS
from mtl_jax.runs.folder import Folder
from mtl_jax.runs.weights import write_weights
from mtl_jax.search.choosing import Trial, lead
from mtl_jax.search.trials import Trials, trial_folder

_MOST_MEMBERS = 3
_LEAST_GAIN = 0.005  # On dev. Each further member makes every answer slower.


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """Trials whose mean answers some tasks."""

    members: list[str]
    scored: Scored  # On dev.
    gain: Difference  # Over the first member.


def best_ensemble(trials: Trials, chosen: Trial, tasks: Sequence[str], serving: set[str]) -> Ensemble | None:
    """Returns the chosen trial with the next best one or two, if that wins on dev and there is time.

    `serving` are the trials that must answer the test rows anyway.
    """
    able = [
        trial
        for trial in trials.scored.values()
        if all(map(trial.tells_apart, tasks))
        and trial_folder(trials.folder, trial.name).store.exists(DEV_PREDICTIONS)
    ]
    if chosen.name not in (trial.name for trial in able):
        return None
    members, ensembles = [chosen.name], []
    for trial in sorted(able, key=lambda trial: -sum(map(trial.scores("dev").__getitem__, tasks))):
        needed = trials.scoring_seconds({*serving, *members, trial.name})
        if trial.name == chosen.name or len(members) == _MOST_MEMBERS or needed > trials.clock.left:
            continue
        members = [*members, trial.name]
        if (scored := _score_on_dev(trials, members, chosen, tasks)) is None:
            return None
        together = Trial("ensemble", scored.tasks, scored.outcomes["dev"], {})
        ensembles.append(Ensemble(members, scored, lead(together, chosen, tasks)[0]))
    winning = [each for each in ensembles if each.gain.value > max(each.gain.error, _LEAST_GAIN)]
    return max(winning, key=lambda each: each.gain.value, default=None)


def _score_on_dev(trials: Trials, members: list[str], chosen: Trial, tasks: Sequence[str]) -> Scored | None:
    predictions = [read_dev_predictions(trial_folder(trials.folder, name).store) for name in members]
    scored = Scored({name: chosen.tasks[name] for name in tasks})
    tokenizer = trial_folder(trials.folder, chosen.name).spec().tokenizer
    for name in tasks:
        task = scored.tasks[name]
        if (mean := kind_of(task).mean_of(task, [member[name] for member in predictions])) is None:
            return None
        scored.add(name, trials.corpus.data[name], "dev", tokenizer, mean)
    return scored


def write_ensemble(ensemble: Ensemble, search: Folder, target: Folder) -> None:
    """Writes a folder that holds each member's best weights, so that it does not need the trials."""
    sources = [trial_folder(search, name) for name in ensemble.members]
    target.write_config(sources[0].config())
    for number, source in enumerate(sources):
        member, spec = Folder(target.store / MEMBERS / str(number)), source.spec()
        member.write(spec, source.fingerprints(), "export")
        member.write_seen_texts(source.seen_texts() or NOTHING_SEEN, NOTHING_SEEN)
        for stage in spec.stages:
            write_weights(member.store, stage.index, source.variables(stage))
    seen = functools.reduce(operator.or_, (source.seen_texts() or NOTHING_SEEN for source in sources))
    target.write_seen_texts(seen, NOTHING_SEEN)
    target.write_parts(ensemble.scored.tasks, {}, sources[0].fingerprints())
