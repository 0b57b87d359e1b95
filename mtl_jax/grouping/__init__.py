"""`group`: measures which tasks help which, and trains a model for each of the best groups."""
