import json
import shutil
import struct

import numpy as np
import pytest
import tensorflow_datasets as tfds

from mtl_jax.config import TaskConfig
from mtl_jax.data.public import load_public
from mtl_jax.errors import UserError

LABELS = {"train": [1, 0, -1, 1], "validation_matched": [0], "validation_mismatched": [1], "test": [-1, -1]}


class Claims(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    """Shaped like TFDS's own text sets."""

    VERSION = tfds.core.Version("1.10.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="plain"),)

    def _info(self):
        features = {
            "idx": np.int32,
            "premise": tfds.features.Text(),
            "claim": {"text": tfds.features.Text()},
            "label": tfds.features.ClassLabel(names=["yes", "no"]),
            "score": np.float32,
            "words": tfds.features.Sequence(tfds.features.Text()),
            "tags": tfds.features.Sequence(tfds.features.ClassLabel(names=["O", "B-X"])),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {name: self._generate_examples(labels) for name, labels in (LABELS | {"extra": [0]}).items()}

    def _generate_examples(self, labels):
        for row, label in enumerate(labels):
            texts = {"premise": f"é {row}", "claim": {"text": f"claim {row}"}, "words": ["a", "b"]}
            yield (
                row,
                texts | {"idx": row, "label": label, "score": row / 2 if label >= 0 else -1, "tags": [1, 0]},
            )


def prepare(folder, file_format):
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    Claims(data_dir=folder, file_format=file_format).download_and_prepare(download_config=config)
    return folder


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("tfds"), "array_record")


def load(folder, name="claims", **settings):
    return load_public(TaskConfig(dataset=f"tfds:{name}", path=str(folder), **{"text": "premise"} | settings))


def test_pairs_with_named_classes_and_hidden_labels(prepared, caplog):
    data = load(prepared, text=("premise", "claim/text"))
    assert set(data.splits) == {"train", "dev", "dev_mismatched"}
    train = data.splits["train"]
    assert (train.texts, train.seconds) == (["é 0", "é 1", "é 3"], ["claim 0", "claim 1", "claim 3"])
    assert (data.kind, train.labels) == ("classification", ["no", "yes", "no"])
    assert "skipped 1 of 4 rows" in caplog.text


def test_scores_and_tags(prepared):
    scores = load(prepared, label="score")
    assert (scores.kind, scores.splits["train"].labels) == ("regression", [0, 0.5, -1, 1.5])
    assert "test" not in scores.splits
    tags = load(prepared, text="words", label="tags")
    assert (tags.kind, tags.splits["test"].labels) == ("tagging", [["B-X", "O"]] * 2)


def test_ways_to_name_the_folder(prepared, tmp_path, monkeypatch):
    expected = load(prepared)
    root = shutil.copytree(prepared, tmp_path / "copy")
    (root / "claims/plain/1.9.0").mkdir()
    assert load(root, "claims/plain") == load(root, "claims:1.*.*") == expected
    assert load(root / "claims/plain/1.10.0") == expected
    monkeypatch.setenv("TFDS_DATA_DIR", str(root))
    assert load_public(TaskConfig(dataset="tfds:claims", text="premise")) == expected


def test_parquet(prepared, tmp_path):
    assert load(prepare(tmp_path / "tfds", "parquet")) == load(prepared)


def test_tfrecord(prepared, tmp_path):
    """TFDS writes these only with TensorFlow, so the test frames the records itself."""
    folder = shutil.copytree(prepared / "claims/plain/1.10.0", tmp_path / "set")
    sources = tfds.builder_from_directory(folder).as_data_source(
        deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
    )
    for split, records in sources.items():
        framed = b"".join(struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
        (folder / f"claims-{split}.tfrecord-00000-of-00001").write_bytes(framed)
    for shard in folder.glob("*.array_record-*"):
        shard.unlink()
    info = folder / "dataset_info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"fileFormat": "tfrecord"}))
    assert load(folder) == load(prepared)
    shard = folder / "claims-train.tfrecord-00000-of-00001"
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match="cut short"):
        load(folder)


def test_a_damaged_shard(prepared, tmp_path):
    root = shutil.copytree(prepared, tmp_path / "copy")
    next(root.rglob("claims-train.array_record*")).write_bytes(b"junk")
    with pytest.raises(UserError, match="Prepare"):
        load(root)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "claim"}, "Did you mean 'claims'"),
        ({"name": "claims/fancy"}, "has no 'fancy'"),
        ({"name": "claims:2.0.0"}, r"holds: 1\.10\.0"),
        ({"name": "huggingface:claims"}, "no name of a set"),
        ({"text": None}, "Set tasks.NAME.text to one or two of.*premise"),
        ({"text": "premiss"}, "Did you mean 'premise'"),
        ({"text": "score"}, "hold text"),
        ({"label": "tags"}, "sequence of words"),
        ({"kind": "regression"}, "finite numbers"),
    ],
)
def test_mistakes_are_named(prepared, settings, message):
    with pytest.raises(UserError, match=message):
        load(prepared, **settings)
