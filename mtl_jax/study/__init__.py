"""Comparisons of methods, their statistics and their reports."""
