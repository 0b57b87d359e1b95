"""Reads a config's data, splits it into train, dev and test, and tokenises and batches it."""
