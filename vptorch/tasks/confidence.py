"""How sure a perceptron tagger is: its k best paths, and margins. A margin is a gap in score, not a probability."""

import math
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Tensor

from vptorch.data.tagset import Tagset
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.ops.chain.checks import check_path_count
from vptorch.ops.chain.kbest import kbest_beams
from vptorch.ops.chain.margins import Copies, max_marginal_gaps
from vptorch.ops.packing import boundaries, offsets_of, owners
from vptorch.tasks.model import Model
from vptorch.tasks.tagging import Tagging

Paths = list[tuple[list[str], float]]


class Span(NamedTuple):
    """Tokens `start` up to, but not including, `end`. `margin` is the best path's lead over any without this span."""

    type: str
    start: int
    end: int
    margin: float


def kbest(model: Model, text: Text, k: int, weights: Tensor) -> list[Paths]:
    check_path_count("k", k)
    task = cast(Tagging, model.task)
    found: list[Paths] = []
    for batch in model.chunks(task.encode(text)):
        found += _kbest_of_batch(task, batch, k, weights)
    return found


def _kbest_of_batch(task: Tagging, batch: Batch, k: int, weights: Tensor) -> list[Paths]:
    emissions, transitions, start, end = task.structure.lattice(*task.structure.score(weights, batch), batch)
    found: list[Paths] = [[] if length else [([], 0.0)] for length in batch.offsets.diff().tolist()]
    for beam in kbest_beams(emissions, batch.offsets, transitions, start, end, k, task.structure.backend):
        rows, ranks = (beam.scores > -math.inf).nonzero(as_tuple=True)
        live = beam.live[rows]
        paths = task.outputs(beam.tags[rows, ranks][live].cpu(), Text([], offsets_of(live.sum(1)).numpy(force=True)))
        scored = zip(paths, beam.scores[rows, ranks].tolist(), strict=True)
        for sentence, path in zip(beam.sentences[rows].tolist(), scored, strict=True):
            found[sentence].append(path)
    return found


def _labels(tagset: Tagset, states: Tensor, offsets: Tensor) -> Tensor:
    return torch.from_numpy(tagset.decode(states.numpy(force=True), offsets.numpy(force=True))).to(states.device)


def vote_shares(model: Model, text: Text, max_voters: int | None) -> list[list[float]]:
    """For each token, the share of the votes whose paths have the tag of the voted path there."""
    task, history = cast(Tagging, model.task), model.voters(max_voters)
    chain, tagset = task.structure, task.schema.tagset

    def shares(batch: Batch) -> Tensor:
        by_state, by_label = (
            history.votes.new_zeros(len(batch.inputs), len(x)) for x in (tagset.states, tagset.labels)
        )
        for table, votes in history.replayed(chain.shape):
            states, votes = chain.predict(table, batch), votes.expand(len(by_state), 1)
            by_state.scatter_add_(1, states[:, None], votes)
            by_label.scatter_add_(1, _labels(tagset, states, batch.offsets)[:, None], votes)
        voted = _labels(tagset, chain.elect(by_state, batch), batch.offsets)
        return by_label.gather(1, voted[:, None])[:, 0] / history.votes.sum()

    return text.by_sentence(model.apply(shares, text).tolist())


def _copies_by_label(tagset: Tagset) -> tuple[Copies, Tensor]:
    """A copy of each state for each label that it can be written as, and those labels (copies,)."""
    labels, beside, usual_labels = map(torch.from_numpy, (*tagset.variants, tagset.label_of_state))
    varying = (beside.any(1) & (labels != usual_labels)).nonzero()[:, 0]
    states = torch.cat([torch.arange(len(labels)), varying])
    usual, anywhere = torch.arange(len(states)) < len(labels), torch.ones(len(states), dtype=torch.bool)
    fits = (beside[states[:, None], states] & torch.isin(states, varying)[:, None]) != usual[:, None]
    copies = Copies(states, fits.T, usual, anywhere) if tagset.neighbour < 0 else Copies(states, fits, anywhere, usual)
    return copies, torch.cat([usual_labels, labels[varying]])


