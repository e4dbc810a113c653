"""What a model folder holds. `folder` writes and reads it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vptorch.data.files import Source
from vptorch.errors import InputError, check_count, check_number
from vptorch.learner.history import History
from vptorch.ops.memory import zeros
from vptorch.ops.state import isolated
from vptorch.ops.step_torch import GRID
from vptorch.storage.arrays import narrowed
from vptorch.tasks.base import State, Task, Tensors, task_named
from vptorch.tasks.folder import (
    FORMAT,
    VERSION,
    check_unaltered,
    check_version,
    damaged,
    read_folder,
    serialised,
    write_folder,
)
from vptorch.tasks.model import BaseModel, Model
from vptorch.tasks.settings import Settings


def describe(task: Task) -> State:
    """A task as JSON values and tensors. Checkpoints hold the same."""
    facts, tensors = task.state()
    manifest = {"format": FORMAT, "version": VERSION, "task": task.name, "settings": task.settings.saved()}
    return manifest | {"facts": facts, "shape": list(task.structure.shape)}, tensors


def rebuild(manifest: dict[str, Any], tensors: Tensors, transforms: dict[str, Any] | None = None) -> Task:
    check_version(manifest)
    settings = Settings(**manifest["settings"], transforms=transforms)
    task = task_named(manifest["task"]).restore(settings, manifest["facts"], tensors)
    if list(task.structure.shape) != manifest["shape"]:
        raise InputError(
            f"its features and labels need weights of shape {list(task.structure.shape)}, not {manifest['shape']}"
            + ". Are the transforms those of training?" * bool(transforms)
        )
    return task


def _narrowed(numbers: Tensor) -> Tensor:
    return torch.from_numpy(narrowed(numbers.numpy(force=True))).to(numbers.device)


def _pack_table(model: Model) -> dict[str, Tensor]:
    """The nonzero cells, as gaps of one byte: every 255th cell is kept, so that none is longer."""
    kept = (model.averaged != 0 if model.last is None else (model.averaged != 0) | (model.last != 0)).flatten()
    kept[::255] = True
    cells = kept.nonzero()[:, 0]
    table = {"gaps": cells.diff(prepend=cells.new_zeros(1)).byte(), "averaged": model.averaged.take(cells)}
    if model.experience is not None:
        table["experience"] = model.experience
    if model.last is None:
        return table
    last = model.last.take(cells)
    on_grid = _narrowed((last * GRID).clamp(-(2**31), 2**31).long())
    return table | ({"last_on_grid": on_grid} if torch.equal(on_grid.float() / GRID, last) else {"last": last})


def _contents(model: BaseModel) -> State:
    if not isinstance(model, Model):
        return model.state()  # type: ignore[attr-defined]
    model = model.compact()
    manifest, tensors = describe(model.task)
    history = {} if model.history is None else vars(model.history) | {"cells": _narrowed(model.history.cells)}
    return manifest | {"schedule": model.schedule or {}}, tensors | {"table": _pack_table(model), "history": history}


@isolated
def save_model(model: BaseModel, folder: Source, prune: float | None = None, max_bytes: int | None = None) -> None:
    """With `prune` or `max_bytes`, weights below that threshold, or the smallest ones, are left out."""
    if prune is not None or max_bytes is not None:
        if not isinstance(model, Model) or model.task.online:
            raise InputError("only linear perceptron models can be pruned")
        check_number("prune", prune or 0)
        model = model.pruned(prune or 0).compact()
        model = model if max_bytes is None else _pruned_to_size(model, max_bytes)
    write_folder(folder, *_contents(model))


def _pruned_to_size(model: Model, max_bytes: int) -> Model:
    check_count("max_bytes", max_bytes)

    def size(candidate: Model) -> int:
        return sum(map(len, serialised(*_contents(candidate)).values()))

    def pruned(threshold: float) -> Model:
        smaller = model.pruned(threshold).compact()
        return replace(smaller, task=smaller.task.lean())

    if size(model) <= max_bytes:
        return model
    low, high = 0.0, float(model.averaged.abs().max()) * 2
    if (least := size(pruned(high))) > max_bytes:
        raise InputError(f"max_bytes is {max_bytes:,}, but this model takes {least:,} bytes even without features")
    for _ in range(14):
        middle = (low + high) / 2
        low, high = (low, middle) if size(pruned(middle)) <= max_bytes else (middle, high)
    return pruned(high)


def _restore_perceptron(manifest: dict[str, Any], groups: Tensors, transforms: dict[str, Any] | None) -> Model:
    task, table, history = rebuild(manifest, groups, transforms), groups["table"], groups.get("history")
    cells = table["gaps"].cumsum(0)

    def unpacked(values: Tensor) -> Tensor:
        weights = zeros(*task.structure.shape)
        weights.numpy().put(cells.numpy(), values.numpy())  # torch refuses its `put_` in deterministic mode
        return weights

    last = table["last_on_grid"].float() / GRID if "last_on_grid" in table else table.get("last")
    return Model(
        task,
        unpacked(table["averaged"]),
        None if last is None else unpacked(last),
        History(**history | {"cells": history["cells"].long()}) if history else None,
        table.get("experience"),
        manifest.get("schedule"),
    )


@isolated
@torch.inference_mode(False)  # so that the model can be trained on later
def load_model(folder: Source, transforms: dict[str, Any] | None = None) -> BaseModel:
    manifest, groups = read_folder(folder)
    try:
        if manifest["task"] == "gradient":
            from vptorch.tasks.gradient import GradientModel

            model: BaseModel = GradientModel.restore(manifest, groups)
        else:
            model = _restore_perceptron(manifest, groups, transforms)
        check_unaltered(manifest)  # last, since the checks before it can name what is wrong
    except InputError as error:
        raise InputError(f"cannot open the model in {folder}: {error}") from None
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError, ArithmeticError, AssertionError) as error:
        raise damaged(folder, error) from None
    return model
