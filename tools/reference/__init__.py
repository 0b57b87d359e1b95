"""Writes the manual's reference from the code: `python -m tools.reference`."""
