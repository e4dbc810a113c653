"""A folder for each problem: its settings, structure, encoding and results."""
