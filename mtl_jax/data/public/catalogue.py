"""The public sets, by the name that `tasks.NAME.dataset` takes."""

from mtl_jax.data.public import amazon, assistants, glue, social, syntax
from mtl_jax.data.public.sets import PublicSet
from mtl_jax.errors import UserError, suggest

SETS = {
    public.name: public
    for public in (
        *amazon.DOMAINS.values(),
        *glue.TASKS.values(),
        syntax.UD_ENGLISH_EWT,
        syntax.CONLL2000,
        syntax.CONLL2003,
        assistants.SNIPS,
        *assistants.CLINC150,
        social.GOEMOTIONS,
        social.WNUT17,
    )
}
_FILE_STEMS = {f"amazon/{stem}": public for stem, public in amazon.DOMAINS.items()}


def known_set(name: str) -> PublicSet | None:
    """Returns the set of this name, or None. The name of its files serves too, as in `glue/SST-2`."""
    key = name.lower().replace("-", "")
    return SETS.get(key) or SETS.get(f"{key}/all") or _FILE_STEMS.get(key)


def find_set(name: str) -> PublicSet:
    """Returns the set of this name, or raises `UserError` with the nearest one."""
    if public := known_set(name):
        return public
    raise UserError(
        f"There is no public set {name!r}. {suggest(name, SETS)} A prepared TFDS set is tfds:NAME."
    )
