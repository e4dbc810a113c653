"""Compiling and running Numba kernels."""
