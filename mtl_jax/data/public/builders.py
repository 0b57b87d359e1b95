"""TFDS builders of the public sets, on ArrayRecord and without TensorFlow. Importing this registers them."""

import contextlib
import functools
import io
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from mtl_jax.data.examples import Examples, TaskData
from mtl_jax.data.public.catalogue import SETS
from mtl_jax.data.public.sets import PublicSet

# There is no ArrayRecord for Windows.
_FILE_FORMAT = "parquet" if sys.platform == "win32" else "array_record"
_FEATURE_NAMES = {"texts": "text", "seconds": "second", "labels": "label", "heads": "heads"}


def _configs(family: str) -> list[tfds.core.BuilderConfig]:
    """Returns a TFDS config for each set of a family, or for each view of a set that stands alone."""
    names = SETS[family].views if family in SETS else [n.split("/")[1] for n in SETS if n.startswith(family)]
    return [tfds.core.BuilderConfig(name=name) for name in names]


class _Builder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds the public set that the subclass is named after: `MtlGlue` builds `glue/CONFIG`."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, paths: Mapping[str, Path] | None = None, **settings: Any) -> None:
        self._paths = paths
        super().__init__(**{"file_format": _FILE_FORMAT} | settings)

    @property
    def _source(self) -> tuple[PublicSet, str]:
        family, config = self.name.removeprefix("mtl_"), self.builder_config.name
        return (SETS[family], config) if family in SETS else (SETS[f"{family}/{config}"], "label")

    @functools.cached_property
    def data(self) -> TaskData:
        """The rows that the builder yields, in the files' order."""
        public, view = self._source
        return public.read(view, self._paths or public.locate())

    def _info(self) -> tfds.core.DatasetInfo:
        public, name = self._source
        view, text = public.views[name], tfds.features.Text
        features: dict[str, Any] = {"index": np.int64}  # TFDS shuffles as it writes.
        if view.kind in ("tagging", "parsing"):
            features |= {key: tfds.features.Tensor(shape=(None,), dtype=np.str_) for key in ("text", "label")}
        elif view.kind == "multilabel":
            features |= {"text": text(), "label": tfds.features.Tensor(shape=(None,), dtype=np.str_)}
        else:
            features |= {"text": text(), "label": np.float32 if view.kind == "regression" else text()}
        if len(view.text_columns) == 2:
            features["second"] = text()
        if view.kind == "parsing":
            features["heads"] = tfds.features.Tensor(shape=(None,), dtype=np.int64)
        return tfds.core.DatasetInfo(
            builder=self, description=public.credit, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict[str, Any]]]]:
        return {name: self._generate_examples(examples) for name, examples in self.data.splits.items()}

    def _generate_examples(self, examples: Examples) -> Iterator[tuple[int, dict[str, Any]]]:
        columns = {_FEATURE_NAMES[name]: rows for name, rows in examples.columns.items()}
        for index in range(len(examples)):
            yield index, {name: rows[index] for name, rows in columns.items()} | {"index": index}


class MtlAmazon(_Builder):
    """The TFDS builder of the Amazon reviews, with a config for each domain."""

    BUILDER_CONFIGS = _configs("amazon")


class MtlGlue(_Builder):
    """The TFDS builder of GLUE, with a config for each task."""

    BUILDER_CONFIGS = _configs("glue")


class MtlUdEnglishEwt(_Builder):
    """The TFDS builder of the English Web Treebank."""

    BUILDER_CONFIGS = _configs("ud_english_ewt")


class MtlConll2000(_Builder):
    """The TFDS builder of the chunks of CoNLL-2000."""

    BUILDER_CONFIGS = _configs("conll2000")


class MtlConll2003(_Builder):
    """The TFDS builder of the entities of CoNLL-2003."""

    BUILDER_CONFIGS = _configs("conll2003")


class MtlSnips(_Builder):
    """The TFDS builder of the intents and slots of SNIPS."""

    BUILDER_CONFIGS = _configs("snips")


class MtlClinc150(_Builder):
    """The TFDS builder of the intents of CLINC150."""

    BUILDER_CONFIGS = _configs("clinc150")


class MtlGoemotions(_Builder):
    """The TFDS builder of GoEmotions."""

    BUILDER_CONFIGS = _configs("goemotions")


class MtlWnut17(_Builder):
    """The TFDS builder of the entities of WNUT-17."""

    BUILDER_CONFIGS = _configs("wnut17")


def build(public: PublicSet, view: str, paths: Mapping[str, Path], data_dir: Path) -> TaskData:
    """Prepares the set under `data_dir`, and returns its rows."""
    family, _, member = public.name.partition("/")
    (builder_class,) = (cls for cls in _Builder.__subclasses__() if cls.name == f"mtl_{family}")
    builder = builder_class(paths=paths, config=member or view, data_dir=data_dir)
    data = builder.data  # A fault in a file is raised here, before TFDS can wrap it.
    # TFDS announces itself on standard output, which is for results, and draws bars even into a log.
    bars = sys.stderr if sys.stderr.isatty() else io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(bars):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return data
