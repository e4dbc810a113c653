"""The result of tagging some sentences. A margin is a gap in score, not a probability."""

import math
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.data.packing import boundaries, offsets_of, owners
from vptorch.data.tagset import Tagset
from vptorch.data.text import Column
from vptorch.errors import InputError
from vptorch.ops.chain.checks import check_path_count
from vptorch.ops.chain.kbest import kbest_beams
from vptorch.ops.chain.margins import Copies, max_marginal_gaps
from vptorch.problems.tagging.chain import Lattice

Paths = list[tuple[list[str], float]]  # tag sequences with their scores


class Span(NamedTuple):
    """Tokens `start` up to, but not including, `end`. `margin` is the best path's lead over any without this span."""

    type: str
    start: int
    end: int
    margin: float


class Rivals(NamedTuple):
    """The `gaps` (tokens, choices) from the best path down to the best one with each choice at each token.

    A choice is one of `states` (choices,), written as one of `labels` (choices,).
    """

    gaps: Tensor
    states: NDArray
    labels: NDArray

    def lead_over(self, rivals: NDArray) -> NDArray:
        """Return the best path's lead (tokens,) over the paths with one of the `rivals` (tokens, choices)."""
        others = torch.from_numpy(~rivals).to(self.gaps.device)
        return self.gaps.masked_fill(others, math.inf).amin(1).numpy(force=True)


class Tagged:
    """Sentences that either learner has scored into a `lattice`. Each method returns a list with an entry for each."""

    def __init__(self, tagset: Tagset, lattice: Lattice, offsets: Tensor, backend: str) -> None:
        self.tagset, self.lattice, self.offsets, self.backend = tagset, lattice, offsets, backend
        self._bounds = offsets.numpy(force=True)

    @cached_property
    def path(self) -> NDArray:
        """The best states (tokens,)."""
        return self.lattice.search(self.offsets, self.backend)[0].numpy(force=True)

    def tags(self) -> list[list[str]]:
        return tags_of(self.tagset, self.path, self._bounds)

    def kbest(self, k: int) -> list[Paths]:
        """Return the `k` best paths, or all if there are fewer, best first."""
        check_path_count("k", k)
        emissions, transitions, start, end = self.lattice
        found: list[Paths] = [[] if length else [([], 0.0)] for length in np.diff(self._bounds)]
        for beam in kbest_beams(emissions, self.offsets, transitions, start, end, k, self.backend):
            rows, ranks = (beam.scores > -math.inf).nonzero(as_tuple=True)
            live = beam.live[rows]
            states, lengths = beam.tags[rows, ranks][live].numpy(force=True), live.sum(1).numpy(force=True)
            scored = zip(
                tags_of(self.tagset, states, offsets_of(lengths)), beam.scores[rows, ranks].tolist(), strict=True
            )
            for sentence, path in zip(beam.sentences[rows].tolist(), scored, strict=True):
                found[sentence].append(path)
        return found

    def _gaps(self, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
        return max_marginal_gaps(emissions, self.offsets, transitions, start, end, self.backend)

    @cached_property
    def _rivals_by_state(self) -> Rivals:
        return Rivals(self._gaps(*self.lattice), np.arange(len(self.tagset.states)), self.tagset.label_of_state)

    @cached_property
    def rivals(self) -> Rivals:
        """Rivals whose labels are exact, also where a state's label depends on its neighbour."""
        if not self.tagset.neighbour:
            return self._rivals_by_state
        copies, labels = _copies_by_label(self.tagset)
        return Rivals(self._gaps(*copies.lattice(*self.lattice)), copies.tags.numpy(), labels)

    def margins(self) -> list[list[float]]:
        """Return, for each token, the best path's lead over the best one with another tag there."""
        best = self.tagset.decode(self.path, self._bounds)
        return by_sentence(self.rivals.lead_over(self.rivals.labels != best[:, None]).tolist(), self._bounds)

    def spans(self) -> list[list[Span]]:
        """Return the best path's spans, each with the path's lead over the best one without it."""
        if self.tagset.scheme == "plain":
            raise InputError("this model's tags mark no spans")
        reader, rivals, path, bounds = self.tagset.state_reader, self._rivals_by_state, self.path, self._bounds
        first_in_sentence = boundaries(bounds, len(path))[:-1]
        spans = reader(path, first_in_sentence)
        # A span is lost if one of its tokens changes state, or if the next token joins it.
        leads = rivals.lead_over(rivals.states != path[:, None])
        joining = np.roll(rivals.lead_over(reader.joined()[np.roll(path, 1)] & ~first_in_sentence[:, None]), -1)
        leads = np.where(spans.ends, np.minimum(leads, joining), leads)
        starts, stops = np.flatnonzero(spans.starts), np.flatnonzero(spans.ends) + 1
        margins = np.minimum.reduceat(np.where(spans.kinds >= 0, leads, np.inf), starts)
        sentences = owners(bounds)[starts]
        columns = sentences, spans.kinds[starts], starts - bounds[sentences], stops - bounds[sentences], margins
        found: list[list[Span]] = [[] for _ in range(len(bounds) - 1)]
        for sentence, kind, start, end, margin in zip(*(column.tolist() for column in columns), strict=True):
            found[sentence].append(Span(reader.types[kind], start, end, margin))
        return found


def by_sentence(cells: list[Any], offsets: NDArray) -> list[list[Any]]:
    return [cells[first:stop] for first, stop in pairwise(offsets.tolist())]


def tags_of(tagset: Tagset, states: NDArray, offsets: NDArray) -> list[list[str]]:
    """Return each sentence's path of states as the user's tags."""
    return by_sentence(Column(tagset.labels, tagset.decode(states, offsets)).cells(), offsets)


def _copies_by_label(tagset: Tagset) -> tuple[Copies, NDArray]:
    """Return a copy of each state for each label that it can be written as, and those labels (copies,).

    Every state has a usual copy. One whose label varies has a second, which stands beside the neighbours that cause it.
    """
    labels, beside = tagset.variants
    varies = beside.any(1) & (labels != tagset.label_of_state)
    states = np.concatenate([np.arange(len(labels)), np.flatnonzero(varies)])
    usual, anywhere = np.arange(len(states)) < len(labels), np.ones(len(states), bool)
    fits = (beside[states[:, None], states] & varies[states, None]) != usual[:, None]
    tables = (states, fits.T, usual, anywhere) if tagset.neighbour < 0 else (states, fits, anywhere, usual)
    return Copies(*map(torch.from_numpy, tables)), np.concatenate([tagset.label_of_state, labels[varies]])
