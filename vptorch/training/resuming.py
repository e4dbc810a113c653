"""Resuming a run exactly: telling whether it is the same run, and where it stood."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor
from xxhash import xxh3_64

from vptorch.data.spool import pieces_of
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.tasks.base import State

OTHER_DATA = "the checkpoint or module was trained on other data"


def _checksum(parts: Iterable[Any]) -> str:
    """Of tensors, arrays and plain values."""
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


def fingerprint(state: State) -> str:
    """A checksum of a task's features and labels. How its files were laid out makes no difference."""
    manifest, groups = state
    facts = manifest["facts"] | {"layout": None}
    if "schema" in facts:
        facts["schema"] = facts["schema"] | {"layout": None}
    return _checksum([facts, *(groups[group][name] for group in sorted(groups) for name in sorted(groups[group]))])


def data_fingerprint(examples: Any) -> str:
    """A checksum of training examples as they were read, in their order. Checkpoints hold it, so it must not change."""
    return _checksum(part for piece in pieces_of(examples) for part in _parts(piece))


def _parts(examples: Any) -> list[Any]:
    if not isinstance(examples, Text):
        matrix = examples.features
        numbers = [matrix] if isinstance(matrix, np.ndarray) else [matrix.data, matrix.indices, matrix.indptr]
        return [*numbers, examples.targets, examples.queries]
    parts: list[Any] = [examples.offsets, examples.vectors, examples.weights]
    columns = [*examples.columns, examples.tags]
    if (attributes := examples.attributes) is not None:
        parts += [attributes.values, attributes.offsets]
        columns.append(attributes.names)
    for column in filter(None, columns):
        parts += [column.values, column.codes]
    return parts


def check_same_run(run: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Both are from `TrainingModule.run`. Checkpoints of formats 1 and 2 have an empty one."""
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


def settle_counters(loop: dict[str, Any], epochs: int, steps: int, steps_per_epoch: float) -> None:
    """Write a checkpoint's loop counters as they stand between two steps, after whole `epochs` and further `steps`.

    Lightning's own depend on the hook that saves, and drift: a run that is resumed twice, or after `max_steps`, would
    gain or lose steps.
    """
    if steps >= steps_per_epoch:
        epochs, steps = epochs + 1, 0
    begun, batches = epochs + bool(steps), loop["epoch_loop.batch_progress"]
    for counters in loop["epoch_progress"].values():
        counters.update(ready=begun, started=begun, processed=epochs, completed=epochs)
    for name, count in {"total": batches["total"]["processed"], "current": steps}.items():
        batches[name] = dict.fromkeys(batches[name], count)
    validation = loop["epoch_loop.val_loop.batch_progress"]
    validation.update({name: dict.fromkeys(validation[name], 0) for name in ("total", "current")})
    batches["is_last_batch"] = validation["is_last_batch"] = False