class Rivals(NamedTuple):
    """A text's best `path` of states, and the `gaps` (tokens, choices) down to the best path with each choice.

    A choice is one of `states` (choices,), written as one of `labels` (choices,).
    """

    path: Tensor
    gaps: Tensor
    states: Tensor
    labels: Tensor

    def lead_over(self, rivals: Tensor) -> Tensor:
        """The best path's lead (tokens,) over those with one of the `rivals` (tokens, choices)."""
        return self.gaps.masked_fill(~rivals, math.inf).amin(1)


class Margins:
    """The best path's lead over those with another tag at a token, or without one of its spans."""

    def __init__(self, model: Model, text: Text, weights: Tensor) -> None:
        self.model, self.text, self.weights, self.task = model, text, weights, cast(Tagging, model.task)
        self.tagset = self.task.schema.tagset

    def _search(self, copies: Copies | None) -> tuple[Tensor, Tensor]:
        chain, weights = self.task.structure, self.weights

        def path_and_gaps(batch: Batch) -> Tensor:
            lattice = chain.lattice(*chain.score(weights, batch), batch)
            emissions, transitions, start, end = lattice if copies is None else copies.lattice(*lattice)
            gaps = max_marginal_gaps(emissions, batch.offsets, transitions, start, end, chain.backend)
            return torch.cat([chain.predict(weights, batch)[:, None], gaps], 1)

        both = self.model.apply(path_and_gaps, self.text)
        return both[:, 0].long(), both[:, 1:]

    @cached_property
    def _by_state(self) -> Rivals:
        return Rivals(
            *self._search(None), torch.arange(len(self.tagset.states)), torch.from_numpy(self.tagset.label_of_state)
        )

    @cached_property
    def by_label(self) -> Rivals:
        """Rivals whose labels are exact, also where a state's label depends on its neighbour."""
        if not self.tagset.neighbour:
            return self._by_state
        copies, labels = _copies_by_label(self.tagset)
        return Rivals(*self._search(copies), copies.tags, labels)

    def of_tokens(self) -> list[list[float]]:
        rivals = self.by_label
        best = torch.from_numpy(self.tagset.decode(rivals.path.numpy(), self.text.offsets))
        return self.text.by_sentence(rivals.lead_over(rivals.labels != best[:, None]).tolist())

    def of_spans(self) -> list[list[Span]]:
        if self.tagset.scheme == "plain":
            raise InputError("this model's tags mark no spans")
        rivals = self._by_state
        reader, offsets, states = self.tagset.state_reader, torch.from_numpy(self.text.offsets), rivals.path
        borders = boundaries(offsets, len(states))
        spans = reader(states.numpy(), borders[:-1].numpy())
        starts, ends, kinds, lasts = map(torch.from_numpy, (spans.starts, spans.ends, spans.kinds, spans.last_tokens()))
        # A span is lost if one of its tokens changes state, or if the next token joins it.
        leads = rivals.lead_over(rivals.states != states[:, None])
        joining = rivals.lead_over(torch.from_numpy(reader.joined())[states.roll(1)] & ~borders[:-1, None]).roll(-1)
        leads, inside = torch.where(ends, leads.minimum(joining), leads), kinds >= 0
        number = (starts.cumsum(0) - 1)[inside]
        margins = leads.new_full((int(starts.sum()),), math.inf).scatter_reduce_(0, number, leads[inside], "amin")
        firsts, sentence = starts.nonzero()[:, 0], owners(offsets)[starts]
        columns = (
            sentence,
            kinds[firsts],
            firsts - offsets[sentence],
            lasts[firsts] + 1 - offsets[sentence],
        )
        found: list[list[Span]] = [[] for _ in range(len(self.text))]
        for row, kind, *rest in zip(*(column.tolist() for column in (*columns, margins)), strict=True):
            found[row].append(Span(reader.types[kind], *rest))
        return found
