"""Exports a trained model for use elsewhere, checks the export, and serves models over HTTP."""
