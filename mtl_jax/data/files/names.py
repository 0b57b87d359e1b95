"""What the name of a column says about it."""

import re
import unicodedata

TEXT = frozenset(
    "text texts sentence sentences review comment message tweet content body document utterance string "  # noqa: SIM905
    "question query premise hypothesis answer passage post input description feedback sms phrase abstract "
    "tokens words texte texto testo tekst satz".split()
)
PAIRS = (
    ("premise", "hypothesis"),
    ("context", "hypothesis"),
    ("question", "sentence"),
    ("question", "answer"),
    ("question", "passage"),
    ("question", "context"),
    ("query", "passage"),
    ("query", "document"),
    ("claim", "evidence"),
    ("text", "textpair"),
)
# A column of one of these names is surely a label, the earlier the surer.
THE_LABEL = ("goldlabel", "labelgold", "label", "labels")
CLASSES = frozenset(
    "label labels class category intent topic sentiment polarity emotion tag tags judgment judgement "  # noqa: SIM905
    "type quality duplicate spam target y cats".split()
)
SCORES = frozenset("score rating stars similarity relatedness price grade value amount".split())  # noqa: SIM905
# Where -1, 0 and 1 are three classes.
SCALES = SCORES | {"sentiment", "polarity", "stance", "tone", "mood", "valence"}
IDENTIFIERS = frozenset("id ids idx index qid uid uuid guid row key nr no number unnamed".split())  # noqa: SIM905
# Facts about a row that are seldom what a model should predict.
METADATA = frozenset(
    "source file filename genre year month day date time timestamp created updated user username author "  # noqa: SIM905
    "name url link split fold set annotator note notes count length weight confidence version lang "
    "language country city channel speaker season episode locale partition".split()
)
# What people judge. A column so named needs no asking, but is no task beside one named `label`.
JUDGEMENTS = SCALES | frozenset(
    "priority urgency urgent severity domain scenario subject theme aspect act relation verdict outcome "  # noqa: SIM905
    "area decision toxicity toxic difficulty satisfaction entity entities slots pos ner needs".split()
)
ANNOTATORS = frozenset("annotator annotation ann rater coder judge worker vote".split())  # noqa: SIM905

SPLIT_WORDS = {
    "train": ("train", "training"),
    "dev": ("dev", "devel", "development", "val", "valid", "validation", "trial", "testa"),
    "test": ("test", "testing", "testb"),
}


def split_of(word: str) -> str | None:
    """Returns `train`, `dev` or `test` if the word names that split."""
    return next((split for split, words in SPLIT_WORDS.items() if word.lower() in words), None)


def name_key(name: str) -> str:
    """Returns a key that ignores the name's letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_\-\u200b\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def name_words(name: str) -> list[str]:
    """Returns the words of a name: `pairID`, `pair_id` and `Pair ID 2` all give `pair`, `id`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def names_text(name: str) -> bool:
    words = [word for word in name_words(name) if word not in ("a", "b")]
    return 0 < len(words) <= 2 and words[-1] in TEXT


def names_label(name: str) -> bool:
    words = name_words(name)
    return name_key(name) in THE_LABEL or (0 < len(words) <= 3 and words[-1] in CLASSES | SCORES)


def names_judgement(name: str) -> bool:
    return bool(set(name_words(name)) & (JUDGEMENTS | CLASSES))


def names_identifier(name: str) -> bool:
    words = name_words(name)
    if set(words) & CLASSES:  # As in `label_id`.
        return False
    run_together = name_key(name).endswith("id") and name_key(name)[:-2] in {*TEXT, "pair", "prompt", "user"}
    return name.strip() == "#" or run_together or (bool(words) and words[-1] in IDENTIFIERS)


def names_metadata(name: str) -> bool:
    words = set(name_words(name))
    return bool(words & METADATA) and (not names_label(name) or "confidence" in words)


def names_prediction(name: str) -> bool:
    """Returns whether the name is that of a model's answers, as `model_label` is."""
    words = name_words(name)
    by_model = bool(words) and words[0] in ("model", "pred", "predicted")
    return by_model and words[-1] in ("label", "labels", "class")


def pair_place(name: str) -> tuple[str, int] | None:
    """Returns the stem of a name such as `sentence1`, `text_b` or `#2 String`, and 0 or 1 for its place."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    parts = re.findall(r"[^\W\d_]+|\d+", spaced)
    marks = [part for part in parts if part in ("1", "2", "a", "b")]
    if len(marks) != 1 or len(parts) < 2:
        return None
    return " ".join(part for part in parts if part != marks[0]), int(marks[0] in ("2", "b"))


def find_column(names: list[str], wanted: str) -> int | None:
    """Returns the column of that name, also under an annotation tool's prefix, or of that number from 1."""
    for same in (str, name_key):
        for index, name in enumerate(names):
            if same(name) == same(wanted):
                return index
    inner = [at for at, name in enumerate(names) if name in (f"data.{wanted}", f"fields.{wanted}")]
    if len(inner) == 1:
        return inner[0]
    number = wanted.strip()
    return int(number) - 1 if re.fullmatch("[0-9]{1,5}", number) and 0 < int(number) <= len(names) else None


def wanted_columns(setting: str | tuple[str, ...] | None, names: list[str]) -> tuple[str, ...]:
    """Returns the columns that a setting names. `a,b` means two unless one is named so."""
    if isinstance(setting, str):
        whole = find_column(names, setting) is not None
        return (setting,) if whole else tuple(part.strip() for part in setting.split(","))
    if setting and find_column(names, ",".join(setting)) is not None:
        return (",".join(setting),)
    return setting or ()
