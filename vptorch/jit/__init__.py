"""Compiling and running Numba kernels on arrays. Nothing here imports torch."""
