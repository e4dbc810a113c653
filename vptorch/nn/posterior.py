"""What follows from forward scores by walking a chain backwards: samples, and the probabilities of spans."""

from typing import NamedTuple

import torch
from torch import Tensor

from vptorch.data.packing import boundaries, offsets_of
from vptorch.data.spans import SpanReader
from vptorch.ops.chain.partition_torch import distribution


class Span(NamedTuple):
    """Positions `start` up to, but not including, `end` of a row."""

    type: str
    start: int
    end: int
    confidence: float


def sample_paths(
    scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, count: int, generator: torch.Generator | None
) -> Tensor:
    """Paths (batch, count, length) drawn with their probabilities, given forward `scores`. They are −1 where masked."""
    batch, length, tags = scores.shape
    paths = torch.full((batch, count, length), -1, device=scores.device)
    steps = end.expand(batch, count, tags)  # into the tag that was drawn last
    for step in reversed(range(length)):
        live = mask[:, step, None]
        chances = torch.where(live[..., None], (scores[:, step, None] + steps).softmax(2), 1)
        drawn = torch.multinomial(chances.flatten(0, 1), 1, generator=generator).view(batch, count)
        paths[:, :, step] = torch.where(live, drawn, -1)
        steps = torch.where(live[..., None], transitions.T[drawn], steps)
    return paths


def span_probabilities(
    scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, tags: Tensor, reader: SpanReader
) -> list[list[Span]]:
    """For each span in `tags`, the probability that a path has exactly that span, however it spells it."""
    batch, length, _ = scores.shape
    rows, places = mask.nonzero(as_tuple=True)
    spans = reader(tags[mask].numpy(force=True), boundaries(offsets_of(mask.sum(1).tolist()), len(rows))[:-1])
    arrays = spans.starts, spans.ends, spans.kinds, spans.last_tokens(), reader.joined(), reader.kinds
    starts, token_ends, token_kinds, lasts, joined, kind_of = (torch.from_numpy(x).to(scores.device) for x in arrays)
    kinds = torch.full_like(tags, -1).masked_scatter_(mask, token_kinds)
    ends = torch.zeros_like(mask).masked_scatter_(mask, token_ends)

    def back(pairs: Tensor, chances: Tensor) -> Tensor:
        """From chances (batch, tags) at one step to those at the step before, through `pairs` (batch, before, here)."""
        return (pairs * chances[:, None]).sum(2)

    # Per tag at this step: its marginal, the chance that a span ends with it, and that the open span's rest follows it.
    last_scores = scores[:, -1] if length else scores.new_zeros(batch, len(end))
    marginal = closing = rest = distribution(last_scores + end, 1)
    opening = scores.new_zeros(batch, length)
    follows = mask & (mask.cumsum(1) > 1)
    for step in reversed(range(length)):
        rest = torch.where(ends[:, step, None], closing * (kind_of == kinds[:, step, None]), rest)
        moves, before = follows[:, step, None], distribution(scores[:, step - 1, :, None] + transitions, 1)
        apart = before * ~joined
        opening[:, step] = torch.where(moves, back(apart, rest), rest).sum(1)
        rest = torch.where(moves, back(before * joined, rest), rest)
        closing = torch.where(moves, back(apart, marginal), closing)
        marginal = torch.where(moves, back(before, marginal), marginal)

    found: list[list[Span]] = [[] for _ in range(batch)]
    columns = rows, token_kinds, places, places[lasts] + 1, opening[mask]
    for row, kind, start, stop, chance in zip(*(column[starts].tolist() for column in columns), strict=True):
        found[row].append(Span(reader.types[kind], start, stop, chance))
    return found
