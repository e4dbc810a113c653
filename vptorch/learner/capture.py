"""Training steps of fixed shape, replayed from CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vptorch.learner.learner import Learner, Outcome
from vptorch.structures.batch import Batch

MAX_GRAPHS = 64


def capacity_for(items: int) -> int:
    """Round up by less than a quarter, so that a few shapes serve all batches."""
    unit = 1 << max(items.bit_length() - 3, 6)
    return max(1, -(-items // unit)) * unit


def cuda_graph(function: Callable[[], Outcome], shared: dict[str, Any]) -> tuple[Outcome, Callable[[], Outcome]]:
    """Run `function` once, which also compiles its kernels, and then record it. Returns its result and a replay."""
    if not shared:
        shared.update(pool=torch.cuda.graph_pool_handle(), stream=torch.cuda.Stream())
    shared["stream"].wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(shared["stream"]):
        first = function()
    torch.cuda.current_stream().wait_stream(shared["stream"])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **shared):
        outputs = function()

    def replay() -> Outcome:
        graph.replay()
        return outputs

    return first, replay


class FixedSteps:
    """Learns batches of one corpus with no host synchronisation; with `capture`, from a graph per shape.

    Whatever changes between steps is copied into tensors that the graphs read: the examples and the learner's counters.
    """

    def __init__(self, learner: Learner, corpus: Batch, capture: Callable[..., Any] | None) -> None:
        self.learner, self.corpus, self.capture = learner, corpus, capture
        self._votes = learner.records.new_zeros(())
        self._turn = corpus.offsets.new_zeros(())
        self._graphs: dict[tuple[int, int], tuple[Tensor, Callable[[], Outcome]]] = {}
        self._shared: dict[str, Any] = {}

    def learn(self, examples: Tensor, items: int) -> Tensor | int:
        """`Learner.learn` for `examples` of the corpus, which have `items` items together."""
        self._votes.fill_(self.learner.votes)
        self._turn.fill_(self.learner.examples)
        wrong, change = self._advance(examples, capacity_for(items))
        self.learner.account(change, len(examples))
        return wrong

    def _advance(self, examples: Tensor, capacity: int) -> Outcome:
        if (shape := (len(examples), capacity)) in self._graphs:
            buffer, replay = self._graphs[shape]
            buffer.copy_(examples)
            return replay()
        buffer = examples.clone()

        def advance() -> Outcome:
            return self.learner.advance(self.corpus.padded_to(buffer, capacity), self._votes, self._turn)

        if self.capture is None or len(self._graphs) >= MAX_GRAPHS:
            return advance()
        outcome, replay = self.capture(advance, self._shared)
        self._graphs[shape] = buffer, replay
        return outcome
