"""A reading that leaves a doubt stops, and each option that it offers works, as a flag and as a key."""

import json
import re
import shlex

import pytest

from mtl_jax.cli import main
from mtl_jax.config import Config, TaskConfig, override
from mtl_jax.data.inspection import inspect_file
from tests.data.files.invented import CASES, FIRMS, TAGS, review, spans, tasks, verdict, words

ROWS = range(24)
TONES = ("classification", 24, ["bad", "good"])
ENTITIES = ("tagging", 24, ["B-LOC", "B-ORG", "I-ORG", "O"])


def remark(at):
    return f"please call number {at} tomorrow morning"


def turns(at):
    return [{"utterance": review(n), "tone": verdict(n)} for n in range(4 * at, 4 * at + 4)]


# A file, a part of the right option, and the texts and tasks that this gives.
DOUBTS = {
    "bookkeeping.csv": (
        ["line,character,emotion", *(f"{review(at)},{FIRMS[at % 3]},{verdict(at)}" for at in ROWS)],
        "--label-column emotion (",
        (["line"], {"emotion": TONES}),
    ),
    "flag_about_the_row.csv": (
        ["text,category,has_photo", *(f"{review(at)},{verdict(at)},{at % 3 == 0}" for at in ROWS)],
        "--label-column category (",
        (["text"], {"category": TONES}),
    ),
    "label_named_like_bookkeeping.csv": (
        ["text,topic,shop,author", *(f"{review(at)},t{at % 4},{FIRMS[at % 3]},{verdict(at)}" for at in ROWS)],
        "--label-column author (",
        (["text"], {"author": TONES}),
    ),
    "claim_beside_choices.csv": (
        [
            "claim,ending_a,ending_b,label",
            *(f"{review(at)},{remark(at)},{remark(at + 50)},{verdict(at)}" for at in ROWS),
        ],
        "--text-column claim (",
        (["claim"], {"label": TONES}),
    ),
    "lists_of_one_phrase.jsonl": (
        [{"event": review(at % 4), "aims": [remark(at)], "label": [verdict(at)]} for at in ROWS],
        "--text-column event",
        (["event"], {"label": TONES}),
    ),
    "two_unnamed.tsv": (
        [f"{FIRMS[at % 3]}\t{verdict(at)}\t{review(at)}" for at in ROWS],
        "--label-column 2 (",
        (["3"], {"2": TONES}),
    ),
    "comma_in_a_name.csv": (
        ['text,"good, or bad",shop', *(f"{review(at)},{verdict(at)},{FIRMS[at % 3]}" for at in ROWS)],
        "'good, or bad' (",
        (["text"], {"good, or bad": TONES}),
    ),
    "unused_prose.csv": (
        ["title,text,label", *(f"{remark(at)},{review(at)},{verdict(at)}" for at in ROWS)],
        "--text-column text --text-column title",
        (["text", "title"], {"label": TONES}),
    ),
    "few_texts.csv": (
        ["question,reply,label", *(f"How was day {at % 3}?,word{at},{verdict(at)}" for at in ROWS)],
        "--text-column reply",
        (["reply"], {"label": TONES}),
    ),
    "long_header.csv": (
        ["What did you make of it all?,Our view", *(f"{review(at)},{verdict(at)}" for at in ROWS)],
        "--header",
        (["What did you make of it all?"], {"Our view": TONES}),
    ),
    "classes_in_json.csv": (
        ["text,label", *(f"{review(at)},\"{{'value': '{verdict(at)}', 'by': {at}}}\"" for at in ROWS)],
        "label.value",
        (["text"], {"label.value": TONES}),
    ),
    "votes_in_objects.json": (
        [
            {
                f"post{at}": {
                    "annotators": [{"label": verdict(at + (n == 0)), "annotator_id": n} for n in range(3)],
                    "post_tokens": review(at).split(),
                }
                for at in ROWS
            }
        ],
        "annotators[].label",
        (["post_tokens"], {"annotators[].label": TONES}),
    ),
    "unused_aspects.jsonl": (
        [{"text": review(at), "label": verdict(at), "aspects": [{"category": FIRMS[at % 3]}]} for at in ROWS],
        "--label-column label (",
        (["text"], {"label": TONES}),
    ),
    "dialogues.json": (
        [{"dialogues": [{"id": f"d{at}", "turns": turns(at)} for at in range(6)]}],
        "--rows 'dialogues[].turns[]'",
        (["utterance"], {"tone": TONES}),
    ),
    "sentences.jsonl": (
        [{"label": verdict(at), "sentences": [review(at + 2 * n) for n in range(3)]} for at in range(8)],
        "--rows",
        (["text"], {"label": TONES}),
    ),
    "pieces.jsonl": (
        [{"intent": verdict(at), "data": [{"text": review(at)}, {"text": "so there"}]} for at in ROWS],
        "join(",
        (["join(' ', data[].text)"], {"intent": TONES}),
    ),
    "by_class.json": (
        [{tone: [{"text": review(at)} for at in ROWS if verdict(at) == tone] for tone in ("bad", "good")}],
        "--rows '*'",
        (["text"], {"group": TONES}),
    ),
    "numbered_labels.csv": (
        [
            "text,label1,label2,label3",
            *(f"{review(at)},{verdict(at + 1)},{verdict(at)},{verdict(at)}" for at in ROWS),
        ],
        "'label1 | label2 | label3'",
        (["text"], {"label1 | label2 | label3": TONES}),
    ),
    "odd_split.csv": (
        [
            "text,label,split",
            *(f"{review(at)},{verdict(at)},{['train', 'eval'][at % 3 == 0]}" for at in ROWS),
        ],
        "'test'",
        (["text"], {"label": TONES}),
    ),
    "word_numbers.jsonl": (
        [{"tokens": [*words(at), "!"], "entities": [{"type": "ORG", "start": 0, "end": 2}]} for at in ROWS],
        "--offsets words (",
        (["tokens"], {"entities": ("tagging", 24, ["B-ORG", "I-ORG", "O"])}),
    ),
    "tags_before_parts.conll": (
        ["".join(f"{word} {tag} NN\n" for word, tag in zip(words(at), TAGS, strict=True)) for at in ROWS],
        "--label-column 2",
        (["1"], {"2": ENTITIES}),
    ),
    "unopened.jsonl": (
        [
            {"id": at, "text": " ".join(words(at)), "label": spans(at) if at % 3 == 0 else [], "Comments": []}
            for at in range(72)
        ],
        "--missing empty",
        (["text"], {"label": ENTITIES}),
    ),
}


