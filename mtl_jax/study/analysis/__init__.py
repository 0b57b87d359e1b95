"""What a study found: its statistics, its summary and its conclusion in words."""
