"""The names that the key `method` takes. A method's code is imported only when it is first used."""

from typing import TYPE_CHECKING

from mtl_jax.errors import suggest
from mtl_jax.registry import Registry

if TYPE_CHECKING:
    from mtl_jax.methods import Method

DEFAULT = "hard"
METHODS: "Registry[Method]" = Registry(
    "method",
    {
        "single": "mtl_jax.methods.shared_private:Single",
        "slh": "mtl_jax.methods.shared_private:SingleWithHierarchy",
        "shared-private": "mtl_jax.methods.shared_private:NoMechanism",
        "single-stack": "mtl_jax.methods.hard:SingleStack",
        "hard": "mtl_jax.methods.hard:Hard",
        "hard-c": "mtl_jax.methods.hard:HardWithLabelEmbedding",
        "taan": "mtl_jax.methods.htan:Taan",
        "htan": "mtl_jax.methods.htan:Htan",
        "htan-gauss": "mtl_jax.methods.htan:HtanGauss",
        "htan-spd": "mtl_jax.methods.htan:HtanSpd",
        "cross-stitch": "mtl_jax.methods.cross_stitch:CrossStitch",
        "mmoe": "mtl_jax.methods.mmoe:Mmoe",
        "lora": "mtl_jax.methods.lora:Lora",
        "frozen": "mtl_jax.methods.linear:Frozen",
        "contrastive": "mtl_jax.methods.linear:Contrastive",
        "tfidf": "mtl_jax.methods.linear:Tfidf",
        "tfidf-pooled": "mtl_jax.methods.linear:TfidfPooled",
    },
)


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


def _plain(name: str) -> str:
    return name.lower().replace("_", "-")


def _are_letters(name: str) -> bool:
    """Returns whether the name is made of letters from ABCDE, each at most once."""
    return bool(name) and len(set(name.upper()) & set("ABCDE")) == len(name)
