"""A test of a user's structure against what the learner takes for granted."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vptorch.data.packing import offsets_of
from vptorch.errors import InputError, check_count
from vptorch.problems.custom.arguments import with_labels
from vptorch.problems.custom.factors import Example, is_batched, search_batched, search_each
from vptorch.problems.custom.rows import NamedRows
from vptorch.problems.custom.structure import Structure

ALONE, TOGETHER = "argmax_batch", "argmax_batch, given the example among others,"


def check_structure(
    structure: Structure,
    X: Sequence[Any],
    y: Sequence[Any],
    *,
    outputs: Callable[[Any], Iterable[Any]] | None = None,
    exact: bool = True,
    trials: int = 12,
    seed: int = 0,
) -> None:
    """Raise an `InputError` that names the example and the broken promise, if `structure` fails on `X` and `y`.

    The searches get scores that are all zero, scores that favour the gold output, and `trials` sets of random ones.
    A few dozen short examples of various sizes are enough.

    Args:
        outputs: A function that lists every output of an example. A search must return one of the best of them.
            Without it, the rivals are the gold output and whatever the searches return for other scores.
        exact: False allows an approximate search, or gold outputs that the search cannot reach.
    """
    if not isinstance(structure, Structure):
        raise InputError(f"check_structure needs an instance of a vptorch.Structure, got {structure!r:.60}")
    if len(X) != len(y) or len(X) == 0:
        raise InputError(f"check_structure needs examples and an output for each, got {len(X)} and {len(y)}")
    check_count("trials", trials, least=0)
    structure = with_labels(structure, structure.find_labels(X, y))

    generator, cases = np.random.default_rng(seed), []
    for number, (x, gold) in enumerate(zip(X, y, strict=True)):
        with _blaming(f"example {number}"):
            case = _Case(structure, x, gold, outputs)
            case.add_trials(trials, generator)
            case.search_alone()
        if isinstance(case.features, list):  # training reads names this way, and its errors name the factor
            NamedRows(None, scales_values=False).matrix([case.features], number, grow=True)
        cases.append(case)
    if is_batched(structure):
        with _blaming("argmax_batch takes each example alone, but not several together"):
            _search_together(structure, cases)
    for number, case in enumerate(cases):
        with _blaming(f"example {number}"):
            case.check_results(exact)
            case.check_repeatable()


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Turn any error into an `InputError` that begins with `place`. The traceback still leads to the user's code."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__
    except Exception as error:
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error


class _Case:
    """One example, the scores that it is tried with, and what the searches return for them."""

    def __init__(self, structure: Structure, x: Any, gold: Any, outputs: Callable[[Any], Iterable[Any]] | None) -> None:
        self.structure, self.gold = structure, gold
        with _blaming("features"):
            self.example, features = Example.of(structure, x)
        self.features = copy.deepcopy(features)
        with _blaming("the gold output"):
            self.gold_cells = self._cells(gold)
        self.listed: dict[tuple[int, ...], Any] | None = None
        if outputs is not None:
            with _blaming("the listed outputs"):
                self.listed = {self._cells(output): output for output in outputs(x)}
        self.trials: list[tuple[str, NDArray]] = []  # a description, and scores (factors,) or (factors, labels)
        self.results: list[tuple[str, int, Any]] = []  # a search's name, a trial's number and the output

    def _cells(self, output: Any) -> tuple[int, ...]:
        return tuple(sorted(self.example.cells(self.structure, output).tolist()))

    def add_trials(self, count: int, generator: np.random.Generator) -> None:
        labels = self.structure.labels
        shape = (self.example.size,) if labels is None else (self.example.size, len(labels))
        favouring = np.full(shape, -1, np.float32)
        favouring.put(self.gold_cells, 1)
        self.trials += [("scores that favour gold", favouring), ("all-zero scores", np.zeros(shape, np.float32))]
        for trial in range(count):
            kind, low, high = [("random", -256, 256), ("negative", -512, 0), ("positive", 1, 512)][trial % 3]
            scores = generator.integers(low, high, shape) / 16  # sums of these are exact in float32
            self.trials.append((f"{kind} scores", scores.astype(np.float32)))

    def search_alone(self) -> None:
        searches = {}
        if type(self.structure).argmax is not Structure.argmax or not is_batched(self.structure):
            searches["argmax"] = search_each
        if is_batched(self.structure):
            searches[ALONE] = search_batched
        for name, search in searches.items():
            for trial, (description, scores) in enumerate(self.trials):
                with _blaming(f"{name} fails on {description}"):
                    found = search(self.structure, [self.example], torch.tensor(scores), torch.tensor([0, len(scores)]))
                self.results.append((name, trial, found[0]))

    def check_results(self, exact: bool) -> None:
        """Check that every result is an output, and if `exact` that no other known output scores more."""
        known, result_cells = {self.gold_cells: self.gold} | (self.listed or {}), []
        for name, trial, output in self.results:
            with _blaming(self._account(name, trial, output)):
                cells = self._cells(output)
                if self.listed is not None and cells not in self.listed:
                    raise InputError("it is not among the listed outputs")
            result_cells.append(cells)
            known.setdefault(cells, output)
        if not exact:
            return
        table = np.stack([scores.ravel() for _, scores in self.trials])
        totals = {cells: table[:, cells].sum(1, np.float64) for cells in known}
        rivals, best = list(totals), np.argmax(list(totals.values()), 0)
        for (name, trial, output), cells in zip(self.results, result_cells, strict=True):
            rival = rivals[best[trial]]
            if totals[rival][trial] > totals[cells][trial]:
                which = "the gold output" if rival == self.gold_cells else "the output"
                raise InputError(
                    f"{self._account(name, trial, output)}: it scores {totals[cells][trial]:g}, but {which} "
                    f"{known[rival]!r:.80} scores {totals[rival][trial]:g}"
                )

    def _account(self, name: str, trial: int, output: Any) -> str:
        return f"{name} returned {output!r:.80} for {self.trials[trial][0]}"

    def check_repeatable(self) -> None:
        """Check that the example's features and the gold factors are what they were before the searches."""
        example, features = Example.of(self.structure, self.example.x)
        if isinstance(features, np.ndarray):
            same = np.array_equal(features, self.features)
        else:
            same = features == self.features
        if not same or example.shape != self.example.shape or example.numbers != self.example.numbers:
            raise InputError("features gave another result when called again. Is it random, or was x changed?")
        if self._cells(self.gold) != self.gold_cells:
            raise InputError("factors gave another result when called again. Is it random, or was y changed?")


def _search_together(structure: Structure, cases: list[_Case]) -> None:
    """Add the results of `argmax_batch` on all the examples, where each has padding and neighbours."""
    examples = [case.example for case in cases]
    offsets = torch.from_numpy(offsets_of([example.size for example in examples]))
    for trial in range(len(cases[0].trials)):
        scores = torch.from_numpy(np.concatenate([case.trials[trial][1] for case in cases]))
        for case, output in zip(cases, search_batched(structure, examples, scores, offsets), strict=True):
            case.results.append((TOGETHER, trial, output))
