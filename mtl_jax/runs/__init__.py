"""Run folders: storage, checkpoints, logs, and the trained models inside."""
