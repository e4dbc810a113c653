"""A tag for each token, by the perceptron or by a network."""
