"""The model folder: `model.json`, and a safetensors file that is named after its checksum.

A save writes the new tensors beside the old ones and then replaces `model.json` in one step, so the folder holds a
whole model at every moment. Other files in it are left alone.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from xxhash import xxh3_64_hexdigest

from vptorch.data.files import Source, write_atomically
from vptorch.errors import InputError
from vptorch.tasks.base import State, Tensors

FORMAT, VERSION = "vptorch", 2
MANIFEST = "model.json"
_WEIGHTS = re.compile(r"weights-([0-9a-f]{16})\.safetensors")


def check_version(manifest: dict[str, Any]) -> None:
    if (version := manifest["version"]) not in range(1, VERSION + 1):  # version 2 only adds to version 1
        raise InputError(f"it has format version {version}, and this vptorch reads up to {VERSION}: upgrade it")


def damaged(folder: Source, cause: object) -> InputError:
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


def serialised(manifest: dict[str, Any], groups: Tensors) -> dict[str, bytes]:
    """The folder's files by name, in the order that they are written."""
    tensors = {f"{group}.{name}": part.cpu().contiguous() for group in groups for name, part in groups[group].items()}
    payload = safetensors.torch.save(tensors)
    name = f"weights-{xxh3_64_hexdigest(payload)}.safetensors"
    return {name: payload, MANIFEST: json.dumps(manifest | {"weights": name}, indent=1, ensure_ascii=False).encode()}


def write_folder(folder: Source, manifest: dict[str, Any], groups: Tensors) -> None:
    check_writable(folder)
    path, files = Path(folder), serialised(manifest, groups)
    weights = path / next(iter(files))
    new_folder, new_weights = not path.exists(), not weights.exists()
    try:
        path.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(path / name, content)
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
        raise damaged(folder, f"cannot read {error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{MANIFEST} is cut short or altered ({error})") from None
    if not name or xxh3_64_hexdigest(payload) != name[1]:
        raise damaged(folder, f"{manifest['weights']} is cut short or altered")
    groups: Tensors = {}
    for key, tensor in safetensors.torch.load(payload).items():
        group, _, part = key.partition(".")
        groups.setdefault(group, {})[part] = tensor
    return manifest, groups
