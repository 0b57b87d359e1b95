"""The networks, their heads and the sharing mechanisms."""
