"""Weights, update rules, averaging and votes. Nothing here asks which structure it serves."""
