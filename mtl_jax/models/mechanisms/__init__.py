"""The sharing mechanisms of Li et al., section 5, by their letters."""

from mtl_jax.errors import UserError
from mtl_jax.models.mechanisms.adversarial import Adversarial
from mtl_jax.models.mechanisms.base import Mechanism
from mtl_jax.models.mechanisms.gate import Gate
from mtl_jax.models.mechanisms.hierarchy import Hierarchy
from mtl_jax.models.mechanisms.label_embedding import LabelEmbedding
from mtl_jax.models.mechanisms.orthogonality import Orthogonality

__all__ = ["Mechanism", "mechanisms_for", "register_mechanism"]

_MECHANISMS: dict[str, type[Mechanism]] = {}


def register_mechanism(letter: str, mechanism: type[Mechanism]) -> None:
    """Lets `method` hold `letter`."""
    if len(letter) != 1 or not letter.isupper():
        raise UserError(f"A mechanism is named by one capital letter, not {letter!r}.")
    if _MECHANISMS.get(letter, mechanism).__qualname__ != mechanism.__qualname__:
        raise UserError(f"The letter {letter} stands for {_MECHANISMS[letter].__name__}. Choose another.")
    _MECHANISMS[letter] = mechanism


def mechanisms_for(letters: str) -> list[type[Mechanism]]:
    if unknown := set(letters) - set(_MECHANISMS):
        raise UserError(f"method: no module has registered a mechanism {min(unknown)}. Check `modules`.")
    return [_MECHANISMS[letter] for letter in letters]


register_mechanism("A", Hierarchy)
register_mechanism("B", Gate)
register_mechanism("C", LabelEmbedding)
register_mechanism("D", Orthogonality)
register_mechanism("E", Adversarial)
