"""The word-level sets: UD English EWT, CoNLL-2000 and CoNLL-2003."""

from mtl_jax.config import TaskConfig
from mtl_jax.data.public.locate import PublicFile, github_file
from mtl_jax.data.public.sets import PublicSet, View

_EWT = "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb"
_CONLL2000 = "teropa/nlp/f89bc5a15b516208de1cfe2abe9692b7ed9a43e2/resources/corpora/conll2000"


def _mirrored(folder: str, mirror: str, name: str, **checksums: str) -> dict[str, PublicFile]:
    return {
        split: github_file(folder, mirror, name.format(split), sha256) for split, sha256 in checksums.items()
    }


def _column(number: int, metric: str) -> View:
    return View("tagging", (metric,), TaskConfig(format="conll", kind="tagging", text="1", label=str(number)))


def _treebank_column(name: str) -> View:
    return View("tagging", ("word_accuracy",), TaskConfig(format="conllu", kind="tagging", label=name))


UD_ENGLISH_EWT = PublicSet(
    name="ud_english_ewt",
    credit="Universal Dependencies, English Web Treebank. Its annotations are under CC BY-SA 4.0.",
    files=_mirrored(
        "ud_english_ewt",
        _EWT,
        "en_ewt-ud-{}.conllu",
        train="3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b",
        dev="531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
        test="e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
    ),
    views={
        "pos": View("tagging", ("word_accuracy",)),
        "xpos": _treebank_column("xpos"),
        "deprel": _treebank_column("deprel"),
        "parse": View("parsing", ("las", "uas")),
    },
)
CONLL2000 = PublicSet(
    name="conll2000",
    credit='Tjong Kim Sang and Buchholz 2000, "Introduction to the CoNLL-2000 Shared Task: Chunking".',
    files=_mirrored(
        "conll2000",
        _CONLL2000,
        "{}.txt",
        train="82033cd7a72b209923a98007793e8f9de3abc1c8b79d646c50648eb949b87cea",
        test="73b7b1e565fa75a1e22fe52ecdf41b6624d6f59dacb591d44252bf4d692b1628",
    ),
    views={"chunk": _column(3, "span_f1"), "pos": _column(2, "word_accuracy")},
)
CONLL2003 = PublicSet(
    name="conll2003",
    credit="Tjong Kim Sang and De Meulder 2003, the CoNLL-2003 shared task. Its text is restricted.",
    files={
        "train": PublicFile("conll2003/eng.train", other_names=("train.txt",)),
        "dev": PublicFile("conll2003/eng.testa", other_names=("valid.txt", "dev.txt")),
        "test": PublicFile("conll2003/eng.testb", other_names=("test.txt",)),
    },
    views={
        "entity": _column(4, "span_f1"),
        "chunk": _column(3, "span_f1"),
        "pos": _column(2, "word_accuracy"),
    },
)
