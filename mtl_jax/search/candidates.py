"""The models that `auto` may train on some data."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

from mtl_jax.config import Config
from mtl_jax.data.descriptions import labels_single_texts
from mtl_jax.data.languages import ENGLISH, MULTILINGUAL, in_english, in_latin_script
from mtl_jax.encoders import describe_pretrained
from mtl_jax.errors import RunError, UserError
from mtl_jax.experiment.resolve import Resolved, on_the_same_data
from mtl_jax.kinds import kind_of
from mtl_jax.linear.fitting import pools_of
from mtl_jax.methods import DEFAULT
from mtl_jax.methods.linear import LOWER_LAYER

E5, LARGER = "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"
_FOLDS, _FEW_ROWS, _SMALL_DEV = 5, 5000, 500
_FEW_WORDS = 5000  # With more, a linear tagger is slower than a network, and worse.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model that `auto` may train."""

    name: str
    about: str
    tasks: tuple[str, ...]
    config: Config | None = None
    encoder: str | None = None
    parent: str | None = None  # The trial that it goes on from.
    note: str = ""  # Why it cannot be begun, and afterwards what became of it.
    retry: bool = False  # Whether it could not run for a reason that may pass.

    @property
    def description(self) -> str:
        return f"{self.encoder.rstrip('/').rpartition('/')[2]}, {self.about}" if self.encoder else self.about


class Candidates:
    """Makes the candidates' configs. An encoder goes by the end of its trials' names, such as `-large`."""

    def __init__(self, resolved: Resolved, given: Collection[str], minutes: float) -> None:
        """`given` are the config keys that the user set."""
        self._config, self._corpus, self._given = resolved.config, resolved.corpus, given
        self._buckets = 2 if minutes <= 10 else 5  # Each is compiled.
        train, dev = (list(map(len, self._corpus.split(split).values())) for split in ("train", "dev"))
        self.tasks, self.few_rows = tuple(self._corpus.tasks), sum(train) <= _FEW_ROWS
        self._folds = _FOLDS if self.few_rows and max(dev) < _SMALL_DEV else 0
        self.linear_tasks = tuple(filter(self._suits_linear_model, self.tasks))
        self.encoders = self._encoders()  # From the quickest up.

    def tfidf(self) -> Iterator[Candidate]:
        methods = {"tfidf": "TF-IDF for each task"} if self.linear_tasks else {}
        if any(len(pool) > 1 for pool in pools_of(self._corpus.only(self.linear_tasks))):
            methods["tfidf-pooled"] = "TF-IDF, pooled over tasks with the same labels"
        for method, about in methods.items():
            config = on_the_same_data(self._config, {"method": method, "train.folds": self._folds})
            yield Candidate(method, about, self.linear_tasks, config)

    def frozen(self, ending: str) -> Candidate:
        changes = {"method": "frozen", "options.frozen.lower_layer": LOWER_LAYER, "train.folds": self._folds}
        return self._on_encoder(Candidate(f"frozen{ending}", "frozen", self.linear_tasks), ending, changes)

    def contrastive(self, ending: str) -> Candidate | None:
        """Returns the fine-tuning that goes on from a frozen encoder, if there are few rows of classes."""
        if not (self.few_rows and any(map(labels_single_texts, self._corpus.tasks.values()))):
            return None
        candidate = Candidate("contrastive", "contrastive", self.linear_tasks, parent=f"frozen{ending}")
        return self._on_encoder(candidate, ending, {"method": "contrastive", "train.folds": self._folds})

    def fine_tuned(self, ending: str, hurried: bool, alone: str | None = None) -> Candidate:
        """Returns the encoder's fine-tuning. A `hurried` one has no time for all of its steps."""
        # The token table is most of a small encoder, and fine-tuning hardly changes it.
        changes: dict[str, Any] = {
            "model.train_vectors": False,
            "train.log_every": 5,
            "data.buckets": self._buckets,
        }
        if hurried and not self.few_rows:  # More rows do more good than the lowest layers, or than dropout.
            changes |= {
                "model.freeze": describe_pretrained(self.encoders[ending])["layers"] // 3,
                "model.dropout": 0,
            }
        candidate = Candidate(f"fine-tuned{ending}", "fine-tuned", self.tasks)
        if alone:
            candidate = Candidate(
                f"alone-{self.tasks.index(alone) + 1}", f"fine-tuned on {alone} alone", (alone,)
            )
        return self._on_encoder(candidate, ending, changes | self._length)

    def bilstm(self) -> Candidate:
        """Returns the model that `train` would make of the config."""
        config = self._config
        if config.model.pretrained:
            config = on_the_same_data(config, {"method": DEFAULT} | self._length)
        return Candidate("bilstm", "a shared BiLSTM", self.tasks, config)

    @property
    def _length(self) -> dict[str, int]:
        return {"data.max_length": self._config.data.max_length} if "data.max_length" in self._given else {}

    def _suits_linear_model(self, name: str) -> bool:
        task, train = self._corpus.tasks[name], self._corpus.data[name].splits["train"]
        many_words = task.word_level and sum(map(len, train.texts)) > _FEW_WORDS
        return kind_of(task).linear_model(1) is not None and not many_words

    def _encoders(self) -> dict[str, str]:
        if self._config.model.pretrained:
            return {"": self._config.model.pretrained}
        training = self._corpus.split("train").values()
        english = list(map(in_english, training))
        encoders = {} if all(english) else {"-multilingual": MULTILINGUAL}
        if any(map(in_latin_script, training)):  # English that is full of jargon looks foreign.
            encoders[""] = ENGLISH
        return encoders | ({"-e5": E5, "-large": LARGER} if any(english) else {})

    def _on_encoder(self, candidate: Candidate, ending: str, changes: dict[str, Any]) -> Candidate:
        """Returns the candidate with its config, or with a note if the encoder cannot be had."""
        candidate = dataclasses.replace(candidate, encoder=(source := self.encoders[ending]))
        try:
            describe_pretrained(source)
        except RunError:  # A hub that does not answer stops the search.
            raise
        except UserError as error:
            return dataclasses.replace(
                candidate, note=f"not available: {str(error).partition('. ')[0]}", retry=True
            )
        config = on_the_same_data(self._config, changes | {"model.pretrained": source})
        return dataclasses.replace(candidate, config=config)
