"""Compiling a config for hardware that is not at hand."""
