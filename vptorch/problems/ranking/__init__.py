"""An order of the candidates of each query."""
