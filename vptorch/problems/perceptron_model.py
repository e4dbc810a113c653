"""A trained perceptron: its four modes of prediction, its pruning, and its tables as they are saved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import torch
from torch import Tensor

from vptorch.errors import InputError, check_choice, check_count
from vptorch.learner.history import History
from vptorch.learner.learner import Learner
from vptorch.learner.voting import count_votes
from vptorch.ops.matrices import Sparse, Update
from vptorch.ops.packing import group
from vptorch.ops.state import isolated
from vptorch.ops.step_torch import GRID
from vptorch.ops.weights import Table, nonzero_entries, nonzero_rows, side_by_side
from vptorch.problems.base import joined
from vptorch.problems.calibration import Calibration
from vptorch.problems.model import Decoder, Model
from vptorch.problems.pruning import fitted_into, without_weights_below
from vptorch.problems.settings import MODES, check_max_voters
from vptorch.storage.arrays import narrowed
from vptorch.storage.tensors import Tensors

if TYPE_CHECKING:
    from vptorch.problems.perceptron import PerceptronProblem

AnyProblem = TypeVar("AnyProblem", bound="PerceptronProblem")


@dataclass
class PerceptronModel(Model[AnyProblem]):
    """The tables have the structure's shape. Training with `vote` keeps a `history`; pruning drops it and `last`."""

    problem: AnyProblem
    averaged: Table
    last: Table | None = None
    history: History | None = None
    log_squares: Tensor | None = None  # see `Learner.log_squares`
    schedule: dict[str, Any] | None = None  # the "epochs", "batch_size" and "shuffle" of its training, where known
    calibration: Calibration | None = None
    compressed: bool = False  # whether its folder is

    def __post_init__(self) -> None:
        self.reseed(int(self.problem.settings.seed))

    @classmethod
    def of(cls, problem: AnyProblem, learner: Learner, schedule: dict[str, Any] | None = None) -> Self:
        """Return the learner's present state, which shares `last` with the learner."""
        return cls(
            problem, learner.averaged(), learner.weights, learner.history(), learner.log_squares().cpu(), schedule
        )

    @property
    def device(self) -> torch.device:
        return self.averaged.device

    def to(self, device: torch.device) -> Self:
        self.problem.to(device)
        if self.device != device:
            self.averaged = self.averaged.to(device)
            self.last = None if self.last is None else self.last.to(device)
            self.history = None if self.history is None else self.history.to(device)
        return self

    def using(self, backend: str) -> Self:
        self.problem.structure.backend = backend
        return self

    def reseed(self, seed: int) -> None:
        self.generator = torch.Generator().manual_seed(seed)

    def __getstate__(self) -> dict[str, Any]:
        """A generator pickles a passing tensor, whose shared memory would be gone before a spawned process reads it."""
        return vars(self) | {"generator": self.generator.get_state().numpy()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, generator=torch.Generator().set_state(torch.from_numpy(state["generator"].copy())))

    def weights(self, mode: str) -> Table:
        """Return the one table that a mode predicts with. "sampled" draws anew at every call."""
        if mode == "averaged":
            return self.averaged
        check_choice("mode", mode, ("averaged", "sampled", "last"))
        if mode == "sampled":
            history = self.voters()
            return self.problem.structure.table_of(history.hypothesis(history.draw(self.generator)))
        if self.last is None:
            raise InputError("mode 'last' needs the last weights, which a pruned model lacks")
        return self.last

    def voters(self, max_voters: int | None = None) -> History:
        """Return the hypotheses that vote: all of them, or at most `max_voters` that stand for all."""
        if self.history is None:
            raise InputError(
                "voting and sampling need the training history, which this model lacks: train with vote=True"
            )
        if max_voters is None:
            return self.history
        check_count("max_voters", max_voters)
        return self.history.subsampled(max_voters)

    def best_decoder(self, mode: str, max_voters: int | None) -> Decoder:
        check_choice("mode", mode, MODES)
        structure = self.problem.structure
        if mode == "voted":
            history = self.voters(max_voters)
            return lambda batch: structure.decode_votes(count_votes(structure, history, batch), batch, self.averaged)
        check_max_voters(max_voters, mode)
        return partial(structure.predict, self.weights(mode))

    @isolated
    def scores(self, examples: Any, mode: str = "averaged") -> Tensor:
        """Return the scores (factors, columns) under a mode's table."""
        weights = self.weights(mode)
        return joined([self.problem.structure.score(weights, batch)[0] for batch in self.batches(examples)])

    @isolated
    def vote_shares(self, examples: Any, max_voters: int | None = None) -> Tensor:
        """Return the share (factors, choices) of all votes that each choice gets."""
        history, structure = self.voters(max_voters), self.problem.structure
        return joined(
            [count_votes(structure, history, batch) / history.votes.sum() for batch in self.batches(examples)]
        )

    def weights_by_output(self) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Yield each tag or class by name, the rows of the features that have a weight for it, and those weights."""
        (cells, values), structure = nonzero_entries(self.averaged), self.problem.structure
        of_features = cells < structure.features * structure.columns
        cells, values = cells[of_features].cpu(), values[of_features].cpu()
        order, offsets = group(cells % structure.columns, structure.columns)
        transposed = Sparse(cells[order] // structure.columns, values[order], offsets)
        for name, columns in self.problem.output_columns().items():
            weights = values.new_zeros(structure.features).index_add_(0, *transposed.direction(columns[:, None]))
            rows = weights.nonzero()[:, 0]
            yield name, rows, weights[rows]

    def log_square_entries(self) -> Update:
        """Return each row's `log_squares` for all its cells, except where that is zero."""
        columns = self.problem.structure.columns
        of_rows = (torch.zeros(0) if self.log_squares is None else self.log_squares).to(self.device)
        rows = of_rows.nonzero()
        cells = rows * columns + torch.arange(columns, device=self.device)
        return Update(cells.flatten(), of_rows[rows].float().expand_as(cells).flatten())

    def compact(self) -> Self:
        """Return the same model without the features that no hypothesis gives a weight."""
        structure, history, last, log_squares = self.problem.structure, self.history, self.last, self.log_squares
        used = nonzero_rows(self.averaged) if last is None else nonzero_rows(self.averaged) | nonzero_rows(last)
        if history is not None:
            used[history.cells // structure.columns] = True
        if (kept := self.problem.keeping(used[: structure.features].cpu())) is None:
            return self
        problem, features = kept
        problem.to(self.device)
        rows = torch.cat([features, torch.arange(structure.features, len(used))]).to(self.device)
        return replace(
            self,
            problem=problem,
            averaged=self.averaged.index_select(0, rows),
            last=None if last is None else last.index_select(0, rows),
            history=None if history is None else history.restricted(rows, structure.shape),
            log_squares=None if log_squares is None else log_squares[rows.cpu()],
        )

    def pruned(self, threshold: float, max_bytes: int | None, size: Callable[[Self], int]) -> Self:
        if self.problem.dual:
            return super().pruned(threshold, max_bytes, size)
        if self.threshold():
            raise InputError("pruning would void the precision target: prune first, then load the model and calibrate")
        model = without_weights_below(self, threshold)
        return cast(Self, model if max_bytes is None else fitted_into(model, max_bytes, cast(Any, size)))

    def weights_state(self) -> tuple[dict[str, Any], Tensors]:
        """The table's nonzero cells are given by gaps of one byte: every 255th cell is kept, so that none is longer."""
        cells, (averaged, *lasts) = side_by_side(
            [self.averaged] if self.last is None else [self.averaged, self.last], 255
        )
        table = {"gaps": cells.diff(prepend=cells.new_zeros(1)).byte(), "averaged": averaged}
        if self.log_squares is not None:
            table["experience"] = self.log_squares
        if lasts:
            [last] = lasts
            on_grid = _narrowed((last * GRID).clamp(-(2**31), 2**31).long())
            table |= {"last_on_grid": on_grid} if torch.equal(on_grid.float() / GRID, last) else {"last": last}
        history = {} if self.history is None else vars(self.history) | {"cells": _narrowed(self.history.cells)}
        values: dict[str, Any] = {"schedule": self.schedule or {}}
        if self.compressed:
            values["compressed"] = True
        return values, {"table": table, "history": history}

    @classmethod
    def restore(cls, problem: AnyProblem, manifest: dict[str, Any], tensors: Tensors) -> Self:
        table, history = tensors["table"], tensors.get("history")
        cells = table["gaps"].cumsum(0)

        def unpacked(values: Tensor) -> Table:
            return problem.structure.table_of(Update(cells, values))

        last = table["last_on_grid"].float() / GRID if "last_on_grid" in table else table.get("last")
        return cls(
            problem,
            unpacked(table["averaged"]),
            None if last is None else unpacked(last),
            History(**history | {"cells": history["cells"].long()}) if history else None,
            table.get("experience"),
            manifest.get("schedule"),
            compressed=bool(manifest.get("compressed")),
        )


def _narrowed(numbers: Tensor) -> Tensor:
    return torch.from_numpy(narrowed(numbers.numpy(force=True)))
