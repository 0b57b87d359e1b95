"""Li et al.'s Figure 8 at a size that suits a laptop: STS-B, trained far past its peak beside MRPC.

Mean test score with one seed: 0.760 for `single`, 0.764 for C and 0.780 for E. They take 8, 8 and 11 minutes
on one core of a server.

mtl-jax compare overfitting_small --methods C,E --workdir runs/overfitting_small
"""

from mtl_jax.config import Config, load_config, override
from mtl_jax.configs._shared import glue_tasks


def get_config() -> Config:
    config = load_config("glue_small").model_copy(update={"tasks": glue_tasks("stsb", "mrpc")})
    return override(config, {"method": "E", "train.epochs": 30, "train.warmup": 0, "train.decay": "none"})
