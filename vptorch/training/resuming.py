"""Resuming a run exactly: telling whether it is the same run."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor
from xxhash import xxh3_64

from vptorch.errors import InputError
from vptorch.problems.base import Problem

OTHER_DATA = "the checkpoint or module was trained on other data"


def checksum(parts: Iterable[Any]) -> str:
    """Return a checksum of tensors, arrays and plain values. Checkpoints hold one, so it must not change."""
    digest = xxh3_64()
    for part in parts:
        part = part.numpy(force=True) if isinstance(part, Tensor) else part
        if not isinstance(part, np.ndarray):
            digest.update(ascii(part).encode())
        elif part.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(ascii(part.tolist()).encode())
    return digest.hexdigest()


def problem_checksum(problem: Problem) -> str:
    """Return a checksum of a problem's features and labels. How its files were laid out makes no difference."""
    values, groups = problem.state()
    tensors = (groups[group][name] for group in sorted(groups) for name in sorted(groups[group]))
    return checksum([_without_layout(values), *tensors])


def _without_layout(values: Any) -> Any:
    if not isinstance(values, dict):
        return values
    return {name: _without_layout(value) for name, value in values.items() if name != "layout"}


def check_same_run(run: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Refuse a `run` that differs from the `earlier` one. Both are from `TrainingModule.run`.

    Checkpoints of formats 1 and 2 have an empty one.
    """
    for name in filter(earlier.__contains__, run):
        if run[name] == earlier[name]:
            continue
        if name == "data":
            raise InputError(
                f"{OTHER_DATA}: its examples, their labels or their order differ. To train a tagger further on new "
                "data, save it and give it as warm_start"
            )
        raise InputError(
            f"{name} is {run[name]!r} here, but the run to resume had {earlier[name]!r}: set it back, or start anew"
        )
