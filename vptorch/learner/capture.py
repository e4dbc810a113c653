"""Training steps of fixed shape on a card, replayed from CUDA graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.learner import Learner, Outcome
from vptorch.learner.trial import sample_problem
from vptorch.ops.selfcheck import assert_same
from vptorch.ops.trust import announce, fault_in, kernels_usable
from vptorch.ops.weights import stored

MAX_GRAPHS = 64
_replays_work: dict[torch.device, bool] = {}


def capacity_for(factors: int) -> int:
    """Round up by less than a quarter, so that a few shapes serve all batches."""
    unit = 1 << max(factors.bit_length() - 3, 6)
    return max(1, -(-factors // unit)) * unit


def cuda_graph(function: Callable[[], Outcome], stream: Any, pool: Any) -> Callable[[], Outcome]:
    """Record `function` without running it. Returns a replay, whose results always lie in the same tensors."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # `torch.cuda.graph` would also empty the allocator's cache each time
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")  # other threads may use the card meanwhile
        try:
            outputs = function()
        finally:
            graph.capture_end()

    def replay() -> Outcome:
        graph.replay()
        return outputs

    return replay


class FixedSteps:
    """Learns batches of one corpus with no host synchronisation; with `graphs`, from a graph per shape.

    Whatever changes between steps is copied into tensors that the graphs read: the examples and the learner's counters.
    """

    def __init__(self, learner: Learner, corpus: Batch, graphs: bool, fused: bool, on_trial: bool = False) -> None:
        """`fused` uses the structure's fused update. A fault turns graphs off, except `on_trial`, where it raises."""
        self._fused = fused
        self._on_trial = on_trial
        self.learner, self.corpus, self.device = learner, corpus, corpus.offsets.device
        self._lengths = corpus.offsets.diff()
        self._votes, self._first_draw = learner.records.new_zeros(()), corpus.offsets.new_zeros(())
        self._buffers: dict[int, tuple[Tensor, Tensor]] = {}  # by batch size: the examples, and their offsets
        self._replays: dict[tuple[int, int], Callable[[], Outcome]] = {}
        self._graphs = graphs and (on_trial or self._replays_agree())
        if self._graphs:
            self._stream, self._pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()

    def learn(self, examples: Tensor, factors: int) -> Tensor | int:
        """Learn `examples` of the corpus, which have so many `factors`. Returns the number of wrong ones."""
        learner, size = self.learner, len(examples)
        if size not in self._buffers:
            self._buffers[size] = torch.empty_like(examples), examples.new_zeros(size + 1)
        self._buffers[size][0].copy_(examples)
        self._votes.fill_(learner.votes)
        if learner.dropout is not None:
            self._first_draw.fill_(learner.dropout.first_draw(learner.examples))
        shape = size, capacity_for(factors)
        wrong, change = self._replays[shape]() if shape in self._replays else self._advance_and_capture(shape)
        learner.account(change, size)
        return wrong

    def _advance(self, size: int, capacity: int) -> Outcome:
        learner, (examples, offsets) = self.learner, self._buffers[size]
        if not self._fused:
            return learner.advance(self.corpus.padded_to(examples, capacity), self._votes, self._first_draw)
        torch.cumsum(self._lengths.index_select(0, examples), 0, out=offsets[1:])
        draws = None if learner.dropout is None else (learner.dropout.cycle, self._first_draw)
        assert isinstance(learner.weights, Tensor)  # as every table on a card is
        wrong, update = learner.structure.fused_update_on_card(
            learner.weights, self.corpus, examples, offsets, capacity, learner.rule.margin, draws
        )
        return Outcome(wrong, learner.apply(update, self._votes))

    def _advance_and_capture(self, shape: tuple[int, int]) -> Outcome:
        """The first step of a shape runs eagerly, which also builds and checks its kernels."""
        outcome = self._advance(*shape)
        # The definitions wait for the host, which a capture forbids.
        if self._graphs and kernels_usable(self.device) and len(self._replays) < MAX_GRAPHS:
            if self._on_trial:
                self._capture(shape)
            elif fault := fault_in(partial(self._capture, shape)):
                self._graphs = False
                self._give_up_graphs(f"a step could not be captured ({fault})")
        return outcome

    def _capture(self, shape: tuple[int, int]) -> None:
        self._replays[shape] = cuda_graph(partial(self._advance, *shape), self._stream, self._pool)

    def _replays_agree(self) -> bool:
        if self.device not in _replays_work and kernels_usable(self.device):
            if fault := fault_in(partial(check_replays, self.learner, self.corpus, self._fused)):
                self._give_up_graphs(f"a replayed step failed its check ({fault})")
            _replays_work.setdefault(self.device, True)
        return _replays_work.get(self.device, False)

    def _give_up_graphs(self, reason: str) -> None:
        if _replays_work.get(self.device, True):
            announce(f"{self.device} trains without CUDA graphs, which is slower, because {reason}")
        _replays_work[self.device] = False


def check_replays(learner: Learner, corpus: Batch, fused: bool) -> None:
    """Raise unless steps replayed from a graph equal eager ones, on a sample of the learner's own problem."""
    device, results = corpus.offsets.device, []
    structure, sample = sample_problem(learner.structure, corpus)
    structure.to(device)
    on_card, factors = sample.to(device), len(sample.inputs)
    for graphs in (False, True):
        trial = Learner(structure, learner.rule, learner.recorder is not None, 0, device)
        steps = FixedSteps(trial, on_card, graphs, fused, on_trial=True)
        for shift in range(3):
            steps.learn(torch.arange(len(sample), device="cpu").roll(shift).to(device), factors)
        results.append([stored(trial.weights).cpu(), trial.records[:, 0].cpu()])
    assert_same(results[1], results[0], tolerance=1e-5)
