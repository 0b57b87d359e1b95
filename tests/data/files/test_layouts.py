"""What annotation tools and well-known data sets write."""

import json
import typing

import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.config.data import Format
from mtl_jax.data.files import layouts, read_examples, read_labelled, stream_inputs
from mtl_jax.data.inspection import inspect_file
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.data.files.invented import TAGS, THINGS, review, sizes, spans, tasks, verdict, words

BIO = ["B-LOC", "B-ORG", "I-ORG", "O"]
REVIEWS = [(review(at), verdict(at)) for at in range(12)]
SENTENCES = [(words(at), TAGS) for at in range(12)]


def pairs(path, **settings):
    examples = read_examples(path, TaskConfig(**settings))
    return list(zip(examples.texts, examples.labels, strict=True))


def sentence(at):
    return " ".join(words(at))


def studio(at, *results, **more):
    results = [{"from_name": name, "type": form, "value": value} for name, form, value in results]
    annotations = [{"result": results, "was_cancelled": False}]
    return {"id": at, "annotations": annotations, "total_annotations": 1 + at % 2, "project": 1} | more


def studio_spans(at):
    return [("ner", "labels", {"start": a, "end": b, "labels": [label]}) for a, b, label in spans(at)]


def prodigy_spans(at):
    tokens = [{"text": word, "id": number} for number, word in enumerate(words(at))]
    found = [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans(at)]
    return {"text": sentence(at), "tokens": tokens, "spans": found, "answer": "accept"}


def entities(at):
    return [{"id": 1, "label": label, "start_offset": a, "end_offset": b} for a, b, label in spans(at)]


TWELVE = range(12)
FILES = {
    "doccano-classes": (
        "doccano",
        "a.jsonl",
        [{"id": at, "text": review(at), "label": [verdict(at)], "Comments": []} for at in TWELVE],
        REVIEWS,
    ),
    "lists-of-one": (
        "jsonl",
        "a.jsonl",
        [{"text": review(at), "label": [verdict(at)]} for at in TWELVE],
        REVIEWS,
    ),
    "doccano-spans": (
        "doccano",
        "a.jsonl",
        [{"id": at, "text": sentence(at), "label": spans(at)} for at in TWELVE],
        SENTENCES,
    ),
    "doccano-entities": (
        "doccano",
        "a.jsonl",
        [{"text": sentence(at), "entities": entities(at), "relations": []} for at in TWELVE],
        SENTENCES,
    ),
    "prodigy-spans": ("prodigy", "a.jsonl", [prodigy_spans(at) for at in TWELVE], SENTENCES),
    "prodigy-choices": (
        "prodigy",
        "a.jsonl",
        [
            {"text": review(at), "accept": [verdict(at)], "answer": "accept", "_task_hash": at}
            for at in TWELVE
        ],
        REVIEWS,
    ),
    "studio-choices": (
        "label-studio",
        "a.json",
        [
            [
                studio(at, ("tone", "choices", {"choices": [verdict(at)]}), data={"text": review(at)})
                for at in TWELVE
            ]
        ],
        REVIEWS,
    ),
    "studio-spans": (
        "label-studio",
        "a.json",
        [[studio(at, *studio_spans(at), data={"text": sentence(at)}) for at in TWELVE]],
        SENTENCES,
    ),
    "studio-minimal": (
        "label-studio",
        "a.json",
        [
            [
                {"text": t, "label": label, "annotator": 1 + len(t) % 2, "annotation_id": 3}
                for t, label in REVIEWS
            ]
        ],
        REVIEWS,
    ),
    "fasttext": ("fasttext", "a.txt", [f"__label__{label} {text}" for text, label in REVIEWS], REVIEWS),
    "trec": (
        "label-first",
        "a.label",
        [f"TONE:{label} {text}" for text, label in REVIEWS],
        [(text, f"TONE:{label}") for text, label in REVIEWS],
    ),
    "numbers-first": (
        "label-first",
        "a.txt",
        [f"{at % 3} {review(at)}{' , truly' * at} ." for at in TWELVE],
        [(f"{review(at)}{' , truly' * at} .", str(at % 3)) for at in TWELVE],
    ),
    "wikiann": (
        "wikiann",
        "a.txt",
        ["".join(f"en:{w}\t{tag}\n" for w, tag in zip(words(at), TAGS, strict=True)) for at in TWELVE],
        SENTENCES,
    ),
    "word-rows": (
        "word-rows",
        "a.tsv",
        ["sentence_id\tword\ttag"]
        + [f"{at}\t{word}\t{tag}" for at in TWELVE for word, tag in zip(words(at), TAGS, strict=True)],
        SENTENCES,
    ),
    "under-a-key": (
        "json",
        "a.json",
        [json.dumps({"version": 1, "data": [{"text": t, "label": label} for t, label in REVIEWS]}, indent=2)],
        REVIEWS,
    ),
    "under-a-key-on-one-line": ("json", "a.json", [{"data": REVIEWS}], REVIEWS),
    "python-lists": (
        "csv",
        "a.csv",
        ["tokens,ner", *(f'"{words(at)}","{TAGS}"' for at in TWELVE)],
        SENTENCES,
    ),
    "numpy-lists": (
        "csv",
        "a.csv",
        ["tokens,ner", *(f"{words(at)};{TAGS}".replace(",", "").replace(";", ",") for at in TWELVE)],
        SENTENCES,
    ),
    "tags-between-spaces": (
        "tsv",
        "a.tsv",
        ["text\tslots", *(f"{sentence(at)}\t{' '.join(TAGS)}" for at in TWELVE)],
        SENTENCES,
    ),
}


