"""The speed, start and memory of exports, and the server under load."""
