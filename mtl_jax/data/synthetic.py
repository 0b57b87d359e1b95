"""Synthetic product reviews from a small grammar, for the quick start and the tests.

A review is a clause or two, such as "the old kettle is not very good". Its tone depends on the adjective,
the adverb and the negation together, and in "X but Y" the second clause decides. The grammar also knows each
word's part of speech, chunk and head.
"""

import random
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.errors import UserError, suggest
from mtl_jax.kinds.ranking import joined_candidates

THINGS = {
    "books": ["novel", "story", "plot", "author", "ending", "chapter"],
    "kitchen": ["kettle", "knife", "pan", "blender", "oven", "lid"],
}
GOOD = ["good", "great", "lovely", "superb", "fine", "excellent", "pleasant", "charming"]
BAD = ["bad", "awful", "dull", "poor", "dreadful", "useless", "tedious", "flimsy"]
PLAIN = ["old", "new", "small", "red", "second"]
ADVERBS = {"": 2.0, "very": 3.0, "somewhat": 1.0}
BRANDS = ["Acme", "Zenith Works", "Blue Heron", "Orion", "North Star Goods"]
SIZES = {"train": 600, "dev": 100, "test": 200}


class Word(NamedTuple):
    """One generated word with its annotations."""

    text: str
    pos: str
    chunk: str
    relation: str
    head: str  # Its head's role in the clause: "thing", "verdict", "brand", or "" for the clause's own head.
    role: str = ""
    entity: str = "O"


class Review(NamedTuple):
    """One generated review. `heads` has each word's head, from 1, with 0 for the root."""

    words: list[Word]
    heads: list[int]
    tone: float  # From -3 to 3.
    thing: str

    @property
    def text(self) -> str:
        return " ".join(word.text for word in self.words)


def _clause(draw: random.Random, thing: str) -> tuple[list[Word], float]:
    """Returns the words of one clause about `thing`, and its tone."""
    words = [Word(draw.choice(["the", "this"]), "DET", "B-NP", "det", "thing")]
    if draw.random() < 0.4:
        words.append(Word(draw.choice(PLAIN), "ADJ", "I-NP", "amod", "thing"))
    words.append(Word(thing, "NOUN", "I-NP", "nsubj", "verdict", "thing"))
    if draw.random() < 0.4:
        first, *rest = draw.choice(BRANDS).split()
        words.append(Word("from", "ADP", "B-PP", "case", "brand"))
        words.append(Word(first, "PROPN", "B-NP", "nmod", "thing", "brand", "B-BRAND"))
        words += [Word(text, "PROPN", "I-NP", "flat", "brand", entity="I-BRAND") for text in rest]
    words.append(Word(draw.choice(["is", "was"]), "AUX", "B-VP", "cop", "verdict"))
    negated, adverb, good = draw.random() < 0.25, draw.choice(list(ADVERBS)), draw.random() < 0.5
    if negated:
        words.append(Word("not", "PART", "O", "advmod", "verdict"))
    if adverb:
        words.append(Word(adverb, "ADV", "B-ADJP", "advmod", "verdict"))
    chunk = "I-ADJP" if adverb else "B-ADJP"
    words.append(Word(draw.choice(GOOD if good else BAD), "ADJ", chunk, "root", "", "verdict"))
    return words, ADVERBS[adverb] * (1 if good else -1) * (-0.5 if negated else 1)


def _review(
    draw: random.Random, domain: str | None = None, thing: str | None = None, most: int = 2
) -> Review:
    """Returns a review of up to `most` clauses."""
    things = THINGS[domain or draw.choice(list(THINGS))]
    words: list[Word] = []
    heads: list[int] = []
    root = 0
    for number in range(draw.randint(1, most)):
        about = thing or draw.choice(things)
        clause, tone = _clause(draw, about)
        if number:
            clause = [
                Word("but", "CCONJ", "O", "cc", "verdict"),
                *clause[:-1],
                clause[-1]._replace(relation="conj"),
            ]
        positions = {word.role: len(words) + at for at, word in enumerate(clause, start=1) if word.role}
        heads += [positions.get(word.head, root) for word in clause]
        root = root or positions["verdict"]
        words += clause
    return Review(words, heads, tone, about)


Row = dict[str, Any]  # One entry for each column of `Examples`.


def _sentiment(domain: str) -> Callable[[random.Random], Row]:
    def row(draw: random.Random) -> Row:
        review = _review(draw, domain)
        return {"texts": review.text, "labels": "positive" if review.tone > 0 else "negative"}

    return row


