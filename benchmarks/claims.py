"""The papers' claims as gaps between methods, and the rule that turns their intervals into a verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.rows import Table
from mtl_jax.evaluation.statistics import contrast

HOLDS, FAILS, UNKNOWN, NOT_TESTED = "holds", "does not hold", "cannot tell", "not tested"
TABLE2, AMAZON, GLUE = "amazon_table2", "amazon_small", "glue_small"
MINILM, EWT, SNIPS = "glue_sampled", "ewt_small", "snips_small"

Published = Mapping[str, Mapping[str, float]]  # By study and method, in percent.


class Measured(NamedTuple):
    gap: "Gap"
    published: float | None
    figures: tuple[float, float, float] | None = None  # The value and its interval,
    lack: str = ""  # or why there are none.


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
        return Measured(self, published, (own.value, *own.interval(comparisons)))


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
        intervals = [each.figures[1:] for each in measured if each.figures]
        if any(high < least or low > most for low, high in intervals):
            return FAILS
        if len(intervals) < len(measured):
            return NOT_TESTED
        return HOLDS if all(least < low and high < most for low, high in intervals) else UNKNOWN


def _over(study: str, first: str, second: str) -> Gap:
    return Gap(study, f"{first} − {second}", {first: 1, second: -1})


def _lost_in_combining(letters: str) -> Gap:
    weights = {**dict.fromkeys(letters, 1.0), letters: -1.0, "single": 1.0 - len(letters)}
    return Gap(TABLE2, f"The gains of {' + '.join(letters)} − that of {letters}", weights)


LI = (
    Claim("Every mechanism beats single-task training", [_over(TABLE2, one, "single") for one in "ABCDE"]),
    Claim("A and ABC do so on unrelated tasks too", [_over(GLUE, one, "single") for one in ("A", "ABC")]),
    Claim("A is the best mechanism alone", [_over(TABLE2, "A", other) for other in "BCDE"]),
    Claim("Gains do not add up", [_lost_in_combining("ABC"), _lost_in_combining("ABCDE")]),
    Claim(
        "ABC is the best",
        [*(_over(TABLE2, "ABC", other) for other in (*"ABCDE", "ABCDE")), _over(GLUE, "ABC", "A")],
    ),
    Claim("All three auxiliary tasks are not the best set", [_over(AMAZON, "A-parse", "A")]),
    Claim("Joint training matches JMT, to within 0.01", [_over(AMAZON, "ABCDE", "ABCDE-jmt")], margin=0.01),
)
# Amazon's domains are one task in all but name, so they cannot show what HTAN is for.
YANG = (
    Claim("HTAN beats hard sharing on GLUE", [_over(MINILM, "htan-spd", "hard")]),
    Claim(
        "HTAN beats hard sharing where tasks label the same words",
        [_over(EWT, "htan-spd", "hard"), _over(SNIPS, "htan-gauss", "hard")],
    ),
    Claim(
        "Activations gain from varying by position", [_over(s, "htan-gauss", "taan") for s in (EWT, SNIPS)]
    ),
    Claim("The SPD metric beats the Gaussian one", [_over(EWT, "htan-spd", "htan-gauss")]),
)