@pytest.mark.parametrize("case", FILES)
def test_a_layout_is_recognised_and_has_a_name(save, caplog, case):
    layout, name, rows, right = FILES[case]
    path = save(name, rows)
    assert pairs(path) == pairs(path, format=layout) == right
    assert inspect_file(path, TaskConfig())["format"] == layout
    assert not caplog.text


@pytest.mark.parametrize("case", FILES)
def test_a_model_from_another_file_scores_and_predicts_it(save, case):
    _, name, rows, right = FILES[case]
    kind = "tagging" if right is SENTENCES else "classification"
    column = "tone" if case == "studio-choices" else "choices" if case == "prodigy-choices" else "label"
    task, path = Task("a", kind, text_columns=("text",), label_column=column), save(name, rows)
    assert read_labelled(path, task).labels == [label for _, label in right]
    inputs = [text for text, _ in stream_inputs(path, task, settings=TaskConfig(format=FILES[case][0]))]
    assert [text.split() if kind == "tagging" and isinstance(text, str) else text for text in inputs] == [
        text for text, _ in right
    ]


def test_format_takes_every_layout():
    known = {*layouts.FOLDERS, *layouts.WORDS, *layouts.LINES, *layouts.RECORDS}
    assert known < set(typing.get_args(Format))


@pytest.mark.parametrize("layout", ["parallel", "class-folders", "prodigy", "xsid", "word-rows"])
def test_a_wrong_layout_is_refused(save, layout):
    with pytest.raises(UserError, match=r"--format|sentence_id"):
        pairs(save("a.csv", ["text,label", "so so,1", "no good,0"]), format=layout)


def test_words_first_need_the_flag(save):
    path = save("a.txt", [f"{label} {text}" for text, label in REVIEWS])
    with pytest.raises(UserError, match="label-first to --format"):
        pairs(path)
    assert pairs(path, format="label-first") == pairs(path, separator="space") == REVIEWS


def test_tables_that_resemble_a_layout_stay_tables(save):
    assert (
        pairs(save("a.tsv", [f"__label__{label}\t{text}" for text, label in REVIEWS]))[0][1] == "__label__bad"
    )
    assert pairs(save("a.csv", [f"{at % 2} stars {t},{label}" for at, (t, label) in enumerate(REVIEWS)]))[
        1
    ] == (
        f"1 stars {review(1)}",
        "good",
    )
    rows = ["sentence_id,words,label", *(f"{at},{text},{label}" for at, (text, label) in enumerate(REVIEWS))]
    assert pairs(save("b.csv", rows)) == REVIEWS


