"""Run folders and exports: storage, model specs, checkpoints, logs and migrations."""
