"""What a chain needs to know of its tags: their parts, and which may follow which."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Grammar:
    """Boolean tables: `parts` (tags, parts); which tag may `follow` (previous, next), `open` and `close` (tags,)."""

    tag_names: list[str]
    part_names: list[str]
    parts: NDArray
    follow: NDArray
    open: NDArray
    close: NDArray

    @property
    def pairs(self) -> NDArray:
        """The second-order states (previous, current) that a legal path can visit. Before a sentence stands tag 0."""
        return np.vstack([self.follow[0] | self.open, self.follow[1:]])
