"""When a run trains on joint rows."""

import logging
from collections.abc import Mapping

from mtl_jax.config import Config
from mtl_jax.data.batches.groups import Layout
from mtl_jax.data.batches.joint_rows import JointSchedule, find_joint_rows
from mtl_jax.data.batches.schedule import Buckets, Schedule
from mtl_jax.data.tokens.rows import Rows
from mtl_jax.experiment.stages import meta_algorithm
from mtl_jax.training.balancers import get_balancer

logger = logging.getLogger(__name__)


def may_join(config: Config) -> bool:
    """A balancer that compares the tasks' gradients needs a backward pass for each anyway."""
    balancer = get_balancer(config.train.balancer, config.train.balancer_options)
    apart = (
        config.sharing.independent
        or config.sharing.linear
        or balancer.needs_gradients
        or meta_algorithm(config)
    )
    return bool(config.train.joint_rows) and not apart


def schedule_of(config: Config, layout: Layout, rows: Mapping[str, Rows], buckets: Buckets) -> Schedule:
    joint = find_joint_rows(layout.tasks.values(), rows) if may_join(config) else []
    # A step's main tasks read either the same texts, or each its own.
    if not joint or (config.train.schedule == "all" and len(joint[0].numbers) < len(layout.main)):
        return Schedule(config, layout, rows, buckets)
    for each in joint:
        logger.info(f"{', '.join(each.numbers)} train together, on {len(each.texts):,} joint rows.")
    return JointSchedule(config, layout, rows, joint)
