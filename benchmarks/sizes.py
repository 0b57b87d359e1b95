"""How many parameters HTAN and soft sharing have, by the number of tasks."""

import jax

from mtl_jax.config import Config, override
from mtl_jax.data.tokens.tokenizer import Tokenizer
from mtl_jax.models.base import EMBEDDING
from mtl_jax.runs.spec import ModelSpec, build_regularisers
from mtl_jax.tasks import Task


def count(config: Config, method: str, tasks: int, embedding_size: int) -> int:
    """For binary tasks. Without the embedding, which all have, and with the SPDNet."""
    named = {f"task{n}": Task(f"task{n}", "classification", labels=("no", "yes")) for n in range(tasks)}
    config = override(config, {"method": method})
    (stage,) = ModelSpec(config, named, Tokenizer.from_words(["a"], True), embedding_size).stages

    def arrays(key: jax.Array) -> object:
        params = stage.stack.init(key, {})
        regularisers, tables = build_regularisers(config, stage.model).values(), stage.stack.tables(params)
        del params[EMBEDDING]
        return params, [each.init_state(key, stage.model, tables).get("params") for each in regularisers]

    return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(arrays, jax.random.key(0))))


def sizes(config: Config, tasks: int, embedding_size: int) -> dict[str, int]:
    """Soft sharing is Yang's: a stack of blocks for each task, and one more that they share."""
    hard, one, two = (count(config, "hard", number, embedding_size) for number in (tasks, 1, 2))
    stack = one - (two - one)  # A task adds its head and nothing else.
    return {
        "hard": hard,
        "htan-spd": count(config, "htan-spd", tasks, embedding_size),
        "soft sharing": hard + tasks * stack,
        "shared-private": count(config, "shared-private", tasks, embedding_size),
    }
