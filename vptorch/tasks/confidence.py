"""How sure a perceptron tagger is: its k best paths, and margins. A margin is a gap in score, not a probability."""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor

from vptorch.data.text import Text
from vptorch.errors import InputError, check_count
from vptorch.ops.kbest import kbest_paths
from vptorch.ops.margins import shortfalls
from vptorch.ops.packing import boundaries, owners
from vptorch.structures.batch import Batch
from vptorch.tasks.model import Model
from vptorch.tasks.tagging import Tagging


class Span(NamedTuple):
    """Tokens `start` up to, but not including, `end`. `margin` is the best path's lead over any without this span."""

    type: str
    start: int
    end: int
    margin: float


def kbest(model: Model, text: Text, k: int, weights: Tensor) -> list[list[tuple[list[str], float]]]:
    check_count("k", k)
    task, found = cast(Tagging, model.task), []
    for batch in model.chunks(task.encode(text)):
        emissions, *steps = task.structure.lattice(*task.structure.score(weights, batch), batch)
        found.append(kbest_paths(emissions, batch.offsets, steps[0], steps[1], steps[2], k))
    paths = [task.outputs(states, text) for states in torch.cat([paths for paths, _ in found], 1).clamp(0).cpu()]
    return [
        [(paths[rank][sentence], score) for rank, score in enumerate(row) if score > -math.inf]
        for sentence, row in enumerate(torch.cat([scores for _, scores in found]).tolist())
    ]


class Margins:
    """The best path of a text, and how far each other state of each token falls short of it."""

    def __init__(self, model: Model, text: Text, weights: Tensor) -> None:
        task = cast(Tagging, model.task)
        self.text, self.tagset, chain = text, task.schema.tagset, task.structure

        def path_and_shortfalls(batch: Batch) -> Tensor:
            emissions, *steps = chain.lattice(*chain.score(weights, batch), batch)
            return torch.cat([chain.predict(weights, batch)[:, None], shortfalls(emissions, batch.offsets, *steps)], 1)

        both = model.apply(path_and_shortfalls, text)
        self.states, self.shortfalls = both[:, 0].long(), both[:, 1:]

    def _lead_over(self, rivals: Tensor) -> Tensor:
        return self.shortfalls.masked_fill(~rivals, math.inf).amin(1)

    def of_tokens(self) -> list[list[float]]:
        """The best path's lead over the best with another tag at each token."""
        labels = self.tagset.label_of_state
        return self.text.by_sentence(self._lead_over(labels != labels[self.states, None]).tolist())

    def of_spans(self) -> list[list[Span]]:
        if self.tagset.scheme == "plain":
            raise InputError("this model's tags mark no spans")
        reader, offsets, states = self.tagset.state_reader, self.text.offsets, self.states
        borders = boundaries(offsets, len(states))
        spans = reader(states, borders[:-1])
        # A span is lost if one of its tokens changes state, or if the next token joins it.
        leads = self._lead_over(torch.arange(len(reader.kinds)) != states[:, None])
        joining = self._lead_over(reader.joined()[states.roll(1)] & ~borders[:-1, None]).roll(-1)
        leads, inside = torch.where(spans.ends, leads.minimum(joining), leads), spans.kinds >= 0
        number = (spans.starts.cumsum(0) - 1)[inside]
        margins = leads.new_full((int(spans.starts.sum()),), math.inf).scatter_reduce_(0, number, leads[inside], "amin")
        firsts, sentence = spans.starts.nonzero()[:, 0], owners(offsets)[spans.starts]
        columns = (
            sentence,
            spans.kinds[firsts],
            firsts - offsets[sentence],
            spans.last_tokens()[firsts] + 1 - offsets[sentence],
        )
        found: list[list[Span]] = [[] for _ in range(len(self.text))]
        for row, kind, *rest in zip(*(column.tolist() for column in (*columns, margins)), strict=True):
            found[row].append(Span(reader.types[kind], *rest))
        return found
