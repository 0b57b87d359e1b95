"""The optimisers that a config can name: Optax's, and those of users' modules."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from mtl_jax.config import TrainConfig
from mtl_jax.errors import UserError
from mtl_jax.registry import Registry

CUSTOM = "custom"  # Marks a run whose transformation was given in Python.
_SPARSE = ("adam", "sgd")  # Without options, these move only the rows that a step reads.
_OF_OPTAX = """
    adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb lars lion nadam
    nadamw noisy_sgd novograd optimistic_adam_v2 optimistic_gradient_descent radam rmsprop rprop sgd sign_sgd
    sm3 yogi
""".split()  # noqa: SIM905

OPTIMIZERS: Registry[optax.GradientTransformation] = Registry(
    "optimizer", {name: f"optax:{name}" for name in _OF_OPTAX} | {"muon": "optax.contrib:muon"}
)


def register_optimizer(name: str, factory: Callable[..., optax.GradientTransformation]) -> None:
    """Gives an optimiser a name for `train.optimizer`.

    Args:
        name: A name that is free.
        factory: Takes `learning_rate`, which may be a traced scalar, and the `train.optimizer_options`.

    Example:
        register_optimizer("slow-lion", lambda learning_rate: optax.lion(learning_rate / 10))
    """
    OPTIMIZERS.add(name, factory)


def is_sparse(train: TrainConfig) -> bool:
    """Returns whether the config's optimiser is our own Adam or plain descent, and none from the registry."""
    return train.optimizer in _SPARSE and not train.optimizer_options


def build_optimizer(name: str, options: Mapping[str, Any], rate: Any) -> optax.GradientTransformation:
    """Returns the named optimiser at one step's learning rate."""
    return OPTIMIZERS[name](learning_rate=rate, **options)


def check_optimizer(train: TrainConfig) -> None:
    """Refuses an unknown optimiser, or options with which it cannot take a step."""
    if is_sparse(train):
        return

    def step(params: Any, rate: jax.Array) -> Any:
        optimizer = build_optimizer(train.optimizer, train.optimizer_options, rate)
        return optimizer.update(params, optimizer.init(params), params)

    try:
        jax.eval_shape(step, {"kernel": jax.ShapeDtypeStruct((2, 2), jnp.float32)}, 1e-3)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"train.optimizer={train.optimizer} cannot take a step with train.optimizer_options="
            f"{train.optimizer_options}: {str(error).partition(chr(10))[0]}"
        ) from None
