"""Paths into nested files, columns of splits, several annotators, and further shapes of the named layouts."""

import pytest

from mtl_jax.config import TaskConfig
from mtl_jax.data.files import limits, read_examples, read_labelled, stream_inputs
from mtl_jax.data.inspection import inspect_file
from mtl_jax.errors import UserError
from mtl_jax.tasks import Task
from tests.data.files.invented import TAGS, review, sizes, spans, verdict, words

TWELVE = range(12)
REVIEWS = [(review(at), verdict(at)) for at in TWELVE]
SENTENCES = [(words(at), TAGS) for at in TWELVE]
BY_CLASS = {tone: [text for text, label in REVIEWS if label == tone] for tone in ("bad", "good")}


def pairs(path, **settings):
    examples = read_examples(path, TaskConfig(**settings))
    return sorted(zip(examples.texts, examples.labels, strict=True))


def sentence(at):
    return " ".join(words(at))


def with_spans(shape):
    return [{"text": sentence(at), "entities": [shape(*span) for span in spans(at)]} for at in TWELVE]


def argilla(at):
    responses = [{"value": verdict(at + (n == 0)), "user_id": f"u{n}"} for n in range(3)]
    return {
        "fields": {"body": review(at)},
        "responses": {"tone": responses},
        "suggestions": {},
        "status": "x",
    }


