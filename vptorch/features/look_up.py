"""Finding the rows of a long text's features, where the vocabulary does not grow.

Most templates read one word alone, such as its suffix or the next word's shape. They are looked up once for each
distinct word, and not for each token. The definition is `Vocabulary.look_up` of all that `Keys` yields.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vptorch.features.keys import Keys
from vptorch.features.templates import ColumnRef
from vptorch.features.views import Viewed
from vptorch.features.vocabulary import Vocabulary
from vptorch.jit.internals import spread
from vptorch.jit.threads import at, in_shares, kernel, share_count


@kernel
def _copy_rows(
    of_words: NDArray,
    codes: NDArray,
    offsets: NDArray,
    reads: NDArray,
    ids: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    """Fill some slots of `ids` from `of_words` (words + 1, templates), whose last row is for outside the sentence.

    `reads` (templates, 2) has each template's slot, and the offset of the word that it reads.
    """
    if team:
        return spread(team, shares)
    sentences, outside = len(offsets) - 1, len(of_words) - 1
    for sentence in range(sentences * share // shares, sentences * (share + 1) // shares):
        first, stop = offsets[sentence], offsets[sentence + 1]
        for token in range(first, stop):
            for template in range(len(reads)):
                near = token + reads[template, 1]
                word = codes[at(near)] if first <= near < stop else outside
                ids[at(token), at(reads[template, 0])] = of_words[at(word), template]


class LookUp:
    """Divides the templates of `keys` into those that read one word of a column, and the others."""

    def __init__(self, keys: Keys) -> None:
        reads: dict[ColumnRef, list[tuple[int, int]]] = {}
        others = []
        for slot, template in enumerate(keys.templates):
            words = {(view.ref, offset) for view, offset in template.atoms}
            if len(words) == 1:
                [(ref, offset)] = words
                reads.setdefault(ref, []).append((slot, offset))
            else:
                others.append(slot)

        def of_slots(slots: list[int]) -> Keys:
            return Keys([keys.templates[slot] for slot in slots], keys.own)

        self._by_word = {ref: (of_slots([slot for slot, _ in own]), np.array(own)) for ref, own in reads.items()}
        self._by_token = of_slots(others), np.array(others, np.int64)

    def __call__(
        self, columns: Mapping[ColumnRef, Viewed], offsets: NDArray, vocabulary: Vocabulary, ids: NDArray
    ) -> None:
        """Fill `ids` (tokens, templates)."""
        keys, slots = self._by_token
        for first, chunk in keys(columns, offsets):  # this also checks the offsets
            vocabulary.look_up(chunk, ids[first : first + chunk.shape[1]], slots)
        for ref, (keys, reads) in self._by_word.items():
            views, codes = columns[ref]
            of_words = np.empty((len(views.words) + 1, len(reads)), np.int32)
            vocabulary.look_up(keys.of_words(views), of_words)
            shares = share_count(len(offsets) - 1, len(ids) * len(reads))
            in_shares(_copy_rows, shares, of_words, codes, offsets, reads, ids)
