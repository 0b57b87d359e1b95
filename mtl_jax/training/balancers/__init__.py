"""Balancers: how the tasks' losses or gradients are combined in a step. See docs/balancers.md."""

import inspect
from collections.abc import Callable, Mapping

from mtl_jax.errors import UserError, suggest
from mtl_jax.registry import origin
from mtl_jax.training.balancers import cagrad, dwa, famo, fixed, gradnorm, mgda, pcgrad, uncertainty
from mtl_jax.training.balancers.base import Balancer, Weights

__all__ = ["Balancer", "Weights", "get_balancer", "register_balancer"]

_FACTORIES: dict[str, Callable[..., Balancer]] = {}


def register_balancer(name: str, factory: Callable[..., Balancer]) -> None:
    """Makes `train.balancer=name` call `factory(**train.balancer_options)`. Give each option a default."""
    taken = _FACTORIES.get(name)
    # A module that is run twice, as in a notebook, may register its own factory again.
    if taken is not None and origin(taken) != origin(factory):
        raise UserError(f"There is already a balancer named {name!r}. Give yours another name.")
    _FACTORIES[name] = factory


def get_balancer(name: str, options: Mapping[str, float]) -> Balancer:
    """Returns the balancer that is registered under `name`, built with these options.

    Example:
        balancer = get_balancer("dwa", {"temperature": 1.0})
        state = balancer.init(3)  # For three tasks.
    """
    if name not in _FACTORIES:
        raise UserError(f"train.balancer: there is no balancer {name!r}. {suggest(name, _FACTORIES)}")
    known = inspect.signature(_FACTORIES[name]).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values())
    for option in options:
        if option not in known and not takes_any:
            cure = suggest(option, known) if known else "It takes none."
            raise UserError(f"train.balancer_options: the balancer {name!r} has no option {option!r}. {cure}")
    balancer = _FACTORIES[name](**options)
    if not balancer.needs_gradients and balancer.weights is None:
        raise UserError(f"The balancer {name!r} must set either `needs_gradients` or a `weights` function.")
    return balancer


register_balancer("fixed", fixed.fixed)
register_balancer("uncertainty", uncertainty.uncertainty)
register_balancer("dwa", dwa.dwa)
register_balancer("gradnorm", gradnorm.gradnorm)
register_balancer("mgda", mgda.mgda)
register_balancer("pcgrad", pcgrad.pcgrad)
register_balancer("cagrad", cagrad.cagrad)
register_balancer("famo", famo.famo)
