"""Yang's Table 2: HTAN-SPD, MT-DNN and meta-learning on GLUE. For an accelerator.

mtl-jax compare yang_table2 --executor local --workdir runs/yang_table2
"""

from mtl_jax.config import Config
from mtl_jax.configs import glue
from mtl_jax.configs._shared import YANG_METHODS, paper_table


def get_config() -> Config:
    return paper_table(glue.get_config(), YANG_METHODS, rates=(2e-5, 5e-5, 1e-4))
