"""What people say to assistants: SNIPS, with intents and slots, and CLINC150, with 150 intents."""

import collections
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mtl_jax.data.examples import Examples
from mtl_jax.data.public.locate import PublicFile, github_file, lines_of
from mtl_jax.data.public.sets import PublicSet, View
from mtl_jax.errors import UserError

_SNIPS = "MiuLab/SlotGated-SLU/61f0307c729b1fad479ef1de94aa5ac5dee601b0/data/snips"
_CLINC = "clinc/oos-eval/828f8093932c8fe6ca7936c3d2e52903b1c523de/data"
_SNIPS_CHECKSUMS = {
    "train/seq.in": "04ad1e3f2121d83c6478f9a4b17d2dbdc21d06d6127f73cb7af835ed733f9855",
    "train/seq.out": "fd5f2121d8055827e5d6b3d3bac30f3d7e94e82a5d437751960cbdd9e1b4f6d3",
    "train/label": "bfd7df6cf9dd76c5da5d8b61bc85f90386197bdd3d7510c1d324c051537b962f",
    "valid/seq.in": "64e0f6d8ad8aab3a3828164d7d53731a0993d3ca1aed437ceaca6d3d568d410e",
    "valid/seq.out": "712e6d34feb8d52d208b820a5f8bae6e6ff990f08374507dfde22de389088319",
    "valid/label": "9c1dd041216f647bcfca838aaf1a48eb5781e4404256d31ff07cd38a5436c52f",
    "test/seq.in": "c1e341173fcea2951a8ca371956a6f81c76de87b9583c62eb87edd6158fa3a7c",
    "test/seq.out": "58c07c9097d5e1f78889765c2a535a160f6455b90b3142055c8051847afcca47",
    "test/label": "37a26da3ad079bb41c42c85a3a8f827eb47efec4c5917ce5d08f4b2736e4f830",
}
_CLINC_CHECKSUMS = {
    "data_full.json": "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
    "domains.json": "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
}
_DOMAINS = "auto_and_commute banking credit_cards home kitchen_and_dining meta small_talk travel utility work"


def _read_snips(view: str, paths: Mapping[str, Path]) -> dict[str, Examples]:
    splits = {}
    for split, folder in (("train", "train"), ("dev", "valid"), ("test", "test")):
        words, tags, intents = (
            [line.decode(errors="replace").split() for line in lines_of(paths[f"{folder}/{name}"])]
            for name in ("seq.in", "seq.out", "label")
        )
        if [*map(len, words)] != [*map(len, tags)] or len(intents) != len(words):
            raise UserError(f"The files in {paths[f'{folder}/label'].parent} do not match. Replace them.")
        if view == "slots":
            splits[split] = Examples(words, tags)
        else:
            splits[split] = Examples([*map(" ".join, words)], [*map(" ".join, intents)])
    return splits


def _read_clinc(domain: str, shots: int | None, view: str, paths: Mapping[str, Path]) -> dict[str, Examples]:
    """Returns a domain's splits, without out-of-scope rows. `shots` limits each intent's training rows."""
    splits = {}
    try:
        data, domains = (_json(paths[name]) for name in _CLINC_CHECKSUMS)
        for split, key in (("train", "train"), ("dev", "val"), ("test", "test")):
            seen: collections.Counter[str] = collections.Counter()
            rows = []
            for text, intent in data[key]:
                seen[intent] += 1
                enough = split == "train" and shots is not None and seen[intent] > shots
                if not enough and (domain == "all" or intent in domains[domain]):
                    rows.append((text, intent))
            splits[split] = Examples([text for text, _ in rows], [intent for _, intent in rows])
    except (ValueError, KeyError, TypeError) as error:
        folder = paths["data_full.json"].parent
        raise UserError(f"The files in {folder} are not CLINC150's ({error!r}). Replace them.") from None
    return splits


def _json(path: Path) -> Any:
    return json.loads(b"".join(lines_of(path)))


def _files(folder: str, mirror: str, checksums: dict[str, str]) -> dict[str, PublicFile]:
    return {name: github_file(folder, mirror, name, sha256) for name, sha256 in checksums.items()}


SNIPS = PublicSet(
    name="snips",
    credit='Coucke et al. 2018, "Snips Voice Platform", as split by Goo et al. 2018. Under CC0.',
    files=_files("snips", _SNIPS, _SNIPS_CHECKSUMS),
    views={
        "intent": View("classification", ("accuracy",), label_column="intent"),
        "slots": View("tagging", ("span_f1",), label_column="slots"),
    },
    joint=True,
    reader=_read_snips,
)
CLINC150 = [
    PublicSet(
        name=f"clinc150/{domain}{suffix}",
        credit="Larson et al. 2019, CLINC150. Under CC BY 3.0.",
        files=_files("clinc150", _CLINC, _CLINC_CHECKSUMS),
        views={"label": View("classification", ("accuracy",))},
        reader=functools.partial(_read_clinc, domain, shots),
    )
    for suffix, shots in (("", None), ("_10shot", 10))
    for domain in ("all", *_DOMAINS.split())
]
