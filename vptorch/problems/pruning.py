"""Making a perceptron's saved model smaller."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.ops.matrices import Update
from vptorch.ops.weights import nonzero_entries

if TYPE_CHECKING:
    from vptorch.problems.perceptron_model import PerceptronModel

    Model = PerceptronModel[Any]

BISECTIONS = 10  # in the search for how many weights fit
DROPPED_BITS = 20  # of a float32's 23, which moves a weight by at most 6%
LEAN_FROM = 0.7  # the share of the room from which whatever is no weight must give way


def without_weights_below(model: Model, threshold: float) -> Model:
    """Return the averaged weights alone, less those of features that are smaller than `threshold`."""
    weights, shared = _entries(model)
    return _holding(model, _picked(weights, weights.values.abs() >= threshold), shared).compact()


def fitted_into(model: Model, max_bytes: int, size: Callable[[Model], int]) -> Model:
    """Return a compressed model whose `size` is at most `max_bytes`. If need be, it is rounded and loses weights."""
    if size(model) <= max_bytes:
        return model
    model = replace(model, compressed=True)
    if size(model) <= max_bytes:
        return model
    model = _worthiest(model, max_bytes)  # no weight takes less than a byte
    lean = size(_worthiest(model, 0)) > LEAN_FROM * max_bytes

    def smaller(count: int) -> Model:
        kept = _worthiest(model, count)
        rounded = _rounded(kept)
        return replace(rounded, problem=kept.problem.lean()) if lean else rounded

    if (least := size(smaller(0))) > max_bytes:
        raise InputError(f"max_bytes is {max_bytes:,}, but this model takes {least:,} bytes even without features")
    low, high = 0, len(_entries(model)[0].cells)
    if size(smaller(high)) <= max_bytes:
        return smaller(high)
    for _ in range(BISECTIONS):
        middle = (low + high) // 2
        low, high = (middle, high) if size(smaller(middle)) <= max_bytes else (low, middle)
    return smaller(low)


def _picked(entries: Update, chosen: Tensor) -> Update:
    return Update(entries.cells[chosen], entries.values[chosen])


def _entries(model: Model) -> tuple[Update, Update]:
    """Return the averaged weights of features, and those of the shared rows, which are never pruned."""
    entries, structure = nonzero_entries(model.averaged), model.problem.structure
    shared = entries.cells >= structure.features * structure.columns
    return _picked(entries, ~shared), _picked(entries, shared)


def _holding(model: Model, *entries: Update) -> Model:
    """Return the model with these averaged weights alone."""
    averaged = model.problem.structure.table_of(Update.join(entries))
    return replace(model, averaged=averaged, last=None, history=None, calibration=None)


def _worthiest(model: Model, count: int) -> Model:
    """Return the model with at most `count` weights of features.

    A small weight of a common feature can be worth more than a large one of a rare feature. How often a feature was
    updated tells the two apart, and its square root did best on development data.
    """
    weights, shared = _entries(model)
    worth = weights.values.square()
    if model.log_squares is not None:
        worth *= (model.log_squares.to(worth)[weights.cells // model.problem.structure.columns] / 2).exp2()
    kept = worth.topk(min(count, len(worth)), sorted=False).indices
    return _holding(model, _picked(weights, kept), shared).compact()


def _rounded(model: Model) -> Model:
    """Return the model with few significant bits in its features' weights, so that they compress well."""
    (weights, shared), unit = _entries(model), 1 << DROPPED_BITS
    weights.values.view(torch.int32).add_(unit // 2).bitwise_and_(-unit)
    return _holding(model, weights, shared)
