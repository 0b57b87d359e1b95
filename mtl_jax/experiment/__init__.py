"""From a config to a finished run: resolving, fitting, resuming, warm starts and distillation."""
