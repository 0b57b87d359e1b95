"""The papers' claims as gaps between methods, and the rule that turns their intervals into a verdict."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mtl_jax.study.analysis.statistics import Sample, contrast

HOLDS, FAILS, UNKNOWN = "holds", "does not hold", "cannot tell"
AMAZON, GLUE, MINILM, OVERFITTING = "amazon_small", "glue_small", "glue_minilm", "overfitting_small"

Samples = Mapping[str, Mapping[str, Sample]]  # By study and method.
Published = Mapping[str, Mapping[str, float]]  # The same, in percent.


class Gap(NamedTuple):
    """A weighted sum of methods' scores in one study."""

    study: str
    name: str
    weights: Mapping[str, float]


class Measured(NamedTuple):
    gap: Gap
    value: float
    low: float
    high: float
    published: float | None


@dataclasses.dataclass(frozen=True)
class Claim:
    """It says that all its gaps are above 0 or, given a `margin`, that all are within that of 0."""

    words: str
    gaps: Sequence[Gap]
    margin: float | None = None

    def measure(self, samples: Samples, published: Published) -> list[Measured]:
        """The gaps whose methods have been run. Their intervals hold together 95% of the time."""
        found = []
        for gap in self.gaps:
            ours, theirs = samples.get(gap.study, {}), published.get(gap.study, {})
            if gap.weights.keys() <= ours.keys():
                own = contrast([(weight, ours[method]) for method, weight in gap.weights.items()])
                in_paper = None
                if gap.weights.keys() <= theirs.keys():
                    in_paper = sum(weight * theirs[method] for method, weight in gap.weights.items()) / 100
                found.append(Measured(gap, own.value, *own.interval(len(self.gaps)), in_paper))
        return found

    def verdict(self, measured: Sequence[Measured]) -> str:
        least, most = (0, float("inf")) if self.margin is None else (-self.margin, self.margin)
        if any(each.high < least or each.low > most for each in measured):
            return FAILS
        inside = sum(least < each.low and each.high < most for each in measured)
        return HOLDS if inside == len(self.gaps) else UNKNOWN


def _over(study: str, first: str, second: str) -> Gap:
    return Gap(study, f"{first} − {second}", {first: 1, second: -1})


def _lost_in_combining(letters: str) -> Gap:
    weights = {**dict.fromkeys(letters, 1.0), letters: -1.0, "single": 1.0 - len(letters)}
    return Gap(AMAZON, f"The gains of {' + '.join(letters)} − that of {letters}", weights)


CLAIMS = (
    Claim("Every mechanism beats single-task training", [_over(AMAZON, one, "single") for one in "ABCDE"]),
    Claim("A and ABC do so on unrelated tasks too", [_over(GLUE, one, "single") for one in ("A", "ABC")]),
    Claim("A is the best mechanism alone", [_over(AMAZON, "A", other) for other in "BCDE"]),
    Claim("Gains do not add up", [_lost_in_combining("ABC"), _lost_in_combining("ABCDE")]),
    Claim(
        "ABC is the best",
        [*(_over(AMAZON, "ABC", other) for other in (*"ABCDE", "ABCDE")), _over(GLUE, "ABC", "A")],
    ),
    Claim("All three auxiliary tasks are not the best set", [_over(AMAZON, "A-parse", "A")]),
    Claim("Joint training matches JMT, to within 0.01", [_over(AMAZON, "ABCDE", "ABCDE-jmt")], margin=0.01),
    Claim("Sharing lessens overfitting", [_over(OVERFITTING, "single", other) for other in "CE"]),
    Claim("HTAN beats hard sharing", [_over(study, "htan-spd", "hard") for study in (AMAZON, MINILM)]),
    Claim("The SPD metric beats the Gaussian one", [_over(AMAZON, "htan-spd", "htan-gauss")]),
)
