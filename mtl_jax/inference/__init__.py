"""Trained models that answer texts."""
