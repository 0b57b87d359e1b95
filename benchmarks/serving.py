"""The contender of the speed table's rows on several tasks in one call."""

import jax
import numpy as np

from mtl_jax.config import Config
from mtl_jax.data.corpus import Corpus
from mtl_jax.experiment.resolve import with_defaults
from mtl_jax.experiment.setup import Setup
from mtl_jax.inference.model import Model
from mtl_jax.inference.predictor import predictors_of
from mtl_jax.system import runtime
from mtl_jax.system.devices import Devices

runtime.configure()


class Answers:
    """From raw texts to the first `tasks` tasks' answers, on untrained weights. Its work is in texts."""

    def __init__(self, config: Config, tasks: int, texts: int, words: int | None = None) -> None:
        """It takes so many test texts, cut to their first `words`."""
        config = with_defaults(config)
        corpus = Corpus.load(config)
        spec, tokens = Setup.fresh(config, corpus).spec, np.ones((1, 1), np.int32)
        variables = jax.jit(spec.stages[0].model.init)(jax.random.key(0), tokens, tokens)
        self.model = Model(config, predictors_of(spec, lambda _: variables, Devices.local()))
        self.tasks = list(spec.tasks)[:tasks]
        every = [text for examples in corpus.split("test").values() for text in examples.texts]
        self.texts = [" ".join(text.split()[:words]) for text in every[:texts]]

    def check(self) -> dict[str, float]:
        (answers,) = self.model.predict_all(self.texts[:1], self.tasks)
        return {name: max(answer["probabilities"].values()) for name, answer in answers.items()}

    def round(self) -> float:
        return len(self.model.predict_all(self.texts, self.tasks))
