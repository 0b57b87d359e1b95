"""The papers' own scores, in percent."""

# Li et al., Tables 2, 4 and 6: the mean accuracy on the six Amazon domains.
LI_AMAZON = {
    "single": 83.92,
    "shared-private": 86.90,
    "A": 87.28,
    "B": 85.25,
    "C": 84.99,
    "D": 86.74,
    "E": 87.06,
    "ABC": 87.48,
    "ABCDE": 87.36,
    "slh": 84.37,
    "A-parse": 87.85,
    "ABCDE-jmt": 88.38,
}

# Scores by task and metric. None stands under a metric that we report and the paper does not.
Columns = tuple[tuple[str, str], ...]
Rows = dict[str, tuple[float | None, ...]]

# Li et al., Table 3. Their CoLA column is called a Matthews correlation, and has the size of an accuracy.
LI_GLUE_COLUMNS: Columns = (
    ("sst2", "accuracy"),
    ("cola", "accuracy"),
    ("cola", "matthews"),
    ("mnli", "accuracy"),
    ("mrpc", "accuracy"),
    ("qnli", "accuracy"),
    ("stsb", "pearson"),
)
LI_GLUE: Rows = {
    "single": (86.35, 69.19, None, 69.13, 72.30, 70.83, 67.47),
    "A": (89.03, 70.50, None, 72.93, 80.88, 73.08, 71.74),
    "ABC": (89.34, 70.40, None, 73.47, 79.62, 74.66, 73.38),
}

# Yang, Table 2: BERT, the MT-DNN that Yang trained, and HTAN.
YANG_COLUMNS: Columns = (("cola", "matthews"), ("mrpc", "f1"), ("stsb", "pearson"), ("rte", "accuracy"))
YANG: Rows = {
    "single": (52.1, 88.9, 87.1, 66.4),
    "hard": (48.0, 89.6, 88.0, 75.2),
    "htan-spd": (54.8, 91.3, 89.9, 79.3),
}

# Li et al., section 7.3: how far STS-B alone falls from its peak in 400 epochs, as a share of the peak.
LI_FALL = 18.8


def means(rows: Rows) -> dict[str, float]:
    known = {method: [score for score in row if score is not None] for method, row in rows.items()}
    return {method: sum(scores) / len(scores) for method, scores in known.items()}
