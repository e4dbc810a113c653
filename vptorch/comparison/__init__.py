"""Comparing taggers: running them, testing their differences, and the report."""
