"""Scores of trained models: results, predictions beside labels, calibration, diagnostics and intervals."""
