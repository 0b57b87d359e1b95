"""Li et al.'s Table 7: ways to train the hierarchy on GLUE. For an accelerator.

mtl-jax compare li_table7 --executor local --workdir runs/li_table7
"""

from mtl_jax.config import Config
from mtl_jax.configs import glue_paper
from mtl_jax.configs._shared import TRAININGS, paper_table


def get_config() -> Config:
    return paper_table(glue_paper.get_config(), TRAININGS)
