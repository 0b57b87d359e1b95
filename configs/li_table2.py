"""Li et al.'s Table 2: the five mechanisms on Amazon. For an accelerator.

mtl-jax compare li_table2 --executor local --workdir runs/li_table2
"""

from mtl_jax.config import Config
from mtl_jax.configs import amazon_paper
from mtl_jax.configs._shared import MECHANISMS, paper_table


def get_config() -> Config:
    return paper_table(amazon_paper.get_config(), MECHANISMS)
