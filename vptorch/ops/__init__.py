"""Tensor functions: sparse scores, the chain recursions and their kernels."""
