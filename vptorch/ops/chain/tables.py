"""What the fused kernels need to know of a chain."""

from typing import Any, NamedTuple


class Tables(NamedTuple):
    """Tensors for `fused_triton`, or arrays for `fused_numba`.

    `contexts` and `forbidden` have a row for each state, then one for the start and one for the end.
    """

    parts: Any  # (columns, tags) float32: 1 where a tag has the part. It has no rows if each tag is its own column.
    parts_of: Any  # (tags, most parts) int64: each tag's columns, padded with −1
    contexts: Any  # (states + 2, slots) int64: the shared rows that score the next tag, padded with 0
    forbidden: Any  # (states + 2, tags) float32: −inf for a tag that may not come next, and else 0

    def numpy(self) -> "Tables":
        """Tables of CPU tensors as contiguous arrays. `contexts` becomes int32, as feature ids are."""
        tensors = self._replace(contexts=self.contexts.int())
        return Tables(*(tensor.contiguous().numpy() for tensor in tensors))
