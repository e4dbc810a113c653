"""Saving a user's structure as the arguments that made it. Its code is never saved, nor imported by a saved name."""

import copy
import inspect
import json
from collections.abc import Sequence
from typing import Any

from vptorch.errors import InputError
from vptorch.problems.custom.structure import Structure
from vptorch.problems.settings import check_same, plain

_MISSING = object()


def _defaults(kind: type[Structure]) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters}


def _survives_json(value: Any) -> bool:
    try:
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    except (TypeError, ValueError):
        return False


def saved_structure(structure: Structure) -> dict[str, Any]:
    """Return a structure as JSON values. An argument is saved if it is a plain value, in an attribute of its name."""
    arguments, unsaved = {}, []
    for name, default in _defaults(type(structure)).items():
        value = getattr(structure, name, _MISSING)
        if _survives_json(value):
            arguments[name] = copy.deepcopy(plain(value))
        elif value is not default:
            unsaved.append(name)
    return {"class": type(structure).__name__, "arguments": arguments, "unsaved": unsaved, "labels": structure.labels}


def restored_structure(given: Any, saved: dict[str, Any]) -> Structure:
    """Return the structure that was `saved`, from the class or the instance that the user has `given`."""
    name, arguments = saved["class"], saved["arguments"]
    if given is None:
        raise InputError(
            f"it needs the class {name} that it was trained with: load it with structure={name}, or in a command name "
            f"it as MODULE.{name}, after --structure or --model.structure"
        )
    kind = given if isinstance(given, type) else type(given)
    if name not in (base.__name__ for base in kind.__mro__):
        raise InputError(f"it was trained with the structure {name}, and this is {kind.__name__}")
    if given is kind and saved["unsaved"]:
        raise InputError(
            f"its structure's argument {saved['unsaved'][0]!r} could not be saved: pass an instance, {name}(...), as "
            "in training"
        )
    own = {} if given is kind else saved_structure(given)["arguments"]
    if given is kind or (not saved["unsaved"] and not arguments.items() <= own.items()):
        # Arguments that are left at their defaults give way to the saved ones.
        check_same({key: value for key, value in own.items() if value != _defaults(kind)[key]}, arguments)
        given = kind(**own | arguments)
    else:
        check_same(own, arguments)
    return with_labels(given, saved["labels"])


def with_labels(structure: Structure, labels: Sequence[str] | None) -> Structure:
    """Return a copy of a structure that has these labels. The user's own object is never changed."""
    if labels is not None:
        if isinstance(labels, str) or not len(labels) or not all(isinstance(label, str) for label in labels):
            raise InputError(f"a structure's labels must be None or a list of one or more strings, got {labels!r:.60}")
        labels = list(map(str, labels))
    structure = copy.copy(structure)
    structure.labels = labels
    return structure
