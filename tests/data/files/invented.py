"""Texts for the readers' tests, and short forms of what was read."""

from pathlib import Path

CASES = Path(__file__).with_name("cases")
THINGS = ["kettle", "lamp", "tent", "blender", "jacket", "sofa", "drill", "clock"]
TIMES = ["after a week", "on our trip", "at the office", "most days", "since spring"]
FIRMS = ["Marbex", "Zentra", "Quillo"]
TAGS = ["B-ORG", "I-ORG", "O", "O", "O", "O", "B-LOC", "O"]


def review(at):
    return f"the {THINGS[at % 8]} is {['awful', 'great'][at % 2]} {TIMES[at % 5]}"


def verdict(at):
    return ["bad", "good"][at % 2]


def words(at):
    return [FIRMS[at % 3], "Works", "sells", "a", THINGS[at % 8], "in", "Brindle", "."]


def spans(at):
    """Of `words`, joined by spaces."""
    place = " ".join(words(at)).index("Brindle")
    return [[0, 12, "ORG"], [place, place + 7, "LOC"]]


def tasks(found):
    """Each task's kind, rows and classes."""
    return {
        name: (own["kind"], own["rows"], list(own["labels"] or ())) for name, own in found["tasks"].items()
    }


def sizes(task):
    return [len(part) for part in task.splits.values()]