def _stars(draw: random.Random) -> Row:
    review = _review(draw)
    return {"texts": review.text, "labels": round(3 + review.tone * 0.6 + draw.gauss(0, 0.1), 2)}


def _mentions(draw: random.Random) -> Row:
    """Returns a review, labelled with which of a brand, a contrast and a negation it holds."""
    review = _review(draw)
    words = {word.text for word in review.words}
    cues = {"brand": "from", "contrast": "but", "negation": "not"}
    return {"texts": review.text, "labels": tuple(label for label, cue in cues.items() if cue in words)}


def _agreement(draw: random.Random) -> Row:
    first = _review(draw, most=1)
    second = _review(draw, thing=first.thing, most=1)
    label = "agree" if first.tone * second.tone > 0 else "disagree"
    return {"texts": first.text, "seconds": second.text, "labels": label}


def _similarity(draw: random.Random) -> Row:
    first, second = _review(draw, most=1), _review(draw, most=1)
    return {"texts": first.text, "seconds": second.text, "labels": 6 - abs(first.tone - second.tone)}


def _questions(draw: random.Random) -> Row:
    """Returns a question on a review, whose answer is the first brand in it, if there is one."""
    review = _review(draw)
    places = sorted((review.text.find(brand), len(brand)) for brand in BRANDS if brand in review.text)
    return {
        "texts": "who makes it ?",
        "seconds": review.text,
        "labels": tuple((at, at + size) for at, size in places[:1]),
    }


def _choices(draw: random.Random) -> Row:
    """Returns a review, with other clauses of which one is about the same thing."""
    review = _review(draw, "kitchen", most=1)
    others = [thing for thing in THINGS["kitchen"] if thing != review.thing]
    things = draw.sample(others, draw.randint(1, 3))
    things.insert(right := draw.randint(0, len(things)), review.thing)
    candidates = joined_candidates([_review(draw, thing=thing, most=1).text for thing in things])
    return {"texts": review.text, "seconds": candidates, "labels": (right,)}


def _rating(draw: random.Random) -> Row:
    review = _review(draw, most=1)
    return {"texts": review.text, "labels": str(round(3 + review.tone * 0.6))}


def _tags(field: str) -> Callable[[random.Random], Row]:
    def row(draw: random.Random) -> Row:
        review = _review(draw)
        tags = [getattr(word, field) for word in review.words]
        parse = {"heads": review.heads} if field == "relation" else {}
        return {"texts": [word.text for word in review.words], "labels": tags, **parse}

    return row


GENERATORS: dict[str, tuple[str, Callable[[random.Random], Row]]] = {
    "books": ("classification", _sentiment("books")),
    "kitchen": ("classification", _sentiment("kitchen")),
    "mentions": ("multilabel", _mentions),
    "stars": ("regression", _stars),
    "agreement": ("classification", _agreement),
    "similarity": ("regression", _similarity),
    "brands": ("tagging", _tags("entity")),
    "pos": ("tagging", _tags("pos")),
    "chunk": ("tagging", _tags("chunk")),
    "parse": ("parsing", _tags("relation")),
    "questions": ("span", _questions),
    "choices": ("ranking", _choices),
    "rating": ("ordinal", _rating),
}


def load_synthetic(name: str, view: str | None = None) -> TaskData:
    """Returns the splits of the set `synthetic/NAME`. No text occurs in two splits, of any task.

    The set `syntax` has the views `pos`, `chunk` and `parse`.
    """
    name = (view or "pos") if name == "syntax" else name
    if name not in GENERATORS:
        raise UserError(f"There is no data set synthetic/{name}. {suggest(name, GENERATORS)}")
    kind, generate = GENERATORS[name]
    draw = random.Random(name)
    rows: dict[str, list[Row]] = {split: [] for split in SIZES}
    while any(len(rows[split]) < size for split, size in SIZES.items()):
        row = generate(draw)
        text = row["texts"] if isinstance(row["texts"], str) else " ".join(row["texts"])
        text = row["seconds"] if kind == "span" else text  # The questions are all alike.
        split = ("dev", "test", "train", "train", "train")[zlib.crc32(text.encode()) % 5]
        if len(rows[split]) < SIZES[split]:
            rows[split].append(row)
    splits = {
        split: Examples(**{column: [row[column] for row in drawn] for column in drawn[0]})
        for split, drawn in rows.items()
    }
    return TaskData(kind, splits)
