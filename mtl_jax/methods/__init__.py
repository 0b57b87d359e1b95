"""The methods. Each builds a model from a config, and says how that model is fitted."""

from mtl_jax.config import Config
from mtl_jax.config.method_names import DEFAULT, METHODS, canonical_name
from mtl_jax.errors import UserError
from mtl_jax.methods.base import Method, Unknown
from mtl_jax.methods.shared_private import Mechanisms

__all__ = ["DEFAULT", "METHODS", "Method", "register_method"]

register_method = METHODS.register
PER_TASK, POOLED, FROZEN = LINEAR_BASELINES = ("tfidf", "tfidf-pooled", "frozen")


def method_name(config: Config) -> str:
    """Returns the standard spelling of the config's method, once the config's modules are imported."""
    try:
        return canonical_name(config.method)
    except ValueError as error:
        raise UserError(f"method: {error}") from None


def method_of(config: Config) -> Method:
    """Returns the method that the config names.

    A run can be read without its modules, so an unknown method fails only when its model is built.
    """
    try:
        name = method_name(config)
    except UserError as error:
        return Unknown(str(error))
    if name not in METHODS:
        return Mechanisms(name)
    method = METHODS.create(name, config.options)
    return method.on_pretrained() if config.model.pretrained else method


def baseline_of(config: Config) -> str:
    """Returns the name of the method that trains the same network on each task alone."""
    name = method_of(config).baseline
    return "single" if config.model.pretrained and name == "single-stack" else name


def stand_in(config: Config) -> str:
    """Returns a method that is valid with the config's other settings, for use where only those matter."""
    return "A" if config.train.schedule == "jmt" else DEFAULT
