"""Corpora, peers and timing for the scripts in this folder."""
