"""Sharing mechanisms."""
