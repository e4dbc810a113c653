"""Arrays, text and JSON values as the tensors that folders and checkpoints hold."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.storage.arrays import array_of_json, json_of_array

Tensors = dict[str, dict[str, Tensor]]  # by group and name


def tensors_of(arrays: Mapping[str, NDArray]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def arrays_of(tensors: Mapping[str, Tensor]) -> dict[str, NDArray]:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def tensor_of_json(value: Any) -> Tensor:
    return torch.from_numpy(array_of_json(value))


def json_of_tensor(tensor: Tensor) -> Any:
    return json_of_array(tensor.numpy(force=True))


def flattened(groups: Tensors) -> dict[str, Tensor]:
    """Return the tensors of all groups, each under its group's name, a dot and its own name."""
    return {f"{group}.{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}


def grouped(tensors: Mapping[str, Tensor]) -> Tensors:
    """Return the groups that `flattened` joined."""
    groups: Tensors = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = tensor
    return groups
