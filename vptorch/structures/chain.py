"""A tag per token, scored by emissions and transitions, at first or second order.

Tags have parts, such as a span position and a type, and the table has a column per part: a tag scores the sum of its
parts. Transitions use the same mechanism, with the previous state's parts as the features; they are the shared rows.
At second order a state is a pair of tags, and the pair is one more part. Before a sentence stands tag 0.

A batch may have two extras. "allowed" (tokens, tags) holds partial labels or forced tags. "pairs" (tokens, slots) holds
features that score transitions: each owns a shared row per part of the previous tag.
"""

import math
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from vptorch.data.grammar import Grammar
from vptorch.learner.batch import Batch
from vptorch.learner.structure import Lesson, Structure, lower_gold
from vptorch.ops.arrays import array
from vptorch.ops.chain import fused_numba
from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi import search_by
from vptorch.ops.matrices import Bags, Noise, Update
from vptorch.ops.packing import boundaries
from vptorch.ops.precision import product


def _penalty(allowed: Tensor) -> Tensor:
    return torch.zeros(allowed.shape, dtype=torch.float32).masked_fill_(~allowed, -math.inf)


class Chain(Structure):
    """With `crossed`, all features score tag pairs too. `pair_features` counts those that score transitions alone."""

    def __init__(
        self, features: int, grammar: Grammar, order: int = 1, crossed: bool = False, pair_features: int = 0
    ) -> None:
        self.features, self.crossed, self.paired = features, crossed, order == 2 or pair_features > 0
        self.tags, tag_parts = grammar.parts.shape
        tables = grammar.parts, grammar.pairs, grammar.follow, grammar.open, grammar.close
        has_part, pairs, follow, opens, closes = map(torch.from_numpy, tables)
        self.states = self.tags**2 if self.paired else self.tags
        state = torch.arange(self.states)
        tag = state % self.tags
        live = pairs.flatten() if self.paired else torch.ones(self.tags, dtype=torch.bool)
        names = grammar.tag_names
        pair_names = [(names[a], names[b]) for a, b in pairs.nonzero().tolist()] if order == 2 else []

        # An emission is a tag or, if crossed, a state. `parts` is (emissions, columns).
        parts = torch.cat([has_part[tag], one_hot(state)[:, live]], 1) if crossed else has_part
        self.parts, self.columns = parts.float(), parts.shape[1]
        self.column_names = [*grammar.part_names, *pair_names][: self.columns]
        self.whole = len(parts) == self.columns and bool(parts.diag().all()) and int(parts.sum()) == self.columns
        self.most_parts = int(parts.sum(1).max())

        # Shared rows: an unused row 0, the parts, the pairs, the start and the end. A state reads its own.
        self.context_names = [None, *grammar.part_names, *pair_names, ("start",), ("end",)]
        self.context_rows = len(self.context_names)
        rows = (has_part * torch.arange(1, tag_parts + 1)).topk(int(has_part.sum(1).max())).values[tag]
        if order == 2:
            rows = torch.cat([rows, ((tag_parts + live.cumsum(0)) * live)[:, None]], 1)
        borders = pad(torch.arange(self.context_rows - 2, self.context_rows)[:, None], (0, rows.shape[1] - 1))
        self.contexts = Bags(torch.cat([rows, borders]))  # a row for each state, then the start and the end
        self.shared_rows = self.context_rows + pair_features * self.columns

        self.successors = (state[:, None] * self.tags + torch.arange(self.tags)) % self.states if crossed else None
        self.emission_of = state % len(parts)
        self.signs = torch.tensor([[1], [-1]], dtype=torch.float32)
        self.forbid_step = _penalty(follow[tag] & live[:, None])
        self.forbid_start = _penalty(opens[tag] & (state < self.tags))
        self.forbid_end = _penalty(closes[tag])
        self.parts_of = (self.parts * torch.arange(1, self.columns + 1)).topk(self.most_parts).values.long() - 1
        self.forbidden = torch.vstack([self.forbid_step, self.forbid_start[: self.tags], self.forbid_end[: self.tags]])
        self.tables: Any = None if crossed or pair_features else self.kernel_tables().numpy()

    def kernel_tables(self) -> Tables:
        return Tables(self.parts.T[: 0 if self.whole else None], self.parts_of, self.contexts.ids, self.forbidden)

    def predict(self, weights: Tensor, batch: Batch) -> Tensor:
        if self.tables is None or self.backend == "torch" or not batch.holds(Bags):
            return super().predict(weights, batch)
        ids = cast(Bags, batch.inputs).ids
        return torch.from_numpy(fused_numba.decode(ids.numpy(), batch.offsets.numpy(), weights.numpy(), self.tables))

    def lesson(self, weights: Tensor, corpus: Batch, margin: float, noise: Noise | None) -> Lesson | None:
        if self.tables is None or not corpus.holds(Bags):
            return None
        ids, offsets, gold = map(array, (cast(Bags, corpus.inputs).ids, corpus.offsets, corpus.targets))
        return partial(fused_numba.fused_update, ids, offsets, gold, weights.numpy(), self.tables, margin, noise)

    def has_fused_update(self, corpus: Batch) -> bool:
        return self.tables is not None and type(corpus.inputs) is Bags and not corpus.extras

    def fused_update(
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

        source = cast(Bags, corpus.inputs).ids, corpus.offsets, corpus.targets
        tables = self.kernel_tables()
        return fused_triton.fused_update(
            source, examples, offsets, capacity, weights, self.features, tables, margin, draws
        )

    @property
    def width(self) -> int:
        return max(self.states, self.columns)

    @property
    def choices(self) -> int:
        return self.tags

    def of_parts(self, scores: Tensor) -> Tensor:
        """Part scores (..., columns) to the scores of tags or, if crossed, states."""
        return scores if self.whole else product(scores, self.parts.T)

    def emissions(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        """(tokens, groups, tags), where there is one group, or one per previous tag."""
        emissions = self.of_parts(scores).unflatten(1, (-1, self.tags))
        if "pairs" not in batch.extras:
            return emissions
        pairs = Bags(batch.extras["pairs"]) @ shared[self.context_rows :].reshape(-1, self.columns**2)
        return product(self.parts, self.of_parts(pairs.unflatten(1, (self.columns, self.columns)))) + emissions

    def steps(self, shared: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Transitions (states, tags), start (states,) and end (states,), with −inf where the grammar forbids."""
        scores = self.of_parts(self.contexts @ shared)
        steps = scores[:-2] if self.successors is None else scores[:-2].gather(1, self.successors)
        start, end = scores[-2:].index_select(1, self.emission_of) if self.paired else scores[-2:]
        return steps + self.forbid_step, start + self.forbid_start, end + self.forbid_end

    def lattice(self, scores: Tensor, shared: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Emissions (tokens, tags or states), −inf where they are not allowed, and `steps`."""
        return _only(self.emissions(scores, shared, batch), batch), *self.steps(shared)

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        emissions, *steps = self.lattice(scores, shared, batch)
        return search_by(self.backend)(emissions, batch.offsets, None, *steps)[0]

    def contrast(self, scores: Tensor, shared: Tensor, batch: Batch, margin: float) -> tuple[Tensor, Tensor]:
        """With partial labels, gold is the best path that agrees with them."""
        emissions, steps, gold = self.emissions(scores, shared, batch), self.steps(shared), batch.targets
        if "allowed" in batch.extras:
            gold = search_by(self.backend)(_only(emissions, batch), batch.offsets, None, *steps)[0]
            emissions = emissions.sub_(batch.extras["allowed"][:, None] * margin)
        else:
            emissions = lower_gold(emissions, gold, margin)
        return gold, search_by(self.backend)(emissions.flatten(1), batch.offsets, None, *steps)[0]

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        borders = boundaries(batch.offsets, len(gold))
        first, last = borders[:-1], borders[1:]
        states = tags = torch.stack([gold, predicted])
        if self.paired:
            states = tags.roll(1, 1).masked_fill_(first, 0).mul_(self.tags).add_(tags)
        emitted = states if self.crossed else tags
        signs = batch.weighted(self.signs.expand_as(tags))

        def where_wrong(outputs: Tensor) -> tuple[Tensor | slice, Tensor]:
            """The tokens whose gold and predicted `outputs` differ, or all if padded, and those outputs."""
            wrong = slice(None) if batch.padded else (outputs[0] != outputs[1]).nonzero()[:, 0]
            return wrong, outputs[:, wrong]

        def residual(parts: Tensor, wrong: Tensor | slice) -> Tensor:
            difference = parts[0] - parts[1]
            return difference * signs[0, wrong, None] if "importance" in batch.extras else difference

        def parts_of(outputs: Tensor) -> Tensor:
            return self.parts.index_select(0, outputs.flatten()).unflatten(0, outputs.shape)

        wrong, outputs = where_wrong(emitted)
        most = 2 * self.most_parts if batch.padded else None
        updates = [batch.inputs[wrong].direction(residual(parts_of(outputs), wrong), most)]

        kinds, first_shared = len(self.parts), self.features * self.columns
        edges = torch.add(emitted, states.roll(1, 1).masked_fill_(first, self.states), alpha=kinds)
        # Importances may be fractions, whose sums in float64 leave no rounding where gold and prediction agree.
        signs = signs.double() if "importance" in batch.extras else signs
        counts = signs.new_zeros(self.states + 2, kinds)
        counts.view(-1).index_add_(0, edges.flatten(), signs.flatten())
        counts[-1].index_add_(0, emitted.flatten(), (signs * last).flatten())
        counts = counts.float() if self.whole else product(counts.float(), self.parts)
        updates.append(self.contexts.direction(counts, most and self.columns).shifted(first_shared))

        if "pairs" in batch.extras:
            wrong, outputs = where_wrong(states)
            both = parts_of(outputs // self.tags)[..., None] * parts_of(outputs % self.tags)[..., None, :]
            pairs = Bags(batch.extras["pairs"][wrong])
            update = pairs.direction(residual(both.flatten(2), wrong).float(), most and most * self.most_parts)
            updates.append(update.shifted(first_shared + self.context_rows * self.columns))
        return Update.join(updates)

    def elect(self, tally: Tensor, batch: Batch) -> Tensor:
        return self.best_legal(tally, batch)[0]

    def best_legal(self, gains: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The legal, allowed paths with the largest sums of `gains` (tokens, tags), and those sums."""
        legal = (penalty.to(gains) for penalty in (self.forbid_step, self.forbid_start, self.forbid_end))
        return search_by(self.backend)(_only(gains[:, None], batch), batch.offsets, None, *legal)


def _only(emissions: Tensor, batch: Batch) -> Tensor:
    if "allowed" in batch.extras:
        emissions = emissions.masked_fill(~batch.extras["allowed"][:, None], -math.inf)
    return emissions.flatten(1)
