"""`auto`: tries methods from the cheapest up while time lasts, and keeps the best on dev."""
