"""Li et al.'s Figure 8 at a size that suits a laptop: STS-B, trained for 30 epochs beside MRPC.

Mean test score over two seeds: 0.770 for `single`, in 7 minutes a run on one core of a server.

mtl-jax compare overfitting_small --set train.packing=false --methods single --seeds 2 --workdir runs/fall
"""

from mtl_jax.config import Config, load_config, override
from mtl_jax.configs._shared import glue_tasks


def get_config() -> Config:
    config = load_config("glue_small").model_copy(update={"tasks": glue_tasks("stsb", "mrpc")})
    return override(config, {"method": "E", "train.epochs": 30, "train.warmup": 0, "train.decay": "none"})
