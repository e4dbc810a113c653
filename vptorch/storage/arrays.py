"""Numbers, text and JSON values as the tensors that a saved model holds."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor


def narrowed(numbers: Tensor) -> Tensor:
    """Whole numbers in the smallest type that holds them."""
    low, high = map(int, numbers.aminmax()) if numbers.numel() else (0, 0)
    kinds = (torch.uint8, torch.int16, torch.uint16, torch.int32, torch.int64)
    return numbers.to(next(kind for kind in kinds if torch.iinfo(kind).min <= low and high <= torch.iinfo(kind).max))


def tensor_of_text(text: str) -> Tensor:
    return torch.from_numpy(np.frombuffer(text.encode(), np.uint8).copy())


def text_of_tensor(tensor: Tensor) -> str:
    return tensor.cpu().numpy().tobytes().decode()


def tensor_of_json(value: Any, compact: bool = False) -> Tensor:
    return tensor_of_text(json.dumps(value, ensure_ascii=not compact, separators=(",", ":") if compact else None))


def json_of_tensor(tensor: Tensor) -> Any:
    return json.loads(text_of_tensor(tensor))
