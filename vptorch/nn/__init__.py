"""Output layers for neural taggers, on the perceptron's own decoder."""

from vptorch.nn.heads import CRF, PerceptronHead, SoftmaxHead

__all__ = ["CRF", "PerceptronHead", "SoftmaxHead"]
