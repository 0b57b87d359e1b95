"""The data sets on which the defaults are measured, as a user would name them on the command line."""

import dataclasses
import os

SMALL, LARGE = "sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclasses.dataclass(frozen=True)
class DataSet:
    """The words that name a set's tasks, with DATA for `$MTL_JAX_DATA`, and what each contestant gets."""

    about: str
    words: str
    minutes: float
    encoder: str = LARGE  # SetFit's: the best one that it can train in the time.
    language: str = "en"  # Of spaCy's tokenizer.

    @property
    def arguments(self) -> list[str]:
        return [word.replace("DATA", os.environ["MTL_JAX_DATA"]) for word in self.words.split()]


def _few_shot(name: str, intents: int, shots: int) -> DataSet:
    """Returns a set whose published dev split is left out, since it is larger than the training rows."""
    folder = f"DATA/few_shot_intents/{name}"
    words = f"--task intent={folder}/train_{shots} --set tasks.intent.test={folder}/test"
    return DataSet(f"{intents} intents, {shots} rows each", words, 10)


_UCI = {"amazon": "amazon_cells", "imdb": "imdb", "yelp": "yelp"}
SETS = {
    "hotels": DataSet("multi-label intents and entities", "--task hotels=DATA/nlupp_hotels", 10),
    "snips": DataSet("intents and slots", "--task snips=DATA/snips", 10, SMALL),
    "clinc-5": _few_shot("CLINC150", 150, 5),
    "clinc-10": _few_shot("CLINC150", 150, 10),
    "hwu-5": _few_shot("HWU64", 64, 5),
    "hwu-10": _few_shot("HWU64", 64, 10),
    "sib-arabic": DataSet("topics, in Arabic", "--task topic=DATA/sib200/arb_Arab", 3, MULTILINGUAL, "ar"),
    "uci": DataSet(
        "sentiment of sentences, three domains",
        " ".join(
            f"--task {name}=DATA/uci_sentiment_sentences/{file}_labelled.txt" for name, file in _UCI.items()
        ),
        4,
    ),
    "sick": DataSet("pairs: relatedness and entailment", "--task sick=DATA/sick", 4),
    "amazon": DataSet("sentiment of long reviews, six domains", "amazon", 5, SMALL),
}
