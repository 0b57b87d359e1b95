"""The papers' claims as gaps between methods, and the rule that turns their intervals into a verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.rows import Table
from mtl_jax.evaluation.statistics import contrast

HOLDS, FAILS, UNKNOWN, NOT_TESTED = "holds", "does not hold", "cannot tell", "not tested"
UNCONFIRMED = "unconfirmed"
AMAZON, GLUE = "amazon_small", "glue_small"
MINILM, EWT, SNIPS = "glue_sampled", "ewt_small", "snips_small"

Published = Mapping[str, Mapping[str, float]]  # By study and method, in percent.


class Measured(NamedTuple):
    gap: "Gap"
    published: float | None
    figures: tuple[float, float, float] | None = None  # The value and its interval,
    lack: str = ""  # or why there are none.
    confirmed: bool = True  # Whether every method in it has several seeds.

    @property
    def holds_published(self) -> bool | None:
        """Whether the published gap lies inside the interval, if there are both."""
        if self.published is None or self.figures is None:
            return None
        return self.figures[1] <= self.published <= self.figures[2]


class Gap(NamedTuple):
    """A weighted sum of methods' scores in one study."""

    study: str
    name: str
    weights: Mapping[str, float]

    def measure(self, table: Table, theirs: Mapping[str, float], comparisons: int) -> Measured:
        published = None
        if self.weights.keys() <= theirs.keys():
            published = sum(weight * theirs[method] for method, weight in self.weights.items()) / 100
        if missing := [method for method in self.weights if method not in table]:
            return Measured(self, published, lack=f"Not run: {', '.join(missing)}")
        # A task that none of them learnt adds nothing to the gap. One that only some learnt would decide it.
        learnable = set().union(*(table[method].learnt for method in self.weights))
        for method in self.weights:
            if not learnable or table[method].learnt != learnable:
                tasks = ", ".join(sorted(learnable - table[method].learnt)) or "anything"
                return Measured(self, published, lack=f"{method} did not learn {tasks}")
        own = contrast([(weight, table[method].sample) for method, weight in self.weights.items()])
        confirmed = all(len(table[method].sample.scores) > 1 for method in self.weights)
        return Measured(self, published, (own.value, *own.interval(comparisons)), confirmed=confirmed)


@dataclasses.dataclass(frozen=True)
class Claim:
    """It says that all its gaps are above 0 or, given a `margin`, that all are within that of 0."""

    words: str
    gaps: Sequence[Gap]
    margin: float | None = None

    def measure(self, tables: Mapping[str, Table], published: Published) -> list[Measured]:
        """Their intervals hold together 95% of the time."""
        count = len(self.gaps)
        return [gap.measure(tables[gap.study], published.get(gap.study, {}), count) for gap in self.gaps]

    def verdict(self, measured: Sequence[Measured]) -> str:
        least, most = (0, float("inf")) if self.margin is None else (-self.margin, self.margin)
        intervals = [(*each.figures[1:], each.confirmed) for each in measured if each.figures]
        if against := [confirmed for low, high, confirmed in intervals if high < least or low > most]:
            return FAILS if any(against) else UNCONFIRMED
        if len(intervals) < len(measured):
            return NOT_TESTED
        if not all(least < low and high < most for low, high, _ in intervals):
            return UNKNOWN
        return HOLDS if all(each.confirmed for each in measured) else UNCONFIRMED


def _over(study: str, first: str, second: str) -> Gap:
    return Gap(study, f"{first} − {second}", {first: 1, second: -1})


def _lost_in_combining(letters: str) -> Gap:
    weights = {**dict.fromkeys(letters, 1.0), letters: -1.0, "single": 1.0 - len(letters)}
    return Gap(AMAZON, f"The gains of {' + '.join(letters)} − that of {letters}", weights)


# A as it learns its syntax, and E as the paper prints it.
_ALONE = ("A-syntax", "B", "C", "D", "E-printed")
_CONTROLS = {
    "A-syntax": "shared-private",
    "C": "shared-embedding",
    "D": "shared-layer",
    "E-printed": "shared-layer",
}
LI = (
    Claim(
        "Each mechanism's network beats single-task training",
        [_over(AMAZON, one, "single") for one in _ALONE],
    ),
    Claim(
        "Each mechanism beats that network without it", [_over(AMAZON, *pair) for pair in _CONTROLS.items()]
    ),
    Claim("A and ABC help unrelated tasks too", [_over(GLUE, one, "single") for one in ("A", "ABC")]),
    Claim("A is the best mechanism alone", [_over(AMAZON, _ALONE[0], other) for other in _ALONE[1:]]),
    Claim("Gains do not add up", [_lost_in_combining("ABC"), _lost_in_combining("ABCDE")]),
    Claim("ABC is the best", [_over(AMAZON, "ABC", other) for other in (*_ALONE, "ABCDE")]),
)
# Amazon's domains are one task in all but name, so they cannot show what HTAN is for.
YANG = (
    Claim("HTAN beats hard sharing on GLUE", [_over(MINILM, "htan-spd", "hard")]),
    Claim("HTAN beats two-stage MT-DNN on GLUE", [_over(MINILM, "htan-spd", "mt-dnn")]),
    Claim("HTAN beats Reptile on GLUE", [_over(MINILM, "htan-spd", "reptile")]),
    Claim(
        "Activations gain from varying by position", [_over(s, "htan-gauss", "taan") for s in (EWT, SNIPS)]
    ),
)
