"""Where a chain's weights lie in the table.

Tags have parts, such as a span position and a type. The table has a column for each part, and a tag scores the sum of
its parts. Transitions use the same mechanism, with the previous state's parts as the features. At second order a state
is a pair of tags, which is one more part. Before a sentence stands tag 0.

    feature rows        row 0, which stays zero; a row for each feature
    context rows        one that stays zero; the previous tag's parts; legal previous pairs, at order 2; start; end
    pair-feature rows   for each such feature, a row for each part of the previous tag

The last two kinds are the structure's shared rows. If features are crossed, each legal pair has a column too.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from vptorch.data.grammar import Grammar


@dataclass(frozen=True)
class ChainLayout:
    """With `crossed`, all features score tag pairs too. `pair_features` counts those that score transitions alone."""

    grammar: Grammar
    order: int = 1
    crossed: bool = False
    pair_features: int = 0

    @cached_property
    def tags(self) -> int:
        return len(self.grammar.tag_names)

    @cached_property
    def paired(self) -> bool:
        """Whether a state is a pair of tags, numbered previous × tags + current. Otherwise it is a tag."""
        return self.order == 2 or self.pair_features > 0

    @cached_property
    def states(self) -> int:
        return self.tags**2 if self.paired else self.tags

    @cached_property
    def _pair_names(self) -> list[tuple[str, str]]:
        if self.order == 1:
            return []
        names = self.grammar.tag_names
        return [(names[previous], names[tag]) for previous, tag in zip(*self.grammar.pairs.nonzero(), strict=True)]

    @cached_property
    def column_names(self) -> list[Any]:
        return [*self.grammar.part_names, *(self._pair_names if self.crossed else ())]

    @cached_property
    def context_names(self) -> list[Any]:
        return [None, *self.grammar.part_names, *self._pair_names, ("start",), ("end",)]

    @property
    def shared_rows(self) -> int:
        return len(self.context_names) + self.pair_features * len(self.column_names)

    def _tag_of_state(self) -> Tensor:
        return torch.arange(self.states) % self.tags

    def _legal_states(self) -> Tensor:
        if self.paired:
            return torch.from_numpy(self.grammar.pairs).flatten()
        return torch.ones(self.tags, dtype=torch.bool)

    def parts(self) -> Tensor:
        """Return (emissions, columns) bool: what each emission sums. An emission is a tag or, if crossed, a state."""
        parts = torch.from_numpy(self.grammar.parts)
        if not self.crossed:
            return parts
        own_pair = one_hot(torch.arange(self.states)).bool()[:, self._legal_states()]
        return torch.cat([parts[self._tag_of_state()], own_pair], 1)

    def contexts(self) -> Tensor:
        """Return (states + 2, slots): the context rows that each state reads, then the start and the end. 0 pads."""
        rows = listed(torch.from_numpy(self.grammar.parts))[self._tag_of_state()] + 1
        if self.order == 2:
            legal = self._legal_states()
            pair_rows = (len(self.grammar.part_names) + legal.cumsum(0)).masked_fill(~legal, 0)
            rows = torch.cat([rows, pair_rows[:, None]], 1)
        start_and_end = torch.arange(len(self.context_names))[-2:, None]
        return torch.cat([rows, pad(start_and_end, (0, rows.shape[1] - 1))])

    def penalties(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return transitions (states, tags), start and end (states,) that are −inf where forbidden, and else 0."""
        grammar, tag = self.grammar, self._tag_of_state()
        follow, opens, closes = (torch.from_numpy(part)[tag] for part in (grammar.follow, grammar.open, grammar.close))
        after_tag_0 = torch.arange(self.states) < self.tags
        return _penalty(follow & self._legal_states()[:, None]), _penalty(opens & after_tag_0), _penalty(closes)


def listed(members: Tensor) -> Tensor:
    """Return (rows, most): the columns that are true in each row of `members`, highest first. −1 pads."""
    return (members * torch.arange(1, members.shape[1] + 1)).topk(int(members.sum(1).max())).values - 1


def _penalty(allowed: Tensor) -> Tensor:
    return torch.zeros(allowed.shape, dtype=torch.float32).masked_fill_(~allowed, -math.inf)
