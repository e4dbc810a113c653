"""One sentence's spans, margins and probabilities by kernels alone, at first order. `result` has the definition."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vptorch.ops.arrays import array
from vptorch.ops.chain import confidence_numba, fused_numba
from vptorch.ops.chain.confidence_numba import BothWays
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.tagging.posterior import span_reader
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.result import ProbableSpan, Span, copies_by_label


class SingleConfidence:
    """Methods take a sentence's feature `ids` and its `offsets`."""

    def __init__(self, model: PerceptronModel[Tagging]) -> None:
        self._model, self._chain, self._tagset = model, model.problem.structure, model.problem.schema.tagset
        self._weights, self._tables = model.averaged.numpy(), self._chain.kernel_tables
        self._ways: dict[tuple[bool, float | None], BothWays] = {}

    @cached_property
    def _copies(self) -> tuple[Any, NDArray, NDArray]:
        """Where a label depends on a neighbour, the states' copies by label. Also each one's state, and its label."""
        if not self._tagset.neighbour:
            return None, np.arange(len(self._tagset.states)), self._tagset.label_of_state
        copies, labels = copies_by_label(self._tagset)
        return copies, copies.tags.numpy(), labels

    @cached_property
    def _joined(self) -> NDArray:
        return self._tagset.state_reader.joined()

    def _both_ways(self, by_label: bool, temperature: float | None) -> BothWays:
        if (by_label, temperature) not in self._ways:
            steps = self._chain.steps(self._model.averaged[self._chain.features :])
            if by_label and self._tagset.neighbour:
                steps = self._copies[0].lattice(torch.zeros(0, len(steps[1])), *steps)[1:]
            transitions, start, end = map(array, steps)
            self._ways[by_label, temperature] = BothWays(transitions, start, end, temperature)
        return self._ways[by_label, temperature]

    def _emissions(self, ids: NDArray) -> NDArray:
        return fused_numba.emission_scores(ids, self._weights, self._tables.parts, self._chain.layout.tags)

    def _by_label(self, ids: NDArray, offsets: NDArray, temperature: float | None) -> tuple[NDArray, NDArray]:
        """Return the scores (tokens, copies) of the paths through each copy, and the copies' labels."""
        _, states, labels = self._copies
        return self._both_ways(True, temperature)(self._emissions(ids).take(states, 1), offsets)[0], labels

    def spans(self, ids: NDArray, offsets: NDArray, probability: bool) -> list[Any]:
        reader = span_reader(self._tagset)
        ways = self._both_ways(False, self._model.temperature() if probability else None)
        scores, path = (
            ways(self._emissions(ids), offsets),
            fused_numba.decode(ids, offsets, self._weights, self._tables),
        )
        rows = confidence_numba.spans(*scores, ways.transitions, path, reader.kinds, self._joined, probability).tolist()
        record: Any = ProbableSpan if probability else Span
        return [record(reader.types[int(kind)], int(start), int(stop), value) for kind, start, stop, value in rows]

    def margins(self, ids: NDArray, offsets: NDArray) -> list[float]:
        return confidence_numba.margins(*self._by_label(ids, offsets, None)).tolist()

    def marginals(self, ids: NDArray, offsets: NDArray) -> list[dict[str, float]]:
        labels = self._tagset.labels
        rows = confidence_numba.marginals(*self._by_label(ids, offsets, self._model.temperature()), len(labels))
        return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]
