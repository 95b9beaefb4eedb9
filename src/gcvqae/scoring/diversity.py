"""Trading accuracy for less popular items."""

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import Lists, Queries, top_lists

VARIETY_POOL = 200


def varied_lists(scorer: WithFallback, queries: Queries, k: int, variety: float) -> Lists:
    """Reorder the best VARIETY_POOL items by log rank and log popularity. Ranks make it the same for every model."""
    if not variety:
        return top_lists(scorer, queries, k)
    lists, item_counts = top_lists(scorer, queries, max(k, VARIETY_POOL)), scorer.item_counts
    places = np.arange(lists.items.shape[1])
    counts = item_counts[lists.items]
    counts = np.where((places < VARIETY_POOL) & (counts > 0), counts, item_counts.max())
    scores = -np.log1p(places) - variety * np.log(counts)
    scores = np.where(lists.items == NO_ITEM, -np.inf, scores).astype(np.float32)
    order, scores = top_k(scores, k)
    items = np.where(order == NO_ITEM, NO_ITEM, np.take_along_axis(lists.items, order, 1))
    return Lists(items, scores, lists.personal)
