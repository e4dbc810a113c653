"""From text to feature ids, with no string per token.

Each distinct word is transformed and hashed once. A feature's 64-bit key is its template's seed plus a multiple of each
atom's hash, the same in every process. Two of a million features collide with a chance of about 3 in 100 million.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from xxhash import xxh3_64_intdigest

from vptorch.data.text import Text
from vptorch.features.templates import Template, View
from vptorch.features.transforms import transform_named
from vptorch.features.vocabulary import Vocabulary
from vptorch.ops.matrices import Bags
from vptorch.ops.memory import zeros
from vptorch.ops.packing import owners

CHUNK_ATOMS = 1 << 17  # keys are made in pieces that stay in cache


def hashes(strings: Iterable[str]) -> Tensor:
    digests = map(xxh3_64_intdigest, map(str.encode, strings))
    return torch.from_numpy(np.fromiter(digests, np.uint64).view(np.int64))


class Featurizer:
    def __init__(self, templates: Sequence[Template], vocabulary: Vocabulary | None = None) -> None:
        self.templates = list(templates)
        self.vocabulary = Vocabulary() if vocabulary is None else vocabulary
        atoms = [(slot, *atom) for slot, template in enumerate(templates) for atom in template.atoms]
        self.views = list(dict.fromkeys(view for _, view, _ in atoms))
        self.reach = max((abs(offset) for _, _, offset in atoms), default=0)
        places = [(slot, self.views.index(view), offset + self.reach) for slot, view, offset in atoms]
        self._slots, self._views, self._shifts = torch.tensor(places, dtype=torch.int64).view(-1, 3).T.contiguous()
        self._seeds = hashes(map(str, templates))[:, None]
        self._factors = hashes(f"{view}[{offset}]" for _, view, offset in atoms)[:, None] | 1

    def __call__(self, text: Text, grow: bool = False) -> Bags:
        """Ids (tokens, templates). With `grow`, unseen features join the vocabulary."""
        # The tokens lie in a stream with `reach` blanks around each sentence, so that an offset is a plain shift.
        places = torch.arange(text.tokens) + owners(text.offsets) * self.reach
        table, starts = self._hash_views(text)
        columns = [view.column for view in self.views]
        stream = zeros(len(text.columns), text.tokens + (len(text) + 1) * self.reach, dtype=torch.int64)
        for row, column in zip(stream, text.columns, strict=True):
            row[self.reach :].index_copy_(0, places, column.codes + 1)

        ids = zeros(text.tokens, len(self.templates), dtype=torch.int32)
        size = max(64, CHUNK_ATOMS // max(1, len(self._slots)))
        for first in range(0, text.tokens, size):
            chunk = places[first : first + size]
            begin, length = int(chunk[0]), int(chunk[-1] - chunk[0]) + 1
            values = table.take(stream[columns, begin : begin + length + 2 * self.reach] + starts)
            atoms = values.unfold(1, length, 1)[self._views, self._shifts].mul_(self._factors)
            keys = self._seeds.repeat(1, length).index_add_(0, self._slots, atoms)
            self.vocabulary.look_up(keys.index_select(1, chunk - begin), ids[first : first + size], grow)
        return Bags(ids)

    def _hash_views(self, text: Text) -> tuple[Tensor, Tensor]:
        """The hashes of every view's blank and values, end to end, and where each view starts: (views, 1)."""
        known = {View(number): column.values for number, column in enumerate(text.columns)}

        def values(view: View) -> list[str]:
            if view not in known:
                transform = transform_named(view.transforms[-1])
                assert transform is not None
                known[view] = list(map(transform, values(View(view.column, view.transforms[:-1]))))
            return known[view]

        strings: list[str] = []
        starts = []
        for view in self.views:
            starts.append(len(strings))
            strings.append("\0blank")
            strings += values(view)
        return hashes(strings), torch.tensor(starts, dtype=torch.int64)[:, None]

    def keeping(self, rows: Tensor) -> "Featurizer":
        """A featurizer that knows only `rows`, which are sorted and start with 0, and numbers them anew."""
        return Featurizer(self.templates, Vocabulary(self.vocabulary.keys[rows[1:] - 1]))