SHAPES = {
    "deep.json": ([{"a": {"b": {"rows": [{"text": t, "label": c} for t, c in REVIEWS]}}}], REVIEWS),
    "beside_a_list_of_classes.json": (
        [{"intents": [{"name": "bad"}], "utterances": [{"text": t, "intent": c} for t, c in REVIEWS]}],
        REVIEWS,
    ),
    "by_id.json": ([{f"r{at}": {"text": t, "label": c} for at, (t, c) in enumerate(REVIEWS)}], REVIEWS),
    "pandas_columns.json": (
        [{"text": {at: review(at) for at in TWELVE}, "label": {at: verdict(at) for at in TWELVE}}],
        REVIEWS,
    ),
    "lists_as_columns.json": ([{"text": [*map(review, TWELVE)], "label": [*map(verdict, TWELVE)]}], REVIEWS),
    "a_list_a_line.jsonl": (REVIEWS, REVIEWS),
    "texts_by_class.json": ([BY_CLASS], REVIEWS),
    "texts_by_class.yaml": (
        [f"{c}:\n" + "".join(f"  - {t}\n" for t in texts) for c, texts in BY_CLASS.items()],
        REVIEWS,
    ),
    "utterances.json": (
        [
            {
                "data": [
                    {"intent": c, "utterances": texts, "answers": ["I see"]} for c, texts in BY_CLASS.items()
                ]
            }
        ],
        REVIEWS,
    ),
    "rasa_objects.yml": (
        ["nlu:", "- synonym: lamp\n  examples: |\n    - light"]
        + [f"- intent: {c}\n  examples:\n  - text: |\n      {t}" for t, c in REVIEWS],
        REVIEWS,
    ),
    "spacy_cats.json": (
        [[[t, {"cats": {"bad": c == "bad", "good": float(c == "good")}}] for t, c in REVIEWS]],
        REVIEWS,
    ),
    "sharegpt.jsonl": (
        [{"conversations": [{"from": "human", "value": t}, {"from": "gpt", "value": c}]} for t, c in REVIEWS],
        REVIEWS,
    ),
    "chat_in_parts.jsonl": (
        [
            {"messages": [{"role": "user", "content": [{"text": t}]}, {"role": "assistant", "content": c}]}
            for t, c in REVIEWS
        ],
        REVIEWS,
    ),
    "argilla_nested.json": ([[argilla(at) for at in TWELVE]], REVIEWS),
    "argilla.parquet": (
        [
            {
                "text": t,
                "tone.responses": ["odd", c],
                "tone.responses.users": ["a", "b"],
                "tone.suggestion": "odd",
            }
            | {"tone.responses.status": ["discarded", "submitted"]}
            for t, c in REVIEWS
        ],
        REVIEWS,
    ),
    "studio.csv": (
        ["annotation_id,annotator,id,tone,text"]
        + [f"{at}{n},{n},{at},{verdict(at + (n == 0))},{review(at)}" for at in TWELVE for n in range(3)],
        REVIEWS,
    ),
    "a_row_per_rater.csv": (
        ["text,rater_id,label"]
        + [f"{review(at)},{n},{verdict(at + (n == 0))}" for n in range(3) for at in TWELVE],
        REVIEWS,
    ),
    "a_column_per_coder.csv": (
        ["text,coder_a,coder_b,coder_c"]
        + [f"{t},{verdict(at + 1)},{c},{c}" for at, (t, c) in enumerate(REVIEWS)],
        REVIEWS,
    ),
    "inclusive_ends.jsonl": (
        with_spans(lambda a, b, c: {"entity": c, "startPos": a, "endPos": b - 1}),
        SENTENCES,
    ),
    "label_first.jsonl": (with_spans(lambda a, b, c: [c, a, b]), SENTENCES),
    "spans_of_tokens.jsonl": (
        [{"tokens": words(at)[:7], "ner": [[0, 2, "ORG"], [6, 7, "LOC"]]} for at in TWELVE],
        [(words(at)[:7], TAGS[:7]) for at in TWELVE],
    ),
    "rasa_brackets.csv": (
        [
            "text",
            *(
                sentence(at)
                .replace("Brindle", "[Brindle](LOC:town)")
                .replace(" Works", " Works](ORG)")
                .join(["[", ""])
                for at in TWELVE
            ),
        ],
        SENTENCES,
    ),
    "colons.txt": (
        [
            " ".join(f"{w}:{t}_x".replace("O_x", "O") for w, t in zip(words(at), TAGS, strict=True))
            for at in TWELVE
        ],
        [(words(at), [f"{tag}_x".replace("O_x", "O") for tag in TAGS]) for at in TWELVE],
    ),
    "slashes.txt": (
        [" ".join(f"{word}/NN" for word in words(at)) for at in TWELVE],
        [(words(at), ["NN"] * 8) for at in TWELVE],
    ),
    "as_many_labels_as_words.txt": (
        ["__label__a lamp", "__label__a __label__b lamp tent"],
        [("lamp", ("a",)), ("lamp tent", ("a", "b"))],
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_reads_with_no_option(save, name):
    rows, right = SHAPES[name]
    assert pairs(save(name, rows)) == sorted(right)


def test_links_in_markdown_are_no_entities(save):
    rows = [(f"{text} [here](https://example.org) or [there](a.html)", label) for text, label in REVIEWS]
    assert pairs(save("a.jsonl", [{"text": text, "label": label} for text, label in rows])) == sorted(rows)


def test_paths_name_the_rows_text_label_and_split(save, load):
    def item(at):
        return {
            "post": {"parts": [{"say": review(at)}]},
            "marks": [{"by": "x", "is": verdict(at)}],
            "fold": at % 4,
        }

    path = save("a.json", [{"shops": [{"items": [*map(item, range(n, 24, 2))]} for n in range(2)]}])
    settings = {"rows": "shops[].items[]", "text": "post.parts[0].say", "label": "marks[?by == 'x'].is | [0]"}
    task = load(path, **settings, split="fold == '0' && 'test' || fold == '1' && 'dev' || 'train'")["a"]
    assert sizes(task) == [12, 6, 6]
    assert (task.splits["dev"].texts[0], task.splits["dev"].labels[0]) == (review(1), "good")
    trained = Task("a", "classification", text_columns=task.text_columns, label_column=task.label_column)
    other = save("b.jsonl", map(item, range(4)))
    assert read_labelled(other, trained).labels == ["bad", "good"] * 2
    assert [text for text, _ in stream_inputs(other, trained)] == [*map(review, range(4))]


@pytest.mark.parametrize(
    ("rows", "said"), [("a[", "cannot follow"), ("b", "no rows under"), ("abs(a)", "cannot follow")]
)
def test_a_wrong_path_is_refused(save, rows, said):
    with pytest.raises(UserError, match=said):
        pairs(save("a.json", [{"a": REVIEWS}]), rows=rows)


def test_a_split_column_by_its_values(save, load, monkeypatch, tmp_path):
    monkeypatch.setenv("MTL_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("mtl_jax.data.files.stored.SMALLEST_CACHED", 0)
    uses = ["Train", "train", "val", "test"]
    path = save(
        "a.csv",
        ["text,tone,data_type", *(f"{review(at)},{verdict(at // 4)},{uses[at % 4]}" for at in range(40))],
    )
    assert sizes(load(path)["a"]) == sizes(load(path)["a"]) == [20, 10, 10]
    assert sizes(load(path, split="", label="tone")["a"])[0] > 20


def test_test_rows_without_labels_are_not_a_split(save, load, caplog):
    rows = [f"{review(at)},{verdict(at)},train" if at < 36 else f"{review(at)},,test" for at in range(40)]
    assert sum(sizes(load(save("a.csv", ["text,label,split", *rows]))["a"])) == 36
    assert "no labels in its test split" in caplog.text


def test_scores_get_their_mean(save):
    path = save("a.csv", ["text,score,annotator", "a b,1,x", "a b,2,y", "a b,4.5,z", "c d,3,x"])
    assert pairs(path) == [("a b", 2.5), ("c d", 3)]
    about = inspect_file(path, TaskConfig())["annotators"]["score"]
    assert about == {"rows": 1, "mean_difference": pytest.approx((1 + 3.5 + 2.5) / 3)}


def test_each_span_needs_a_majority(save):
    org, town = spans(0)
    given = [[org, [13, 18, "X"]], [org, town], [town]]
    path = save(
        "a.jsonl", [{"text": sentence(0), "label": each, "annotator": n} for n, each in enumerate(given)]
    )
    assert pairs(path) == SENTENCES[:1]


def test_brat_counts_both_characters_of_a_line_end(tmp_path, caplog):
    (tmp_path / "train1.txt").write_bytes("café\r\nin old Brindle".encode())
    (tmp_path / "train1.ann").write_text("T1\tLOC 13 20\tBrindle\r\nR1\tNear Arg1:T1 Arg2:T1\r\n")
    assert pairs(tmp_path) == [(["café", "in", "old", "Brindle"], ["O", "O", "O", "B-LOC"])]
    assert "relations, are not used" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", "[" * 101 + "]" * 101, "deeper than the limit of 100"),
        ("a.json", "[" * 100_000, "deeper than the limit of 100"),
        ("a.jsonl", '{"a": ' * 101 + "1" + "}" * 101, "100 levels deep"),
        ("a.yml", "[" * 101 + "]" * 101, "deeper than the limit of 100"),
        ("a.yml", "[" * 100_000, "cannot be read as YAML"),
        ("a.yml", "a: &a [x, x]\nb: [*a, *a]", "line 2 has an alias"),
        ("a.yml", "a: " + "x" * 200_000, "limit of 150,000 characters"),
    ],
    ids=range(7),
)
def test_limits_on_depth_and_size(save, monkeypatch, name, content, said):
    monkeypatch.setattr(limits, "MAX_YAML_CHARACTERS", 150_000)
    with pytest.raises(UserError, match=said):
        pairs(save(name, [content]))