def test_fasttext_with_several_labels(save):
    path = save("a.txt", ["__label__b __label__a so good", "__label__a no good"])
    assert pairs(path) == [("so good", ("a", "b")), ("no good", ("a",))]


def test_prodigys_answers_are_the_labels(look):
    rows = [
        {"text": review(at), "label": "PRAISE", "_input_hash": at, "answer": ["reject", "accept"][at % 2]}
        for at in range(20)
    ]
    found = look("a.jsonl", [*rows, rows[0] | {"answer": "ignore"}])
    assert (found["label_columns"], found["labels"]) == (["PRAISE"], {"accept": 10, "reject": 10})
    assert found["skipped"] == [{"line": 21, "reason": "no label"}]
    found = look("b.jsonl", [prodigy_spans(0), prodigy_spans(1) | {"answer": "reject"}])
    assert (found["rows"], found["skipped_rows"]) == (1, 1)


def test_one_export_gives_an_intent_tags_and_slots_on_one_split(save, load, caplog):
    def item(at):
        intent = ("intent", "choices", {"choices": [["buy", "find"][at % 2]]})
        flags = [("flags", "choices", {"choices": ["urgent", "polite"][: at % 3]})] * bool(at % 3)
        return studio(
            at, intent, *flags, *studio_spans(at)[: at % 4], data={"text": f"{sentence(at)} ({at})"}
        )

    items = [item(at) for at in range(40)]
    items[1]["annotations"].append({"result": []})
    items[2]["annotations"].insert(0, {"result": [], "was_cancelled": True})
    found = load(save("a.json", [[*items, {"data": {"text": "nobody saw this"}, "annotations": []}]]))
    intent, flags, slots = (found[f"a.{name}"] for name in ("intent", "flags", "ner"))
    assert (intent.kind, flags.kind, slots.kind) == ("classification", "multilabel", "tagging")
    assert sum(sizes(intent)) == sum(sizes(flags)) == sum(sizes(slots)) == 40
    for split, part in slots.splits.items():
        assert intent.splits[split].texts == flags.splits[split].texts
        assert [text.replace(" ", "") for text in intent.splits[split].texts] == [*map("".join, part.texts)]
    assert set(flags.splits["train"].labels) == {(), ("urgent",), ("polite", "urgent")}
    assert "item 2: its annotations disagree" in caplog.text
    assert "item 41: skipped, no label" in caplog.text


def test_spans_that_tags_cannot_hold_are_reported_with_their_lines(save, caplog):
    rows = [
        {"text": "  Marbex Works sells", "label": [[2, 14, "ORG"]]},
        {"text": "Marbex Works sells", "label": [[0, 12, "ORG"], [0, 6, "PER"]]},
        {"text": "Marbex sells", "label": [[0, 3, "ORG"]]},
        {"text": "Marbex sells", "label": [[7, 99, "ORG"]]},
        {"text": "it sells", "label": []},
        {"text": "it sells", "label": [["a", "b"]]},
        {"text": "it sells", "label": [{"start": 0, "end": 2, "text": "sells", "label": "X"}]},
    ]
    found = [" ".join(tags) for _, tags in pairs(save("a.jsonl", rows))]
    assert found[:5] == ["B-ORG I-ORG O", "B-ORG I-ORG O", "B-ORG O", "O O", "O O"]
    reports = ["2: a span that shares", "3: a span that cuts", "4: a span that does not lie", "6: skipped"]
    assert all(f"a.jsonl, line {report}" in caplog.text for report in [*reports, "7: a span's offsets point"])


