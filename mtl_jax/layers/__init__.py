"""Flax modules and functions that know nothing of tasks or configs."""
