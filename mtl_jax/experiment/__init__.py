"""From a config to a finished run: resolving the config, the stages, resuming, warm starts and distillation."""
