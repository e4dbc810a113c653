"""A tag for each token, scored by emissions and transitions, at first or second order. `layout` draws its table."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.structure import BatchStructure, FusedUpdate, lower_gold
from vptorch.ops.arrays import array
from vptorch.ops.chain import fused_numba
from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi import search_by
from vptorch.ops.matrices import Bags, Noise, Update
from vptorch.ops.packing import boundaries
from vptorch.ops.precision import product
from vptorch.ops.sparse_table import MOST_COLUMNS
from vptorch.ops.weights import Table
from vptorch.problems.tagging.layout import ChainLayout, listed

#: The least columns and cells of a sparse table. At the first size it is as quick as a dense one. At the second it is
#: up to a third slower, but a dense one would take 1.6 GB to train.
SPARSE_FROM = ((128, 1 << 22), (32, 1 << 26))


class Lattice(NamedTuple):
    """Scores as `ops.chain.viterbi_torch` describes them, with −inf for whatever is not allowed."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor
    end: Tensor

    def search(self, offsets: Tensor, backend: str) -> tuple[Tensor, Tensor]:
        """Return the best paths (tokens,) and their scores (sentences,)."""
        return search_by(backend)(self.emissions, offsets, None, self.transitions, self.start, self.end)


class Chain(BatchStructure):
    """The factors are tokens, and an output is their tags (tokens,)."""

    def __init__(self, features: int, layout: ChainLayout) -> None:
        self.features, self.columns, self.shared_rows = features, len(layout.column_names), layout.shared_rows
        self.layout = layout
        parts = layout.parts()
        self.parts, self.parts_of, self.contexts = parts.float(), listed(parts), Bags(layout.contexts())
        self.forbid_step, self.forbid_start, self.forbid_end = layout.penalties()
        self.forbidden = torch.vstack(
            [self.forbid_step, self.forbid_start[: layout.tags], self.forbid_end[: layout.tags]]
        )
        #: Whether each tag is a column of its own, so that parts need no summing.
        self.whole = int(parts.sum()) == int(parts.diag().sum()) == len(parts) == self.columns
        self.signs = torch.tensor([[1], [-1]], dtype=torch.float32)  # of the gold and the predicted path
        #: What the CPU's fused kernels read, if they cover this layout. No views: spawning moves the tensors' memory.
        self.kernel_tables: Any = None if layout.crossed or layout.pair_features else deepcopy(self._tables().numpy())

    def _tables(self) -> Tables:
        return Tables(
            self.parts.T[:0] if self.whole else self.parts.T, self.parts_of, self.contexts.ids, self.forbidden
        )

    @property
    def numbers_per_factor(self) -> int:
        return max(self.layout.states, self.columns)

    def sparse_on(self, device: torch.device) -> bool:
        """With pair features most rows are shared ones, which every batch reads whole."""
        large = any(self.columns >= columns and math.prod(self.shape) >= cells for columns, cells in SPARSE_FROM)
        large &= self.columns <= MOST_COLUMNS
        return large and device.type == "cpu" and self.backend == "auto" and not self.layout.pair_features

    @property
    def choices(self) -> int:
        return self.layout.tags

    def _summed_parts(self, scores: Tensor) -> Tensor:
        """Return the scores of tags or, if crossed, of states, from those of parts (..., columns)."""
        return scores if self.whole else product(scores, self.parts.T)

    def _emissions(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        """Return (tokens, groups, tags), where there is one group, or one for each previous tag."""
        emissions = self._summed_parts(scores).unflatten(1, (-1, self.layout.tags))
        if batch.pair_ids is None:
            return emissions
        pairs = Bags(batch.pair_ids) @ shared[len(self.layout.context_names) :].reshape(-1, self.columns**2)
        return product(self.parts, self._summed_parts(pairs.unflatten(1, (self.columns, self.columns)))) + emissions

    def steps(self, shared: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return transitions (states, tags), start (states,) and end (states,), with −inf where the grammar forbids."""
        tags, scores = self.layout.tags, self._summed_parts(self.contexts @ shared)
        steps, borders = scores[:-2], scores[-2:]
        if self.layout.crossed:  # from the pair (a, b), only the pairs (b, c) can be reached
            steps = steps.view(tags, tags, tags, tags).diagonal(dim1=1, dim2=2).transpose(1, 2).flatten(0, 1)
        elif self.layout.paired:
            borders = borders.repeat(1, tags)
        return steps + self.forbid_step, borders[0] + self.forbid_start, borders[1] + self.forbid_end

    def lattice(self, scores: Tensor, shared: Tensor, batch: Batch) -> Lattice:
        return Lattice(only_allowed(self._emissions(scores, shared, batch), batch.allowed), *self.steps(shared))

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return self.lattice(scores, shared, batch).search(batch.offsets, self.backend)[0]

    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        """With partial labels, gold is the best path that agrees with them."""
        emissions, steps, gold = self._emissions(scores, shared, batch), self.steps(shared), batch.gold
        if batch.allowed is None:
            emissions = lower_gold(emissions, gold, margin)
        else:
            gold = Lattice(only_allowed(emissions, batch.allowed), *steps).search(batch.offsets, self.backend)[0]
            emissions = emissions.sub_(batch.allowed[:, None] * margin)
        return gold, Lattice(emissions.flatten(1), *steps).search(batch.offsets, self.backend)[0]

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        tags, borders = torch.stack([gold, predicted]), boundaries(batch.offsets, len(gold))
        states, signs = self._states(tags, borders), batch.weighted(self.signs.expand_as(tags))
        emitted = states if self.layout.crossed else tags
        if batch.importance is not None:  # sums of fractions in float64 leave no rounding where the paths agree
            signs = signs.double()
        return self._joined(
            self._feature_direction(batch, emitted),
            self._context_direction(batch, self._context_counts(states, emitted, borders, signs)),
            None if batch.pair_ids is None else self._pair_direction(batch, Bags(batch.pair_ids), states),
        )

    def _joined(self, features: Update, contexts: Update, pairs: Update | None) -> Update:
        """Return one update from those for the three kinds of rows."""
        first_shared = self.features * self.columns
        updates = [features, contexts.shifted(first_shared)]
        if pairs is not None:
            updates.append(pairs.shifted(first_shared + len(self.layout.context_names) * self.columns))
        return Update.join(updates)

    # Below, `tags`, `states` and `emitted` are (paths, tokens). Of two paths, gold is the first.

    def _states(self, tags: Tensor, borders: Tensor) -> Tensor:
        if not self.layout.paired:
            return tags
        return tags.roll(1, 1).masked_fill_(borders[:-1], 0).mul_(self.layout.tags).add_(tags)

    def _feature_direction(self, batch: Batch, emitted: Tensor) -> Update:
        wrong = _differing(emitted, batch)
        residual = _difference(self._parts(emitted[:, wrong]), batch, wrong)
        return batch.inputs[wrong].direction(residual, 2 * self.parts_of.shape[1] if batch.padded else None)

    def _context_counts(self, states: Tensor, emitted: Tensor, borders: Tensor, signs: Tensor) -> Tensor:
        """Return (states + 2, emissions): the sums of `signs` where an emission follows a state, opens and closes."""
        start = self.layout.states
        edges = torch.add(emitted, states.roll(1, 1).masked_fill_(borders[:-1], start), alpha=len(self.parts))
        counts = signs.new_zeros(len(self.contexts), len(self.parts))
        counts.view(-1).index_add_(0, edges.flatten(), signs.flatten())
        counts[-1].index_add_(0, emitted.flatten(), (signs * borders[1:]).flatten())
        return counts

    def _context_direction(self, batch: Batch, counts: Tensor) -> Update:
        counts = counts.float() if self.whole else product(counts.float(), self.parts)
        return self.contexts.direction(counts, self.columns if batch.padded else None)

    def _pair_direction(self, batch: Batch, pairs: Bags, states: Tensor) -> Update:
        wrong, tags = _differing(states, batch), self.layout.tags
        both = self._parts(states[:, wrong] // tags)[..., None] * self._parts(states[:, wrong] % tags)[..., None, :]
        residual = _difference(both.flatten(2), batch, wrong)
        return pairs[wrong].direction(residual, 2 * self.parts_of.shape[1] ** 2 if batch.padded else None)

    def _parts(self, emitted: Tensor) -> Tensor:
        return self.parts.index_select(0, emitted.flatten()).unflatten(0, emitted.shape)

    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> Tensor:
        legal = (penalty.to(tally) for penalty in (self.forbid_step, self.forbid_start, self.forbid_end))
        return Lattice(only_allowed(tally[:, None], batch.allowed), *legal).search(batch.offsets, self.backend)[0]

    # The fused kernels restate the methods above for binary features.

    def _kernel_ids(self, batch: Batch) -> Tensor | None:
        """Return the batch's feature ids (tokens, slots) if the fused kernels cover it."""
        if self.kernel_tables is not None and isinstance(batch.inputs, Bags) and batch.plain:
            return batch.inputs.ids
        return None

    def predict(self, weights: Table, batch: Batch) -> Tensor:
        ids = self._kernel_ids(batch)
        if ids is None or self.backend == "torch" or not ids.is_cpu:
            return super().predict(weights, batch)
        path = fused_numba.decode(ids.numpy(), batch.offsets.numpy(), weights.numpy(), self.kernel_tables)
        return torch.from_numpy(path)

    def _on_corpus(self, kernel: Callable[..., Any], weights: Table, corpus: Batch, *rest: Any) -> FusedUpdate | None:
        """Return a CPU `kernel` with all its arguments but the sentences, if it covers the corpus."""
        if (ids := self._kernel_ids(corpus)) is None:
            return None
        arrays = array(ids), array(corpus.offsets), array(corpus.gold)
        # A sparse table's arrays are replaced as it grows, so each call asks for them anew.
        return lambda sentences: kernel(*arrays, weights.numpy(), self.kernel_tables, *rest, sentences)

    def fused_update(self, weights: Table, corpus: Batch, margin: float, noise: Noise | None) -> FusedUpdate | None:
        return self._on_corpus(fused_numba.fused_update, weights, corpus, margin, noise)

    def has_fused_update_on_card(self, corpus: Batch) -> bool:
        return self._kernel_ids(corpus) is not None

    def fused_update_on_card(
        self,
        weights: Tensor,
        corpus: Batch,
        examples: Tensor,
        offsets: Tensor,
        capacity: int,
        margin: float,
        draws: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Update]:
        from vptorch.ops.chain import fused_triton

        assert isinstance(corpus.inputs, Bags)
        source = corpus.inputs.ids, corpus.offsets, corpus.gold
        return fused_triton.fused_update(
            source, examples, offsets, capacity, weights, self.features, self._tables(), margin, draws
        )


def only_allowed(emissions: Tensor, allowed: Tensor | None) -> Tensor:
    """Return `emissions` (tokens, groups, tags) as (tokens, groups × tags), with −inf for tags that are not allowed."""
    if allowed is not None:
        emissions = emissions.masked_fill(~allowed[:, None], -math.inf)
    return emissions.flatten(1)


def _differing(both: Tensor, batch: Batch) -> Tensor | slice:
    """Return the tokens where the two rows of `both` differ, or all of a padded batch."""
    return slice(None) if batch.padded else (both[0] != both[1]).nonzero()[:, 0]


def _difference(parts: Tensor, batch: Batch, tokens: Tensor | slice) -> Tensor:
    """Return gold's `parts` (2, tokens, columns) less the prediction's, times the tokens' importance."""
    difference = parts[0] - parts[1]
    return difference if batch.importance is None else difference * batch.importance[tokens, None]
