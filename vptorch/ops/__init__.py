"""Tensor functions: feature matrices, packed sequences, the step on the weights and the chain recursions."""
