"""Where torch meets the Numba kernels, which know only arrays."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit import forks

forks.limit_torch()  # a forked process may have loaded torch after the kernels


def array(tensor: Tensor) -> NDArray:
    """The tensor's values as a contiguous array, which shares its memory where it can."""
    return np.ascontiguousarray(tensor.numpy(force=True))