def advice(capsys, path, flags=()):
    """The lines of options that `inspect` stops with, or None if it reads the file."""
    status = main(["inspect", path, *flags])
    lines = re.findall(r"^    (--.*)$", capsys.readouterr().err, re.MULTILINE)
    assert status == (2 if lines else 0), flags
    return lines or None


def follow(capsys, path, line, given=()):
    """What is read with a line's options, after the first answer to any further question."""
    flags, keys = (shlex.split(part) for part in line.removesuffix(")").split(" (to train: "))
    flags = [*given, *flags]
    if further := advice(capsys, path, flags):
        assert not given, further
        return follow(capsys, path, further[0], flags)
    assert main(["inspect", path, *flags, "--json"]) == 0
    read = json.loads(capsys.readouterr().out)
    if not given:
        changes = dict(key.split("=", 1) for key in keys[1::2])
        settings = override(Config(tasks={"NAME": TaskConfig(path=path)}), changes).tasks["NAME"]
        assert tasks(inspect_file(path, settings)) == tasks(read)
    return read


@pytest.mark.parametrize("name", DOUBTS)
def test_each_option_that_a_stop_offers_works(save, capsys, name):
    rows, right, (texts, wanted) = DOUBTS[name]
    path = save(name, rows)
    lines = advice(capsys, path)
    readings = {line: follow(capsys, path, line) for line in lines}
    read = next(read for line, read in readings.items() if right in line)
    assert (read["text_columns"], tasks(read)) == (texts, wanted)


def test_texts_that_nobody_may_have_opened(capsys):
    path = str(CASES / "doccano_unopened.jsonl")
    assert [follow(capsys, path, line)["rows"] for line in advice(capsys, path)] == [30, 100]


def test_a_stop_shows_the_first_rows_and_no_control_characters(save, capsys):
    rows = [f"\x1b[2J{review(at)},{FIRMS[at % 3]},{verdict(at)}" for at in ROWS]
    assert main(["inspect", save("a.csv", ["text,shop,topic", *rows]), "--encoding", "utf-8"]) == 2
    said = capsys.readouterr().err
    assert f"line 2: text: '\\x1b[2J{review(0)}' -> shop: 'Marbex', topic: 'bad'" in said
    assert "\x1b" not in said


@pytest.mark.parametrize(("roles", "column"), [("class\tmeta\tinclude=True", "Author"), ("\t\t", "Topic")])
def test_oranges_rows_of_types_and_roles_are_no_examples(look, roles, column):
    rows = [f"{verdict(at)}\t{verdict(at // 2)}\t{review(at)}" for at in ROWS]
    read = look("a.tab", ["Author\tTopic\tContent", "d\tdiscrete\tstring", roles, *rows])
    assert (read["text_columns"], tasks(read)) == (["Content"], {column: TONES})


def test_a_few_long_passages_are_a_second_text_and_no_classes(look):
    rows = [f"{review(at)},{' '.join([remark(at % 3)] * 5)},{verdict(at)}" for at in ROWS]
    read = look("a.csv", ["text1,text2,label", *rows])
    assert read["text_columns"] == ["text1", "text2"]
    read = look("b.csv", rows, header=False)
    assert (read["text_columns"], tasks(read)) == (["1", "2"], {"3": TONES})


def test_a_pair_of_single_words(look):
    read = look("a.tsv", ["Term 1\tTerm 2\tMean", *(f"up{at}\tdown{at}\t{at / 4}" for at in ROWS)])
    assert (read["text_columns"], read["kind"]) == (["Term 1", "Term 2"], "regression")


def test_tags_with_a_digit_or_in_mixed_case(look):
    read = look("a.txt", [f"the/AT0 {FIRMS[at % 3]}/Ng works/v" for at in ROWS])
    assert tasks(read) == {"slots": ("tagging", 24, ["AT0", "Ng", "v"])}


def test_a_table_that_has_lost_its_texts(save, capsys):
    rows = [f"p{at},,{verdict(at)},{'faraway' * (at % 5 == 0)}" for at in ROWS]
    assert advice(capsys, save("a.csv", ["id,answer text,Code 1,Code 2", *rows]))


def test_free_answers_are_no_classes(save, capsys):
    def chat(at):
        return {
            "messages": [
                {"role": "user", "content": review(at)},
                {"role": "assistant", "content": remark(at)},
            ]
        }

    assert advice(capsys, save("a.jsonl", map(chat, ROWS)))
