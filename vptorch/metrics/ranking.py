"""MAP, MRR and NDCG.

Only the order of scores matters, so negative ones are like any others. Tied candidates get the metric's mean over all
their orders, so neither row order nor luck moves it. A query with nothing relevant counts as 0, as in LETOR.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import boundaries, offsets_of, owners
from vptorch.errors import InputError


def by_query(scores: NDArray, relevance: NDArray, queries: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return the scores and the grades with each query's rows together, and the offsets that then divide them."""
    if scores.ndim != 1 or not scores.shape == relevance.shape == queries.shape:
        shapes = [part.shape for part in (scores, relevance, queries)]
        raise InputError(f"preds, target and qid must each have one value per row, got shapes {shapes}")
    if np.isnan(scores).any():
        raise InputError(f"preds[{np.isnan(scores).argmax()}] is NaN")
    if not np.isfinite(relevance).all():
        raise InputError(f"target[{np.isfinite(relevance).argmin()}] is no finite grade")
    _, query, sizes = np.unique(queries, return_inverse=True, return_counts=True)
    order = query.argsort(kind="stable")
    return scores[order], relevance[order], offsets_of(sizes)


def ranking_figures(
    scores: NDArray, relevance: NDArray, offsets: NDArray, top_k: int | None = 10
) -> dict[str, NDArray]:
    """Return "map", "mrr" and "ndcg", each (queries,), for the rows that `offsets` divide into queries.

    Grades above 0 are relevant. NDCG's gain is 2^grade − 1, over the first `top_k` places, or all if that is None.
    """
    query, index = owners(offsets), np.arange(len(scores))
    start = offsets[query]
    place = index - start

    def ranking(values: NDArray) -> NDArray:
        """Return the order that puts each query's largest values first."""
        descending = values.argsort()[::-1]
        return descending[query[descending].argsort(kind="stable")]

    def per_query(values: NDArray) -> NDArray:
        return np.bincount(query, values, len(offsets) - 1)

    def sum_since(first: NDArray, values: NDArray) -> NDArray:
        """Return, for each row, the sum of `values` from its row in `first` up to, but not including, itself."""
        totals = values.cumsum() - values
        return totals - totals[first]

    order = ranking(scores)
    scores, grades = scores[order], relevance[order].astype(np.float64).clip(min=0)
    hits = (grades > 0).astype(np.float64)

    # A tie is a run of equal scores in one query, and may have one row.
    opens_tie = boundaries(offsets, len(scores))[:-1] | (scores != np.roll(scores, 1))
    tie = opens_tie.cumsum() - 1
    tie_start, tie_size, tied_hits = index[opens_tie][tie], np.bincount(tie)[tie], np.bincount(tie, hits)[tie]
    ahead, hits_above = index - tie_start, sum_since(start, hits)[tie_start]

    hits_so_far = hits_above + 1 + ahead * (tied_hits - 1) / (tie_size - 1).clip(min=1)  # expected, given a hit here
    precision = tied_hits / tie_size * hits_so_far / (place + 1)

    hit_next = tied_hits / (tie_size - ahead)  # the chance of a hit here, given none earlier in the tie
    none_earlier = np.exp(sum_since(tie_start, np.log1p(-np.where(hit_next < 1, hit_next, 0))))
    first_hit = np.where((hits_above == 0) & (hit_next <= 1), none_earlier * hit_next, 0)

    ideal_order = ranking(grades)
    top = grades[ideal_order][start]
    gains = np.exp2(grades - top) - np.exp2(-top)  # divided by 2^top, so that no grade overflows
    discounts = 1 / np.log2(place + 2)
    if top_k is not None:
        discounts[place >= top_k] = 0
    ideal = per_query(gains[ideal_order] * discounts)
    return {
        "map": per_query(precision) / per_query(hits).clip(min=1),
        "mrr": per_query(first_hit / (place + 1)),
        "ndcg": per_query(np.bincount(tie, gains)[tie] / tie_size * discounts) / np.where(ideal > 0, ideal, 1),
    }
