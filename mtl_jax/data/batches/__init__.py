"""From rows to steps: groups of tasks, length buckets, the schedule and padded arrays."""

from mtl_jax.data.batches.padding import Batch, join_tasks, split_rows, task_batch

__all__ = ["Batch", "join_tasks", "split_rows", "task_batch"]
