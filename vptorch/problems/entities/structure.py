"""Labelled spans that nest or lie apart. `ops.nesting.search_torch` says how a set of them is scored.

                        a column for each label     any     begin   end     single  enter   leave
    token features      as an own token of a span           as a span's first, last or only token; as a child's
    span features       for the whole span                  unused
    lengths (shared)    for the whole span                  unused

What a label scores is its own column plus the column `any`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.structure import BatchStructure
from vptorch.ops.matrices import Bags, Matrix, Noise, Update, select
from vptorch.ops.nesting.search import best_spans
from vptorch.ops.nesting.search_torch import SpanScores
from vptorch.ops.packing import offsets_of, owners
from vptorch.ops.weights import Table

ROLES = ("any", "begin", "end", "single", "enter", "leave")
ANY, BEGIN, END, SINGLE, ENTER, LEAVE = range(-len(ROLES), 0)  # the last columns
FALSE_COST = 1 / 8  # of a false span beside a missed one, of which there can be far fewer


@dataclass(frozen=True)
class TokensAndSpans(Matrix):
    """Each token's features, and the ids (tokens, lengths, slots) of those of the short spans that begin with it.

    The spans' features are the table's rows from `split` on. Scores and residuals are (tokens, 1 + lengths, columns).
    """

    tokens: Matrix
    spans: Tensor
    split: int

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, items: Tensor | slice) -> TokensAndSpans:
        return TokensAndSpans(self.tokens[items], select(self.spans, items), self.split)

    def __matmul__(self, table: Tensor) -> Tensor:
        spans = (Bags(self.spans.flatten(0, 1)) @ table[self.split :]).unflatten(0, self.spans.shape[:2])
        return torch.cat([(self.tokens @ table[: self.split])[:, None], spans], 1)

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        spans = Bags(self.spans.flatten(0, 1)).direction(residual[:, 1:].flatten(0, 1), most)
        return Update.join([self.tokens.direction(residual[:, 0], most), spans.shifted(self.split * residual.shape[2])])

    def dropped_out(self, noise: Noise) -> TokensAndSpans:
        return replace(self, tokens=self.tokens.dropped_out(noise), spans=Bags(self.spans).dropped_out(noise).ids)


class NestedSpans(BatchStructure):
    """The factors are tokens. An output is labels (tokens, lengths) for the spans from each on, with −1 for none."""

    regular = False

    def __init__(self, features: int, labels: int, lengths: int) -> None:
        self.features, self.columns, self.shared_rows = features, labels + len(ROLES), lengths
        self.labels, self.lengths = labels, lengths

    @property
    def numbers_per_factor(self) -> int:
        return self.lengths * self.labels

    @property
    def choices(self) -> int:
        return self.lengths * self.labels

    def _by_label(self, scores: Tensor) -> Tensor:
        """Return the scores (..., labels) of `scores` (..., columns)."""
        return scores[..., : self.labels] + scores[..., ANY, None]

    def span_scores(self, scores: Tensor, shared: Tensor, bonus: float = 0.0) -> SpanScores:
        """Return what the search reads, with a `bonus` for every span."""
        tokens, short = scores[:, 0], scores[:, 1:]
        ends = torch.cat([tokens[:, END], tokens.new_zeros(self.lengths)]).unfold(0, self.lengths, 1)[:-1]
        edges = ends + (tokens[:, BEGIN, None] + bonus)
        edges[:, 0] += tokens[:, SINGLE]
        spans = edges[:, :, None] + self._by_label(shared)
        spans[:, : short.shape[1]] += self._by_label(short)
        return SpanScores(spans, self._by_label(tokens), tokens[:, ENTER], tokens[:, LEAVE])

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return best_spans(self.span_scores(scores, shared), batch.offsets, self.backend)

    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        """A missed span costs the margin, and a false one a part of it."""
        gold, augmented = batch.gold, self.span_scores(scores, shared, margin * FALSE_COST)
        starts, lasts, labels = listed(gold)
        augmented.spans[starts, lasts, labels] -= margin * (1 + FALSE_COST)
        return gold, best_spans(augmented, batch.offsets, self.backend)

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        assert isinstance(batch.inputs, TokensAndSpans)
        tokens, short = batch.inputs.spans.shape[:2]
        # The predicted output's tokens follow gold's, as if they were further sentences.
        starts, lasts, labels = listed(torch.cat([gold, predicted]))
        signs = torch.where(starts < tokens, 1.0, -1.0)
        counts = signs.new_zeros(tokens, 1 + short + 1, self.columns)  # the last place takes the longer spans
        by_length = signs.new_zeros(self.lengths, self.columns)
        for column in (labels, torch.full_like(labels, ANY)):
            counts.index_put_((starts % tokens, 1 + lasts.clamp(max=short), column), signs, accumulate=True)
            by_length.index_put_((lasts, column), signs, accumulate=True)
        both = self._token_counts(2 * tokens, starts, lasts, labels)
        counts[:, 0] = both[:tokens] - both[tokens:]
        cells = torch.arange(by_length.numel(), device=gold.device) + self.features * self.columns
        return Update.join([batch.inputs.direction(counts[:, :-1]), Update(cells, by_length.flatten())])

    def _token_counts(self, tokens: int, starts: Tensor, lasts: Tensor, labels: Tensor) -> Tensor:
        """Return how often (tokens, columns) some spans use each token's scores."""
        bounds = offsets_of(lasts + 1)
        span = owners(bounds)
        covered = torch.arange(len(span), device=span.device) + (starts - bounds[:-1])[span]
        ranks = (lasts * self.labels + labels)[span]  # by length, with the label as the remainder
        unset = starts.new_full((tokens,), -1)
        innermost = unset.scatter_reduce(0, covered, ranks, "amin", include_self=False)
        outermost = unset.scatter_reduce(0, covered, ranks, "amax")
        counts = torch.zeros(tokens, self.columns, dtype=torch.float32, device=starts.device)
        counts[:, ANY] = innermost >= 0
        counts.scatter_(1, (innermost % self.labels)[:, None], counts[:, ANY, None].clone())
        every, child = torch.ones_like(starts, dtype=torch.bool), outermost[starts] // self.labels > lasts
        ends = starts + lasts
        uses = {BEGIN: (starts, every), END: (ends, every), SINGLE: (starts, lasts == 0)}
        for column, (places, used) in (uses | {ENTER: (starts, child), LEAVE: (ends, child)}).items():
            counts[:, column].index_add_(0, places, used.float())
        return counts

    def add_votes(self, tally: Tensor, output: Tensor, batch: Batch, votes: Tensor) -> None:
        """A hypothesis votes for its spans, and against all others."""
        starts, lasts, labels = listed(output)
        tally -= votes
        tally[starts, lasts * self.labels + labels] += 2 * votes

    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> Tensor:
        """Return the spans that more than half of the votes are for, which never cross."""
        lead, labels = tally.unflatten(1, (self.lengths, self.labels)).max(2)
        return labels.masked_fill(lead <= 0, -1).to(torch.int16)


def listed(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each span's first token, its length less 1, and its label: all (spans,)."""
    starts, lasts = (output >= 0).nonzero(as_tuple=True)
    return starts, lasts, output[starts, lasts].long()