def test_offsets_from_javascript_are_converted_where_the_spans_own_text_shows_it(save, caplog):
    rows = [
        {"text": "😀😀 a b", "label": [{"start": start, "end": start + 1, "label": "X"} | quoted]}
        for start, quoted in ((5, {"text": "a"}), (3, {"text": "a"}), (5, {}))
    ]
    assert [" ".join(tags) for _, tags in pairs(save("a.jsonl", rows))] == [
        "O O B-X O",
        "O O B-X O",
        "O O O B-X",
    ]
    assert "a.jsonl, line 1: a span's offsets count an emoji as two" in caplog.text


def test_label_studios_minimal_export_wraps_only_several_choices(save):
    about = {"annotator": 1, "annotation_id": 1}
    rows = [
        {"text": review(0), "tags": "a"} | about,
        {"text": review(1), "tags": {"choices": ["b", "a"]}} | about,
    ]
    assert [label for _, label in pairs(save("a.json", [rows]))] == [("a",), ("a", "b")]


def test_spans_beside_a_pair_are_passed_over(look):
    rows = [
        {"premise": sentence(at), "hypothesis": review(at), "label": verdict(at), "marks": spans(at)}
        for at in TWELVE
    ]
    found = look("a.jsonl", rows)
    assert (found["label_columns"], found["unused_columns"]) == (["label"], ["marks"])


def test_tokens_beside_their_sentence(save):
    rows = [
        {"sentence": sentence(at), "tokens": words(at), "labels": [1, 2, 0, 0, 0, 0, 3, 0]} for at in TWELVE
    ]
    assert pairs(save("a.parquet", rows)) == [(words(at), list("12000030")) for at in TWELVE]


def test_tokens_with_tags_and_an_intent(save, look):
    rows = [{"tokens": words(at), "tags": TAGS, "intent": ["buy", "find"][at % 2]} for at in range(24)]
    both = {"tags": ("tagging", 24, BIO), "intent": ("classification", 24, ["buy", "find"])}
    assert tasks(look("a.jsonl", rows)) == both
    path = save("a.jsonl", rows)
    assert pairs(path, label="intent")[0] == pairs(path, kind="classification")[0] == (sentence(0), "buy")
    assert pairs(path, kind="tagging")[0] == (words(0), TAGS)


def test_a_word_per_row_with_the_sentence_named_once(look):
    parts = ["NNP", "NNP", "VBZ", "DT", "NN", "IN", "NNP", "."]
    rows = [
        f"{f'Sentence: {at}' * (place == 0)},{word},{parts[place]},{TAGS[place]},{verdict(at)}"
        for at in range(5)
        for place, word in enumerate(words(at))
    ]
    assert tasks(look("a.csv", ["Sentence #,Word,POS,Tag,Tone", *rows])) == {
        "Tag": ("tagging", 5, BIO),
        "POS": ("tagging", 5, sorted(set(parts))),
        "Tone": ("classification", 5, ["bad", "good"]),
    }


def test_xsid_has_an_intent_and_slots(look):
    rows = [
        f"# text-en = so\n# intent = shop/{verdict(at)}\n"
        + "".join(f"{n + 1}\t{word}\tshop/{verdict(at)}\t{TAGS[n]}\n" for n, word in enumerate(words(at)))
        for at in TWELVE
    ]
    intents = ("classification", 12, ["shop/bad", "shop/good"])
    assert tasks(look("a.conll", rows)) == {"intent": intents, "slots": ("tagging", 12, BIO)}
    assert tasks(look("a.conll", rows, format="conll")) == {"last": ("tagging", 12, BIO)}


def test_nested_entities_name_the_outer_column(look):
    def lines(at):
        inner = ["B-PER" if at == 0 else "O", *"OOOOOOO"]
        return "#\tsource\t[2020]\t\n" + "".join(
            f"{n + 1}\t{word}\t{TAGS[n]}\t{inner[n]}\n" for n, word in enumerate(words(at))
        )

    with pytest.raises(UserError, match="--label-column 3"):
        look("a.tsv", map(lines, TWELVE))
    assert tasks(look("a.tsv", map(lines, TWELVE), label="3")) == {"3": ("tagging", 12, BIO)}


SPLITS = {"train": range(12), "valid": range(12, 16), "test": range(16, 20)}


