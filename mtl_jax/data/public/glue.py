"""The nine GLUE tasks, laid out as GLUE's own download script leaves them."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

from mtl_jax.config import TaskConfig
from mtl_jax.data.public.download import Remote
from mtl_jax.data.public.locate import PublicFile, Recipe, lines_of, zip_member
from mtl_jax.data.public.sets import PublicSet, View

_HOST = "https://dl.fbaipublicfiles.com"
_CHECKSUMS = {
    "AX.tsv": "0e13510b1bb14436ff7e2ee82338f0efb0133ecf2e73507a697dc210db3f05fd",
    "CoLA.zip": "f212fcd832b8f7b435fb991f101abf89f96b933ab400603bf198960dfc32cbff",
    "MNLI.zip": "e7c1d896d26ed6caf700110645df426cc2d8ebf02a5ab743d5a5c68ac1c83633",
    "QNLIv2.zip": "e634e78627a29adaecd4f955359b22bf5e70f2cbd93b493f2d624138a0c0e5f5",
    "QQP.zip": "40e7c862c04eb26ee04b67fd900e76c45c6ba8e6d8fab4f8f1f8072a1a3fbae0",
    "RTE.zip": "6bf86de103ecd335f3441bd43574d23fef87ecc695977a63b82d5efb206556ee",
    "SST-2.zip": "d67e16fb55739c1b32cdce9877596db1c127dc322d93c082281f64057c16deaa",
    "STS-B.zip": "e60a6393de5a8b5b9bac5020a1554b54e3691f9d600b775bd131e613ac179c85",
    "WNLI.zip": "ae0e8e4d16f4d46d4a0a566ec7ecceccfd3fbfaa4a7a4b4e02848c0f2561ac46",
    "mrpc_dev_ids.tsv": "971d7767d81b997fd9060ade0ec23c4fc31cbb226a55d1bd4a1bac474eb81dc7",
    "msr_paraphrase_test.txt": "a04e271090879aaba6423d65b94950c089298587d9c084bf9cd7439bd785f784",
    "msr_paraphrase_train.txt": "60a9b09084528f0673eedee2b69cb941920f0b8cd0eeccefc464a98768457f89",
}
_TSV = {"format": "tsv", "encoding": "utf-8", "quoting": False, "header": True}
_PAIR = ("sentence1", "sentence2")
_BITS, _TWO_WAY = ("0", "1"), ("entailment", "not_entailment")
_THREE_WAY = ("contradiction", "entailment", "neutral")


@dataclasses.dataclass(frozen=True)
class HiddenTest:
    """Test rows whose labels only the GLUE server has."""

    dataset: str  # The task that answers them.
    file: PublicFile
    rows: int  # In the official file.
    labels: tuple[str, ...]  # That the server takes. It takes a score from 0 to 5 if there are none.
    # A task that answers them if the run lacks `dataset`, with the server's label for each of its own.
    stand_in: tuple[str, dict[str, str]] | None = None

    @property
    def reading(self) -> TaskConfig:
        """The settings with which the test file is read."""
        return TaskConfig.model_validate(_TSV | {"text": TASKS[self.dataset].views["label"].text_columns})


def _download(
    path: str, *names: str, place: str = "glue/data", other_names: tuple[str, ...] = ()
) -> PublicFile:
    urls = tuple(f"{_HOST}/{place}/{name}" for name in names)
    return PublicFile(f"glue_data/{path}", Remote(urls, _CHECKSUMS[names[0]]), other_names)


def _file(folder: str, stem: str) -> PublicFile:
    if folder == "MRPC":
        return _mrpc_files()[stem]
    names = {"QNLI": ["QNLIv2.zip"], "QQP": ["QQP.zip", "QQP-clean.zip"]}.get(folder, [f"{folder}.zip"])
    archive = _download(names[0], *names, other_names=tuple(names[1:]))
    return zip_member(f"glue_data/{folder}/{stem}.tsv", archive, f"{folder}/{stem}.tsv")


def _write_mrpc(dev: bool, inputs: Sequence[Path], target: Path) -> None:
    """Writes MRPC's dev or training rows. Both come in one file, and GLUE lists the ids of dev's pairs."""
    rows, ids = (list(lines_of(path)) for path in inputs)
    listed = {tuple(line.split()) for line in ids}
    chosen = [row for row in rows[1:] if (tuple(row.split(b"\t")[1:3]) in listed) == dev]
    target.write_bytes(b"".join(rows[:1] + chosen))


def _mrpc_files() -> dict[str, PublicFile]:
    train, test, place = "msr_paraphrase_train.txt", "msr_paraphrase_test.txt", "senteval/senteval_data"
    inputs = (
        _download(f"MRPC/{train}", train, place=place),
        _download("MRPC/dev_ids.tsv", "mrpc_dev_ids.tsv", other_names=("mrpc_dev_ids.tsv",)),
    )
    files = {
        split: PublicFile(f"glue_data/MRPC/{split}.tsv", Recipe(inputs, functools.partial(_write_mrpc, dev)))
        for split, dev in (("train", False), ("dev", True))
    }
    return files | {"test": _download("MRPC/test.tsv", test, place=place, other_names=(test,))}


def _task(
    folder: str, texts: tuple[str, ...], label: str, metrics: tuple[str, ...], kind: str = "classification"
) -> PublicSet:
    reading = TaskConfig.model_validate(_TSV | {"text": texts, "label": label, "kind": kind})
    if folder == "CoLA":  # Only its test file has a header.
        reading = reading.model_copy(update={"header": False, "text": "4", "label": "2"})
    stems = {"dev": "dev_matched", "dev_mismatched": "dev_mismatched"} if folder == "MNLI" else {"dev": "dev"}
    return PublicSet(
        name="glue/" + folder.lower().replace("-", ""),
        credit='Wang, Singh, Michael, Hill, Levy and Bowman 2018, "GLUE". Each task has terms of its own.',
        files={split: _file(folder, stem) for split, stem in ({"train": "train"} | stems).items()},
        views={"label": View(kind, metrics, reading, texts, label)},
    )


TASKS = {
    task.name: task
    for task in (
        _task("CoLA", ("sentence",), "label", ("matthews",)),
        _task("SST-2", ("sentence",), "label", ("accuracy",)),
        _task("MRPC", ("#1 String", "#2 String"), "Quality", ("f1", "accuracy")),
        _task("STS-B", _PAIR, "score", ("pearson", "spearman"), "regression"),
        _task("QQP", ("question1", "question2"), "is_duplicate", ("f1", "accuracy")),
        _task("MNLI", _PAIR, "gold_label", ("accuracy",)),
        _task("QNLI", ("question", "sentence"), "label", ("accuracy",)),
        _task("RTE", _PAIR, "label", ("accuracy",)),
        _task("WNLI", _PAIR, "label", ("accuracy",)),
    )
}
_DIAGNOSTIC = _download("diagnostic/diagnostic.tsv", "AX.tsv", other_names=("AX.tsv",))
# By their names in a submission.
HIDDEN_TESTS = {
    "CoLA": HiddenTest("glue/cola", _file("CoLA", "test"), 1_063, _BITS),
    "SST-2": HiddenTest("glue/sst2", _file("SST-2", "test"), 1_821, _BITS),
    "MRPC": HiddenTest("glue/mrpc", _file("MRPC", "test"), 1_725, _BITS),
    "STS-B": HiddenTest("glue/stsb", _file("STS-B", "test"), 1_379, ()),
    "QQP": HiddenTest("glue/qqp", _file("QQP", "test"), 390_965, _BITS),
    "MNLI-m": HiddenTest("glue/mnli", _file("MNLI", "test_matched"), 9_796, _THREE_WAY),
    "MNLI-mm": HiddenTest("glue/mnli", _file("MNLI", "test_mismatched"), 9_847, _THREE_WAY),
    "QNLI": HiddenTest("glue/qnli", _file("QNLI", "test"), 5_463, _TWO_WAY),
    "RTE": HiddenTest("glue/rte", _file("RTE", "test"), 3_000, _TWO_WAY),
    "WNLI": HiddenTest(
        "glue/wnli",
        _file("WNLI", "test"),
        146,
        _BITS,
        ("glue/rte", {"entailment": "1", "not_entailment": "0"}),
    ),
    "AX": HiddenTest("glue/mnli", _DIAGNOSTIC, 1_104, _THREE_WAY),
}
