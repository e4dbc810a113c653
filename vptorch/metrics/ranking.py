"""MAP, MRR and NDCG.

Only the order of scores matters, so negative ones are like any others. Tied candidates get the metric's mean over all
their orders, so neither row order nor luck moves it. A query with nothing relevant counts as 0, as in LETOR.
"""

import torch
from torch import Tensor

from vptorch.ops.packing import boundaries, owners, rank_within


def ranking_figures(scores: Tensor, relevance: Tensor, offsets: Tensor, top_k: int | None = None) -> dict[str, Tensor]:
    """Each figure per query. Grades above 0 are relevant; NDCG's gain is 2^grade − 1, over the first `top_k` places."""
    query = owners(offsets)
    start = offsets[query]
    index = torch.arange(len(scores), device=scores.device)
    place = (index - start).double()

    def ranked(values: Tensor, by: Tensor) -> Tensor:
        return torch.empty_like(values).index_copy_(0, start + rank_within(offsets, by), values)

    def per_query(values: Tensor) -> Tensor:
        return place.new_zeros(len(offsets) - 1).index_add_(0, query, values)

    def earlier(values: Tensor, since: Tensor) -> Tensor:
        """The sum of `values` from index `since` up to, but not including, each one."""
        totals = values.cumsum(0) - values
        return totals - totals[since]

    grades, scores = ranked(relevance.double().clamp(min=0), scores), ranked(scores, scores)
    hits = (grades > 0).double()
    opens_tie = boundaries(offsets, len(scores))[:-1] | (scores != scores.roll(1))
    tie, tie_start = opens_tie.cumsum(0) - 1, (index * opens_tie).cummax(0).values

    def per_tie(values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add_(0, tie, values)[tie]

    size, tied_hits, ahead = per_tie(torch.ones_like(hits)), per_tie(hits), (index - tie_start).double()
    hits_above = earlier(hits, start)[tie_start]
    hits_so_far = hits_above + 1 + ahead * (tied_hits - 1) / (size - 1).clamp(min=1)  # expected, given a hit here
    precision = tied_hits / size * hits_so_far / (place + 1)

    hit_next = tied_hits / (size - ahead)  # the chance of a hit here, given none earlier in the tie
    misses = earlier(torch.where(hit_next < 1, torch.log1p(-hit_next), 0), tie_start).exp()
    first_hit = torch.where((hits_above == 0) & (hit_next <= 1), misses * hit_next, 0)

    top = torch.zeros_like(per_query(hits)).scatter_reduce_(0, query, grades, "amax")[query]
    gains = (grades - top).exp2() - (-top).exp2()  # divided by 2^top, so that no grade overflows
    discounts = (place < (top_k or torch.inf)) / (place + 2).log2()
    ideal = per_query(ranked(gains, gains) * discounts)
    return {
        "map": per_query(precision) / per_query(hits).clamp(min=1),
        "mrr": per_query(first_hit / (place + 1)),
        "ndcg": per_query(per_tie(gains) / size * discounts) / ideal.where(ideal > 0, 1),
    }