def test_parallel_files_of_words_slots_and_intents(save, load, tmp_path):
    for split, numbers in SPLITS.items():
        save(f"{split}/seq.in", ["  ".join(words(at)) + " " for at in numbers])
        save(f"{split}/seq.out", [" ".join(TAGS) for _ in numbers])
        save(f"{split}/label", [*map(verdict, numbers), ""])
    found = load(tmp_path)
    intent, slots = found["a.intent"], found["a.slots"]
    assert sizes(intent) == sizes(slots) == [12, 4, 4]
    assert (intent.splits["dev"].texts[0], intent.splits["dev"].labels[0]) == (sentence(12), "bad")
    assert (slots.splits["test"].texts[0], slots.splits["test"].labels[0]) == (words(16), TAGS)
    save("test/label", ["bad"])
    with pytest.raises(UserError, match=r"label has 1 lines, and \S+seq.in has 4"):
        load(tmp_path)


def test_parallel_files_of_texts_and_labels(save, load, tmp_path):
    for split, numbers in SPLITS.items():
        save(f"{split}_text.txt", [f"{review(at)},\tsay" for at in numbers])
        save(f"{split}_labels.txt", [str(at % 2) for at in numbers])
    task = load(tmp_path)["a"]
    assert (sizes(task), task.splits["dev"].labels) == ([12, 4, 4], list("0101"))
    assert task.splits["train"].texts[1] == f"{review(1)},\tsay"


def test_a_folder_per_class(save, load, tmp_path):
    for split, numbers in SPLITS.items():
        for at in numbers:
            save(f"{split}/{verdict(at)}/{at:03}.txt", [review(at)])
    save("train/bad/.DS_Store", ["\0"])
    assert sorted(pairs(tmp_path / "train")) == sorted(REVIEWS)
    assert sum(sizes(load(tmp_path / "train")["a"])) == 12
    save("train/unsup/1.txt", ["nobody labelled this"])
    assert sizes(load(tmp_path)["a"]) == [12, 4, 4]


def test_a_folder_of_data_sets_is_not_one_of_classes(save, load, tmp_path):
    for language in ("de", "en"):
        save(f"{language}/train.txt", [f"{text}\t{label}" for text, label in REVIEWS])
    with pytest.raises(UserError, match=r"tasks\.a\.path=\.\.\. It holds 'de', 'en'"):
        load(tmp_path)


def test_one_json_object_with_all_splits(save, load, caplog):
    lists = {split: [[review(at), verdict(at)] for at in numbers] for split, numbers in SPLITS.items()}
    path = save("a.json", [json.dumps({"oos_train": [["what else", "oos"]]} | lists, indent=1)])
    task = load(path)["a"]
    assert (sizes(task), task.splits["test"].texts[0]) == ([12, 4, 4], review(16))
    assert "the rows under 'oos_train' are not used" in caplog.text
    with pytest.raises(UserError, match="--sheet"):
        pairs(save("b.json", [{"may": REVIEWS, "june": REVIEWS}]))


def test_a_squad_file_without_questions_is_refused_with_the_key(save):
    answers = {"text": ["a"], "answer_start": [0]}
    nested = [{"title": name, "paragraphs": [{"context": "a b", "qas": [answers]}]} for name in THINGS]
    with pytest.raises(UserError, match="question 1 is not as SQuAD has it: it has no 'question'"):
        pairs(save("a.json", [json.dumps({"data": nested}, indent=2)]))


def test_words_and_label_sets_come_back_from_the_cache(save, load, monkeypatch, tmp_path):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("mtl_jax.data.files.stored.SMALLEST_CACHED", 0)
    path = save(
        "a.jsonl", [{"text": sentence(at), "label": spans(at), "tags": THINGS[: at % 3]} for at in range(24)]
    )
    first = load(path)
    monkeypatch.setattr("mtl_jax.data.files.stored.read_file", None)
    assert load(path) == first
    assert [task.kind for task in first.values()] == ["tagging", "multilabel"]
