"""The names that `method` takes. Each builds a model and its regularisers from a config."""

from typing import TYPE_CHECKING

from mtl_jax.errors import suggest
from mtl_jax.methods.base import Method, Unknown
from mtl_jax.registry import Registry

if TYPE_CHECKING:
    from mtl_jax.config import Config

__all__ = ["Method", "register_method"]

METHODS: Registry[Method] = Registry(
    "method",
    {
        "single": "mtl_jax.methods.shared_private:Single",
        "slh": "mtl_jax.methods.shared_private:SingleWithHierarchy",
        "shared-private": "mtl_jax.methods.shared_private:NoMechanism",
        "single-stack": "mtl_jax.methods.hard:SingleStack",
        "hard": "mtl_jax.methods.hard:Hard",
        "taan": "mtl_jax.methods.htan:Taan",
        "htan": "mtl_jax.methods.htan:Htan",
        "htan-gauss": "mtl_jax.methods.htan:HtanGauss",
        "htan-spd": "mtl_jax.methods.htan:HtanSpd",
        "cross-stitch": "mtl_jax.methods.cross_stitch:CrossStitch",
        "mmoe": "mtl_jax.methods.mmoe:Mmoe",
        "lora": "mtl_jax.methods.lora:Lora",
        "frozen": "mtl_jax.methods.linear:Frozen",
        "tfidf": "mtl_jax.methods.linear:Tfidf",
        "tfidf-pooled": "mtl_jax.methods.linear:TfidfPooled",
    },
)
register_method = METHODS.register
DEFAULT = "hard"


def canonical_name(name: str, modules_to_come: bool = False) -> str:
    """Returns the standard spelling of a method's name: `htan-spd` for `HTAN_SPD`, and `ABC` for `cab`.

    A registered name comes before any letters. With `modules_to_come`, an unknown name stays as it was typed,
    since the user's modules may yet register it. Otherwise it raises `ValueError`.
    """
    typed = name.strip()
    if registered := [known for known in METHODS if _plain(known) == _plain(typed)]:
        return registered[0]
    if modules_to_come and typed:
        return typed
    if _are_letters(typed):
        return "".join(sorted(typed.upper()))
    raise ValueError(
        f"{name!r} is not a method. {suggest(_plain(typed), METHODS)} Letters from ABCDE, each once, also "
        f"serve. For a method of your own, give its module in `modules` or with --module."
    )


def method_of(config: "Config") -> Method:
    """Returns the method that the config names.

    A run can be read without its modules, so an unknown method fails only when its model is built.
    """
    try:
        name = canonical_name(config.method)
    except ValueError as error:
        return Unknown(str(error))
    if name not in METHODS:
        from mtl_jax.methods.shared_private import Mechanisms

        return Mechanisms(name)
    method = METHODS.create(name, config.options)
    return method.on_pretrained() if config.model.pretrained else method


def baseline_of(config: "Config") -> str:
    """Returns the name of the method that trains the same network on each task alone."""
    name = config.sharing.baseline
    return "single" if config.model.pretrained and name == "single-stack" else name


def stand_in(config: "Config") -> str:
    """Returns a method that is valid with the config's other settings, for use where only those matter."""
    return "A" if config.train.schedule == "jmt" else DEFAULT


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _are_letters(name: str) -> bool:
    """Returns whether the name is made of letters from ABCDE, each at most once."""
    return bool(name) and len(set(name.upper()) & set("ABCDE")) == len(name)
