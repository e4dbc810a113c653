"""Recursions over a chain of tags. `x_torch` defines what the kernels `x_numba` and `x_triton` compute."""
