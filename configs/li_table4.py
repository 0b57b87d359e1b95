"""Li et al.'s Table 4: mechanism A's subsets of auxiliary tasks on Amazon. For an accelerator.

mtl-jax compare li_table4 --executor local --workdir runs/li_table4
"""

from mtl_jax.config import Config
from mtl_jax.configs import amazon_paper
from mtl_jax.configs._shared import HIERARCHIES, paper_table


def get_config() -> Config:
    return paper_table(amazon_paper.get_config(), HIERARCHIES)
