"""Balancers: how the tasks' losses or gradients are combined in a step."""

import inspect
from collections.abc import Callable, Mapping

from mtl_jax.errors import UserError, suggest
from mtl_jax.registry import Registry
from mtl_jax.training.balancers.base import Balancer, Weights

__all__ = ["Balancer", "Weights", "get_balancer", "register_balancer"]

BALANCERS: Registry[Balancer] = Registry(
    "balancer",
    {
        name: f"{__name__}.{name}:{name}"
        for name in ("fixed", "uncertainty", "dwa", "gradnorm", "mgda", "pcgrad", "cagrad", "famo")
    },
)


def register_balancer(name: str, factory: Callable[..., Balancer]) -> None:
    """Makes `train.balancer=name` call `factory(**train.balancer_options)`. Give each option a default."""
    BALANCERS.add(name, factory)


def get_balancer(name: str, options: Mapping[str, float]) -> Balancer:
    """Returns the balancer that is registered under `name`, built with these options.

    Example:
        balancer = get_balancer("dwa", {"temperature": 1.0})
        state = balancer.init(3)  # For three tasks.
    """
    if name not in BALANCERS:
        raise UserError(f"train.balancer: there is no balancer {name!r}. {suggest(name, BALANCERS)}")
    known = inspect.signature(BALANCERS[name]).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    for option in options:
        if option not in known and not takes_any:
            cure = suggest(option, known) if known else "It takes none."
            raise UserError(f"train.balancer_options: the balancer {name!r} has no option {option!r}. {cure}")
    balancer = BALANCERS[name](**options)
    if not balancer.needs_gradients and balancer.weights is None:
        raise UserError(f"The balancer {name!r} must set either `needs_gradients` or a `weights` function.")
    return balancer
