"""Tagging a few tokens, where the fixed cost of building a `Text` and a `Batch` would be most of the time."""

from __future__ import annotations

from typing import Any

import numpy as np

from vptorch.data.text import MAX_TOKEN_LENGTH
from vptorch.data.unicode import nfc
from vptorch.ops.chain import fused_numba
from vptorch.tasks.model import Model
from vptorch.tasks.tagging import Tagging

LONGEST = 200  # tokens; beyond this the general path is as quick
REMEMBERED_TOKENS = 50_000


class SentenceTagger:
    """`Model.predict` with the averaged weights, for one sentence of words or tuples."""

    def __init__(self, model: Model, task: Tagging) -> None:
        self.featurizer, self.width = task.inputs.sparse, task.width
        self._normalized = task.inputs.normalized
        self._weights, self._tables = model.averaged.numpy(), task.structure.tables
        self._hashes: dict[Any, bytes] = {}
        self._tagset = task.schema.tagset

    @classmethod
    def of(cls, model: Model) -> SentenceTagger | None:
        """None for a model that reads more than a vocabulary of templates, or that the CPU's kernels do not cover."""
        task = model.task
        if not isinstance(task, Tagging) or task.structure.tables is None or not model.averaged.is_cpu:
            return None
        sparse = task.inputs.sparse
        plain = task.width and sparse.keys.views and not (task.inputs.dense or sparse.buckets or sparse.reads_mentions)
        return cls(model, task) if plain else None

    def __call__(self, sentence: Any) -> list[str] | None:
        """None if the sentence needs the general path, which also reports any fault in it."""
        if type(sentence) is not list or not 0 < len(sentence) <= LONGEST:
            return None
        known = self._hashes if len(self._hashes) < REMEMBERED_TOKENS else {}
        self._hashes = known
        try:
            hashes = b"".join([known.get(token) or known.setdefault(token, self._hashed(token)) for token in sentence])
        except (TypeError, ValueError):
            return None
        offsets = np.array((0, len(sentence)))
        ids = self.featurizer.of_sentence(hashes, offsets)
        states, labels = fused_numba.decode(ids, offsets, self._weights, self._tables), self._tagset.labels
        return [labels[label] for label in self._tagset.decode(states, offsets).tolist()]

    def _hashed(self, token: Any) -> bytes:
        cells = (token,) if type(token) is str else token
        if type(cells) is not tuple or len(cells) != self.width or len("".join(cells)) > MAX_TOKEN_LENGTH:
            raise TypeError
        return self.featurizer.of_token(tuple(map(nfc, cells)) if self._normalized else cells)
