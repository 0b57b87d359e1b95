"""Li et al.'s Figure 8 at a size that suits a laptop: STS-B, trained far past its peak beside MRPC.

Mean test score over two seeds: 0.770 for `single`, 0.763 for C and 0.782 for E. A run takes 7, 7 and 9
minutes on one core of a server.

mtl-jax compare overfitting_small --methods C,E --seeds 2 --workdir runs/overfitting_small
"""

from mtl_jax.config import Config, load_config, override
from mtl_jax.configs._shared import glue_tasks


def get_config() -> Config:
    config = load_config("glue_small").model_copy(update={"tasks": glue_tasks("stsb", "mrpc")})
    return override(config, {"method": "E", "train.epochs": 30, "train.warmup": 0, "train.decay": "none"})
