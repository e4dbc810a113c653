"""The model folder: `model.json`, and a safetensors file that is named after its checksum.

A save writes the new tensors beside the old ones and then replaces `model.json` in one step, so the folder holds a
whole model at every moment. Other files in it are left alone.
"""

import json
import os
import re
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from vptorch.data.files import Source
from vptorch.errors import InputError
from vptorch.learner.history import History
from vptorch.ops.memory import zeros
from vptorch.tasks.base import State, Task, Tensors, task_named
from vptorch.tasks.model import Model
from vptorch.tasks.settings import Settings

FORMAT, VERSION = "vptorch", 1
MANIFEST = "model.json"
_WEIGHTS = re.compile(r"weights-([0-9a-f]{16})\.safetensors")


def describe(task: Task) -> State:
    """A task as JSON values and tensors. Checkpoints hold the same."""
    facts, tensors = task.state()
    manifest = {"format": FORMAT, "version": VERSION, "task": task.name, "settings": asdict(task.settings)}
    return manifest | {"facts": facts, "shape": list(task.structure.shape)}, tensors


def rebuild(manifest: dict[str, Any], tensors: Tensors) -> Task:
    check_version(manifest)
    task = task_named(manifest["task"]).restore(Settings(**manifest["settings"]), manifest["facts"], tensors)
    if list(task.structure.shape) != manifest["shape"]:
        raise InputError(
            f"its features and labels need weights of shape {task.structure.shape}, not {manifest['shape']}"
        )
    return task


def check_version(manifest: dict[str, Any]) -> None:
    if manifest["version"] != VERSION:
        raise InputError(f"it has format version {manifest['version']}, and this vptorch reads {VERSION}: upgrade it")


def save_model(model: Model, folder: Source) -> None:
    model = model.compact()
    manifest, tensors = describe(model.task)
    cells = ((model.averaged != 0) | (model.last != 0)).flatten().nonzero()[:, 0]
    groups = tensors | {
        "table": {"cells": _narrow(cells), "averaged": model.averaged.take(cells), "last": model.last.take(cells)},
        "history": {} if model.history is None else vars(model.history) | {"cells": _narrow(model.history.cells)},
    }
    write_folder(folder, manifest, groups)


def load_model(folder: Source) -> Model:
    manifest, groups = read_folder(folder)
    try:
        task, table = rebuild(manifest, groups), groups["table"]
        averaged, last = (
            zeros(*task.structure.shape).put_(table["cells"].long(), table[name]) for name in ("averaged", "last")
        )
        history = groups.get("history")
        return Model(task, averaged, last, History(**history | {"cells": history["cells"].long()}) if history else None)
    except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        raise _damaged(folder, error) from None


def _narrow(cells: Tensor) -> Tensor:
    return cells.int() if not len(cells) or cells.max() <= torch.iinfo(torch.int32).max else cells


def _damaged(folder: Source, cause: object) -> InputError:
    return InputError(
        f"the model in {folder} is damaged: {f'{cause} is missing' if isinstance(cause, KeyError) else cause}"
    )


def check_writable(folder: Source) -> None:
    """Refuse a destination that a save would fail on, or whose `model.json` is another program's."""
    nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot save a model in {folder}: {nearest} is not a folder that can be written to")
    manifest = Path(folder, MANIFEST)
    # A damaged model may be replaced: its weights file shows whose it is.
    foreign = manifest.exists() and f'"format": "{FORMAT}"'.encode() not in manifest.read_bytes()
    if foreign and not any(map(_WEIGHTS.fullmatch, os.listdir(folder))):
        raise InputError(f"cannot save a model in {folder}: its {MANIFEST} belongs to another program")


def write_folder(folder: Source, manifest: dict[str, Any], groups: Tensors) -> None:
    check_writable(folder)
    path = Path(folder)
    tensors = {f"{group}.{name}": part.cpu().contiguous() for group in groups for name, part in groups[group].items()}
    payload = safetensors.torch.save(tensors)
    weights = path / f"weights-{xxh3_64_hexdigest(payload)}.safetensors"
    text = json.dumps(manifest | {"weights": weights.name}, indent=1, ensure_ascii=False, default=lambda n: n.item())
    new_folder, new_weights = not path.exists(), not weights.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        write_atomically(weights, payload)
        write_atomically(path / MANIFEST, text.encode())
    except OSError as error:
        with suppress(OSError):
            if new_weights:
                weights.unlink(missing_ok=True)
            if new_folder:
                path.rmdir()
        raise InputError(f"cannot save the model in {folder}: {error.strerror or error}") from error
    for old in path.iterdir():
        if _WEIGHTS.fullmatch(old.name) and old != weights:
            old.unlink()


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def read_folder(folder: Source) -> State:
    path = Path(folder)
    if not (path / MANIFEST).is_file():
        raise InputError(
            f"there is no model in {folder}: {f'it has no {MANIFEST}' if path.is_dir() else 'no such folder'}"
        )
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        check_version(manifest)
        name = _WEIGHTS.fullmatch(manifest["weights"])
        payload = (path / name[0]).read_bytes() if name else b""
    except InputError as error:
        raise InputError(f"cannot open the model in {folder}: {error}") from None
    except OSError as error:
        raise _damaged(folder, f"cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{MANIFEST} is cut short or altered ({error})") from None
    if not name or xxh3_64_hexdigest(payload) != name[1]:
        raise _damaged(folder, f"{manifest['weights']} is cut short or altered")
    groups: Tensors = {}
    for key, tensor in safetensors.torch.load(payload).items():
        group, _, part = key.partition(".")
        groups.setdefault(group, {})[part] = tensor
    return manifest, groups
