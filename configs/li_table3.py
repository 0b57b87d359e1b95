"""Li et al.'s Table 3: the five mechanisms on GLUE. For an accelerator.

mtl-jax compare li_table3 --executor local --workdir runs/li_table3
"""

from mtl_jax.config import Config
from mtl_jax.configs import glue_paper
from mtl_jax.configs._shared import MECHANISMS, paper_table


def get_config() -> Config:
    return paper_table(glue_paper.get_config(), MECHANISMS)
