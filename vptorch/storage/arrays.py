"""Numbers, text and JSON values as the arrays that a saved model holds."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray


def narrowed(numbers: NDArray) -> NDArray:
    """Return whole numbers in the smallest type that holds them."""
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    for dtype in (np.uint8, np.int16, np.uint16, np.int32):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return numbers.astype(dtype)
    return numbers.astype(np.int64)


def array_of_text(text: str) -> NDArray:
    return np.frombuffer(text.encode(), np.uint8).copy()


def text_of_array(array: NDArray) -> str:
    return array.tobytes().decode()


def array_of_json(value: Any, compact: bool = False) -> NDArray:
    return array_of_text(json.dumps(value, ensure_ascii=not compact, separators=(",", ":") if compact else None))


def json_of_array(array: NDArray) -> Any:
    return json.loads(text_of_array(array))
