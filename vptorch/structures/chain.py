"""A tag per token, scored by emissions and transitions, at first or second order.

Tags have parts, such as a span position and a type, and the table has a column per part: a tag scores the sum of its
parts. Transitions use the same mechanism, with the previous state's parts as the features; they are the shared rows.
At second order a state is a pair of tags, and the pair is one more part. Before a sentence stands tag 0.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from vptorch.ops.kbest import kbest_paths
from vptorch.ops.matrices import Bags, Update
from vptorch.ops.packing import boundaries
from vptorch.ops.viterbi import best_paths
from vptorch.structures.base import Batch, Structure, count_votes, lower_gold


@dataclass(frozen=True)
class Grammar:
    """Boolean tables: `parts` (tags, parts); which tag may `follow` (previous, next), `open` and `close` (tags,)."""

    parts: Tensor
    follow: Tensor
    open: Tensor
    close: Tensor

    @property
    def pairs(self) -> Tensor:
        """(previous, current): the second-order states that a legal path can visit."""
        return torch.cat([self.follow[:1] | self.open, self.follow[1:]])


def _penalty(allowed: Tensor) -> Tensor:
    return torch.zeros(allowed.shape, dtype=torch.float32).masked_fill_(~allowed, -math.inf)


class Chain(Structure):
    """With `crossed`, the input's features score tag pairs too; otherwise pairs get transitions alone."""

    def __init__(self, features: int, grammar: Grammar, order: int = 1, crossed: bool = False) -> None:
        self.features, self.order, self.crossed = features, order, crossed and order == 2
        self.tags, tag_parts = grammar.parts.shape
        self.states = self.tags**order
        state = torch.arange(self.states)
        tag = state % self.tags
        live = grammar.pairs.flatten() if order == 2 else torch.ones(self.tags, dtype=torch.bool)

        # An emission is a tag or, if crossed, a state. `parts` is (emissions, columns).
        parts = torch.cat([grammar.parts[tag], one_hot(state)[:, live]], 1) if self.crossed else grammar.parts
        self.parts, self.columns = parts.float(), parts.shape[1]
        self.whole = torch.equal(self.parts, torch.eye(len(parts), dtype=torch.float32))

        # Shared rows: an unused row 0, the parts, the pairs, the start and the end. A state reads its own.
        rows = (grammar.parts * torch.arange(1, tag_parts + 1)).topk(int(grammar.parts.sum(1).max())).values[tag]
        if order == 2:
            rows = torch.cat([rows, ((tag_parts + live.cumsum(0)) * live)[:, None]], 1)
        self.shared_rows = int(rows.max()) + 3
        borders = pad(torch.arange(self.shared_rows - 2, self.shared_rows)[:, None], (0, rows.shape[1] - 1))
        self.contexts = Bags(torch.cat([rows, borders]))  # a row for each state, then the start and the end

        self.successors = (state[:, None] * self.tags + torch.arange(self.tags)) % len(parts)  # (states, tags)
        self.emission_of = state % len(parts)
        self.forbid_step = _penalty(grammar.follow[tag] & live[:, None])
        self.forbid_start = _penalty(grammar.open[tag] & (state < self.tags))
        self.forbid_end = _penalty(grammar.close[tag])

    @property
    def width(self) -> int:
        return max(self.states, self.columns)

    def emissions(self, scores: Tensor) -> Tensor:
        """Part scores (..., columns) to emission scores."""
        return scores if self.whole else scores @ self.parts.T

    def lattice(self, shared: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Transitions (states, tags), start (states,) and end (states,), with −inf where the grammar forbids."""
        scores = self.emissions(self.contexts @ shared)
        steps = scores[:-2].gather(1, self.successors) if self.crossed else scores[:-2]
        start, end = scores[-2:].index_select(1, self.emission_of)
        return steps + self.forbid_step, start + self.forbid_start, end + self.forbid_end

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return best_paths(self.emissions(scores), batch.offsets, None, *self.lattice(shared))[0]

    def decode_kbest(self, scores: Tensor, shared: Tensor, batch: Batch, k: int) -> tuple[Tensor, Tensor]:
        """Tags (k, tokens) and scores (sentences, k); a path that does not exist scores −inf."""
        return kbest_paths(self.emissions(scores), batch.offsets, *self.lattice(shared), k)

    def contrast(self, scores: Tensor, shared: Tensor, batch: Batch, margin: float) -> tuple[Tensor, Tensor]:
        emissions = self.emissions(scores)
        lower_gold(emissions.unflatten(1, (-1, self.tags)), batch.targets, margin)
        return batch.targets, best_paths(emissions, batch.offsets, None, *self.lattice(shared))[0]

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        borders = boundaries(batch.offsets, len(gold))
        first, last = borders[:-1], borders[1:]
        states = tags = torch.stack([gold, predicted])
        if self.order == 2:
            states = tags.roll(1, 1).masked_fill_(first, 0).mul_(self.tags).add_(tags)
        emitted = states if self.crossed else tags

        wrong = (emitted[0] != emitted[1]).nonzero()[:, 0]
        gold_parts, predicted_parts = (self.parts.index_select(0, row) for row in emitted.index_select(1, wrong))
        emissions = batch.inputs[wrong].direction(gold_parts - predicted_parts)

        kinds = len(self.parts)
        edges = torch.add(emitted, states.roll(1, 1).masked_fill_(first, self.states), alpha=kinds)
        signs = self.parts.new_tensor([[1], [-1]])
        counts = self.parts.new_zeros(self.states + 2, kinds)
        counts.view(-1).index_add_(0, edges.flatten(), signs.expand_as(edges).flatten())
        counts[-1].index_add_(0, emitted.flatten(), (signs * last).flatten())
        transitions = self.contexts.direction(counts if self.whole else counts @ self.parts)
        return Update.join([emissions, transitions.shifted(self.features * self.columns)])

    def tally(self, scores: Tensor, shared: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        paths = [self.decode(*hypothesis, batch) for hypothesis in zip(scores.unbind(1), shared.unbind(1), strict=True)]
        return count_votes(torch.stack(paths, 1), votes, self.tags)

    def elect(self, tally: Tensor, batch: Batch) -> Tensor:
        legal = (self.forbid_step, self.forbid_start, self.forbid_end)
        return best_paths(tally, batch.offsets, None, *(penalty.double() for penalty in legal))[0]
