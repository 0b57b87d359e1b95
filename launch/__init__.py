"""Launchers for TPU VMs and Slurm."""
