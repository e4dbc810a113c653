"""Active learning: the order in which sentences are worth labelling."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.curation.sentences import picked, word_ids
from vptorch.data.packing import boundaries, items_of, owners
from vptorch.data.sentences import Sentences
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.ops.state import isolated
from vptorch.problems.tagging.methods import TaggerMethods

PIECE_TOKENS = 50_000  # whose features are in memory at once
SCALE = 0.15  # of the median margin; a token's doubt falls by a factor of e over it
REPEATED_WORD = 0.5  # what is left of a word's worth after each time that it is labelled
SENTENCE_COST = 2  # in tokens, beside its own
_MIXER = 0x2545F4914F6CDD1D  # an odd multiplier, for hashing


def labelling_order(tagger: TaggerMethods, X: Sentences, *, vectors: Any = None) -> list[int]:
    """Return the indices of all the sentences, first those that promise to teach the tagger most for their length.

    Args:
        tagger: A fitted `Tagger` or `GradientModule`. It needs no calibration.
        X: Unlabelled sentences.
        vectors: Their dense features, if training had such.
    """
    if not isinstance(tagger, TaggerMethods):
        raise InputError(f"labelling_order takes a fitted tagger and then sentences, got {tagger!r:.60}")
    return prioritized(tagger._model, tagger._text(X, vectors))[0].tolist()


@isolated
def prioritized(model: Any, text: Text) -> tuple[NDArray, NDArray]:
    """Return the sentences' indices, best first, and each sentence's score: its tokens' doubt over its cost.

    Doubt alone gives a first order. A token then counts for less for each time that its word came earlier in that
    order, and for nothing if it came between the same neighbours. So copies of a sentence score 0.
    """
    if not text.tokens:
        return np.arange(len(text)), np.zeros(len(text))
    doubt = _doubt(np.concatenate(list(_margins(model, text))))
    sentence, cost = owners(text.offsets), np.diff(text.offsets) + SENTENCE_COST
    first_order = np.argsort(-np.bincount(sentence, doubt, len(text)) / cost, kind="stable")

    tokens = items_of(text.offsets, first_order)[0]
    words = word_ids(text, lambda word: re.sub(r"\d", "0", word.lower()))
    is_new = _times_before(_trigram_ids(words, text.offsets)[tokens]) == 0
    worth = np.where(is_new, doubt[tokens] * REPEATED_WORD ** _times_before(words[tokens]), 0)
    scores = np.bincount(sentence[tokens], worth, len(text)) / cost
    return first_order[np.argsort(-scores[first_order], kind="stable")], scores


def _margins(model: Any, text: Text) -> Iterator[NDArray]:
    """Yield the tokens' margins, piece by piece."""
    model.problem.schema.checked(text)  # whole, so that an error names the right sentence
    tagged, sentences = model.problem.tagger(model, "averaged"), np.flatnonzero(np.diff(text.offsets))
    cuts = np.flatnonzero(np.diff(text.offsets[sentences] // PIECE_TOKENS)) + 1
    for piece in np.split(sentences, cuts):
        for batch in model.batches(picked(text, piece)):
            yield np.concatenate(tagged(batch).margins())


def _doubt(margins: NDArray) -> NDArray:
    """Return 1 for a tie, falling to 0 with the margin. Scaling all the margins changes nothing."""
    usual = margins[np.isfinite(margins) & (margins > 0)]
    scale = SCALE * np.median(usual) if len(usual) else 1
    return np.exp(-margins / scale)


def _trigram_ids(words: NDArray, offsets: NDArray) -> NDArray:
    """Return a hash (tokens,) of each word with its two neighbours in the sentence."""
    edges = boundaries(offsets, len(words))
    before, after = np.where(edges[:-1], -1, np.roll(words, 1)), np.where(edges[1:], -1, np.roll(words, -1))
    return (before * _MIXER + words) * _MIXER + after


def _times_before(ids: NDArray) -> NDArray:
    """Return how often each id came earlier in the array."""
    order, times = ids.argsort(kind="stable"), np.empty_like(ids)
    times[order] = np.arange(len(ids)) - ids[order].searchsorted(ids[order])
    return times
