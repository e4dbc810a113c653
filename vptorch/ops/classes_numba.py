"""A classifier's fused update on the CPU, for sparse features. Its structure defines it in plain torch."""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, kernel


@kernel
def sparse_class_update(
    ids: NDArray, values: NDArray, offsets: NDArray, gold: NDArray, weights: NDArray, margin: float, examples: NDArray
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong examples, and the cells and values of their direction."""
    classes, zero, room, wrong = weights.shape[1], np.float32(0), 0, 0
    scores, guesses = np.empty(classes + LANES, np.float32), np.empty(len(examples), np.int64)
    for place, example in enumerate(examples):
        for lane in range(0, classes, LANES):
            total = v.repeat(zero)
            for entry in range(offsets[example], offsets[example + 1]):
                row = v.load_first(weights, ids[at(entry)] * classes + lane, classes - lane, zero)
                total = v.multiply_add(v.repeat(values[at(entry)]), row, total)
            v.store(scores, lane, total)
        scores[gold[example]] -= np.float32(margin)
        guesses[place] = scores[:classes].argmax()
        if guesses[place] != gold[example]:
            wrong += 1
            room += 2 * (offsets[example + 1] - offsets[example])
    cells, amounts, count = np.empty(room, np.int64), np.empty(room, np.float32), 0
    for place, example in enumerate(examples):
        if guesses[place] != gold[example]:
            for entry in range(offsets[example], offsets[example + 1]):
                cells[count], amounts[count] = ids[entry] * classes + gold[example], values[entry]
                cells[count + 1], amounts[count + 1] = ids[entry] * classes + guesses[place], -values[entry]
                count += 2
    return wrong, cells, amounts
