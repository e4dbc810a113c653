"""The update rules."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """The defaults are the classic rule: a step is the batch's direction, and every example is one vote.

    With `damping`, the rule is adaptive: a cell's direction d is divided by sqrt(damping + Σd²), and the votes of the
    k-th hypothesis count k times. Gold scores are lowered by `margin` before decoding, and each of a factor's features
    is left out with probability `dropout`.
    """

    damping: float = 0.0
    margin: float = 0.0
    dropout: float = 0.0

    def votes_per_example(self, hypothesis: int) -> int:
        """Return the votes that hypothesis number `hypothesis`, from 0, earns per example."""
        return hypothesis + 1 if self.damping else 1
