"""Li et al.'s Table 6: ways to train the hierarchy on Amazon. For an accelerator.

mtl-jax compare li_table6 --executor local --workdir runs/li_table6
"""

from mtl_jax.config import Config
from mtl_jax.configs import amazon_paper
from mtl_jax.configs._shared import TRAININGS, paper_table


def get_config() -> Config:
    return paper_table(amazon_paper.get_config(), TRAININGS)
