"""A chain that learns as a conditional random field: the expected features take the place of the best path's."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.learner.structure import FusedUpdate, lower_gold
from vptorch.ops.chain import crf_numba
from vptorch.ops.chain.marginals import log_sums
from vptorch.ops.chain.partition_torch import distribution
from vptorch.ops.matrices import Bags, Noise, Update
from vptorch.ops.packing import boundaries, chunks
from vptorch.ops.weights import Table
from vptorch.problems.tagging.chain import Chain, Lattice, only_allowed
from vptorch.problems.tagging.layout import ChainLayout

CHUNK_SCORES = 1 << 21  # a batch is taken in pieces of about this many scores


class Expectation(NamedTuple):
    """A distribution over a batch's paths, as far as the direction depends on it."""

    marginals: Tensor  # (tokens, states) float64
    counts: Tensor  # (states + 2, emissions) float64: how often an emission follows a state, opens and closes


def training_temperature(active: float) -> float:
    """Return the temperature for tokens with `active` features, chosen on development data.

    A step moves the weights of all those features, so the temperature does the work of a learning rate.
    """
    return min(max(active / 10, 1.0), 6.0)


class CrfChain(Chain):
    """In training, a path's probability is proportional to exp(score / `temperature`).

    The direction is the gradient of the log-likelihood times the temperature, with each token's share rounded to a
    multiple of 1 / `grid`. Most shares round to nothing, which keeps updates sparse, and sums of the others are exact
    in any order. Probabilities are found in float64, so that every route rounds them alike.
    """

    mistake_driven = False
    regular = False
    grid = 256

    def __init__(self, features: int, layout: ChainLayout, temperature: float) -> None:
        super().__init__(features, layout)
        self.temperature = temperature

    def adapted(self, rule: Rule) -> Rule:
        """Return the adaptive rule's defaults for this loss, from the perceptron's."""
        return replace(rule, damping=1.0, margin=4 * self.temperature)

    def default_temperature(self, rule: Rule) -> float:
        """Return the temperature for prediction. A margin and dropout both widen the gaps between scores."""
        return (self.temperature + rule.margin / 4) / (1 - rule.dropout)

    def _rounded(self, shares: Tensor) -> Tensor:
        return (shares * (self.grid * crf_numba.TIE_BREAK)).round_().div_(self.grid)

    def update(self, weights: Table, batch: Batch, margin: float) -> tuple[Tensor, Update]:
        """A token is wrong unless its gold tag, or its allowed ones, have more than half of the probability."""
        if not len(batch.inputs):
            return super().update(weights, batch, margin)
        pieces = chunks(batch.offsets, max(1, CHUNK_SCORES // self.numbers_per_factor))
        wrong, updates = zip(*(self._update(weights, batch[first:stop], margin) for first, stop in pieces), strict=True)
        return torch.stack(wrong).sum(), Update.join(updates)

    def _update(self, weights: Table, batch: Batch, margin: float) -> tuple[Tensor, Update]:
        scores, shared = self.score(weights, batch)
        emissions, steps, tags = self._emissions(scores, shared, batch), self.steps(shared), self.layout.tags
        if batch.allowed is None:
            right, gold = one_hot(batch.gold, tags), self._of_path(batch)
            emissions = lower_gold(emissions, batch.gold, margin)
        else:
            right, gold = batch.allowed, self._expected(Lattice(only_allowed(emissions, batch.allowed), *steps), batch)
            emissions = emissions.sub_(batch.allowed[:, None] * margin)
        expected = self._expected(Lattice(emissions.flatten(1), *steps), batch)
        chances = (expected.marginals.unflatten(1, (-1, tags)).sum(1) * right).sum(1)
        wrong = batch.weighted(self._rounded(chances) <= 0.5).count_nonzero()
        return wrong, self._direction(batch, gold.marginals - expected.marginals, gold.counts - expected.counts)

    def _of_path(self, batch: Batch) -> Expectation:
        """Return the expectation that is sure of the gold path."""
        borders = boundaries(batch.offsets, len(batch.gold))
        states = self._states(batch.gold[None], borders)
        emitted = states if self.layout.crossed else batch.gold[None]
        counts = self._context_counts(states, emitted, borders, batch.weighted(torch.ones_like(states)).double())
        return Expectation(one_hot(states[0], self.layout.states).double(), counts)

    def _expected(self, lattice: Lattice, batch: Batch) -> Expectation:
        """Given a token's state, the one before is distributed as the softmax of forward score plus transition."""
        states, tags, emissions = self.layout.states, self.layout.tags, len(self.parts)
        lattice = Lattice(*(part.double() / self.temperature for part in lattice))
        sums = log_sums(lattice.emissions, batch.offsets, *lattice[1:], self.backend)
        marginals, borders = distribution(sums.through, 1), boundaries(batch.offsets, len(sums.through))
        importance = batch.weighted(marginals.new_ones(len(marginals)))
        counts = marginals.new_zeros(states + 2, emissions)
        for row, tokens in ((-2, borders[:-1]), (-1, borders[1:])):
            emitted = marginals[tokens].unflatten(1, (-1, emissions)).sum(1)
            counts[row] = importance[tokens] @ self._rounded(emitted)
        # A step is no likelier than the state that it leads to, so most states need no look.
        likely = (self._rounded(marginals).bool() & ~borders[:-1, None]).nonzero()
        oldest = torch.arange(0, states, states // tags, device=likely.device)
        for piece in likely.split(max(1, CHUNK_SCORES // tags)):
            token, state = piece[:, :1], piece[:, 1:]
            before = oldest + state // tags
            chances = distribution(sums.forward[token - 1, before] + lattice.transitions[before, state % tags], 1)
            shares = self._rounded(chances * marginals[token, state]) * importance[token]
            counts.view(-1).index_add_(0, (before * emissions + state % emissions).flatten(), shares.flatten())
        return Expectation(marginals, counts)

    def _direction(self, batch: Batch, residual: Tensor, counts: Tensor) -> Update:
        """Return the direction from gold's `marginals` and `counts` less the expected ones."""
        parts, tags = self.parts.double(), self.layout.tags

        def weighted(shares: Tensor) -> Tensor:
            return batch.weighted(self._rounded(shares).float().T).T

        features = batch.inputs.direction(weighted(residual.unflatten(1, (-1, len(parts))).sum(1) @ parts))
        pairs = None
        if batch.pair_ids is not None:
            both = parts.T @ residual.unflatten(1, (tags, tags)) @ parts
            pairs = Bags(batch.pair_ids).direction(weighted(both.flatten(1)))
        return self._joined(features, self._context_direction(batch, counts), pairs)

    def fused_update(self, weights: Table, corpus: Batch, margin: float, noise: Noise | None) -> FusedUpdate | None:
        return self._on_corpus(crf_numba.fused_update, weights, corpus, margin, self.temperature, self.grid, noise)

    def has_fused_update_on_card(self, corpus: Batch) -> bool:
        return False
