import gzip
import zipfile

import pytest

from mtl_jax.config import ModelConfig, TaskConfig
from mtl_jax.data.describe import describe_task
from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.synthetic import GENERATORS, load_synthetic
from mtl_jax.data.tokens.vectors import coverage, read_vectors
from mtl_jax.data.tokens.vocabulary import build_vocabulary
from mtl_jax.errors import UserError
from tests.harness import Harness
from tests.tiny import tiny_config

GLOVE = 'the 1 2\nnan 3 4\n" 5 6\n. . . 7 8\nrare 9 10\nunused 11 12\n'


def write(path, form):
    if form == "gz":
        path.write_bytes(gzip.compress(GLOVE.encode()))
    elif form == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("vectors.txt", GLOVE)
    else:
        text = {
            "plain": GLOVE,
            "word2vec": "6 2\n" + GLOVE.replace("\n", " \n"),
            "windows": "\ufeff" + GLOVE,
        }[form]
        path.write_text(text, newline="\r\n" if form == "windows" else "\n")


@pytest.mark.parametrize("form", ["plain", "gz", "zip", "word2vec", "windows"])
def test_the_vocabulary_is_the_training_words_and_the_files_first(form, tmp_path):
    write(tmp_path / "vectors", form)
    model = ModelConfig(vectors=str(tmp_path / "vectors"), max_vectors=4)
    tokenizer, table = build_vocabulary(model, [Examples(["The rare zebra"])], seed=0)
    ids, _ = tokenizer.encode(['the NaN " rare unused zebra'])
    assert table[ids[:5]].tolist() == [[1, 2], [3, 4], [5, 6], [9, 10], [0, 0]]
    assert table[ids[5]].all()
    assert tokenizer.backend.token_to_id(". . .") is not None
    assert len(table) == tokenizer.backend.get_vocab_size()
    assert coverage(model.vectors, ["the zebra", "rare rare"]) == 0.75


def test_the_first_word_may_have_spaces_too(tmp_path):
    (tmp_path / "vectors").write_text(". . . -0.5 1e-1\n7 .5 2\n")
    words, table = read_vectors(tmp_path / "vectors", set(), 10)
    assert (words, table.ravel().tolist()) == ([". . .", "7"], pytest.approx([-0.5, 0.1, 0.5, 2]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1 2\nb 1\n", "line 2: expected a word and 2 numbers"),
        (b"a 1 2\nb 1 x\n", "line 2: a word must be followed by finite numbers"),
        (b"a 1 2\nb 1 inf\n", "line 2: a word must be followed by finite numbers"),
        (b"1 2\nword \x00\x01\x02\x03", "binary word2vec"),
        # A timestamp would give the test another id in each worker.
        (gzip.compress(GLOVE.encode(), mtime=0)[:-12], "Fetch the file again"),
        (b"", "none of the training words"),
    ],
)
def test_a_faulty_vector_file_is_named_with_its_line(content, message, tmp_path):
    (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_vectors(tmp_path / "vectors", set(), 10)


def test_real_glove(real_data):
    words, vectors = read_vectors(real_data / "glove" / "glove.6B.50d.top100k.txt.gz", set(), 200_000)
    assert vectors.shape == (100_000, 50)
    assert {'"', "#", "nan", "null"} <= set(words)


def test_dev_and_test_words_stay_out_of_the_vocabulary(tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.tsv").write_text(f"text\tlabel\ngood {split}word\tyes\nbad {split}word\tno\n")
    config = tiny_config().model_copy(update={"tasks": {"mine": TaskConfig(path=str(tmp_path))}})
    words = set(Harness(config).setup.spec.tokenizer.backend.get_vocab())
    assert words == {"[UNK]", "[SEP]", "good", "bad", "trainword"}


def test_labels_come_from_training_and_others_are_warned_of(caplog):
    splits = {"train": Examples(list("abcd"), ["no", "no", "no", "yes"]), "dev": Examples(["e"], ["maybe"])}
    task = describe_task(
        "mine", TaskData("classification", splits), TaskConfig(class_weights="balanced", metric="f1")
    )
    assert (task.labels, task.positive, task.metric) == (("no", "yes"), "yes", "f1")
    assert task.class_weights == pytest.approx((2 / 3, 2))
    assert "'maybe'" in caplog.text
    with pytest.raises(UserError, match="'pearson' does not apply"):
        describe_task("mine", TaskData("classification", splits), TaskConfig(metric="pearson"))


def test_no_synthetic_task_trains_on_a_text_that_any_is_scored_on():
    seen = {True: set(), False: set()}
    for name in GENERATORS:
        for split, examples in load_synthetic(name).splits.items():
            texts = examples.seconds if name == "questions" else examples.texts  # All ask the same.
            seen[split == "train"] |= {text if isinstance(text, str) else " ".join(text) for text in texts}
    assert len(seen[False]) > 500
    assert not seen[True] & seen[False]
