"""Corpora in memory, the formats that they come from, and tag schemes."""
