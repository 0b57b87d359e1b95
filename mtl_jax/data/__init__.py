"""Reading, tokenising and batching text."""
