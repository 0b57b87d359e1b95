"""Li et al.'s Table 5: mechanism A's subsets of auxiliary tasks on GLUE. For an accelerator.

mtl-jax compare li_table5 --executor local --workdir runs/li_table5
"""

from mtl_jax.config import Config
from mtl_jax.configs import glue_paper
from mtl_jax.configs._shared import HIERARCHIES, paper_table


def get_config() -> Config:
    return paper_table(glue_paper.get_config(), HIERARCHIES)
