"""What the times of a log add to parts that are blind to them.

Time is counted in events, not days, so that a quiet year and a busy week need no different settings.
"""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.sparse import SparseRows

_N_QUANTILES = 101
_RECENCY_HALF_LIFE = 0.2  # as a share of the log's likes
_TREND_HALF_LIFE = 0.06
_OLD_LIKE = 0.1  # what a like still counts for, however old
_LEAST_PRIOR = 1.0
_SHARED_STEPS = 1024


def timing_arrays(histories: Histories, trend_weight: float) -> Arrays:
    """For the histories of a whole log. Empty if it has no times."""
    if histories.times is None or np.isnan(histories.times[histories.liked_events]).all():
        return {}
    quantiles = np.nanquantile(histories.times[histories.liked_events], np.linspace(0, 1, _N_QUANTILES))
    trends = _item_trends(histories.liked, _share_of_later_likes(histories, quantiles))
    return {"time_quantiles": quantiles, "trends": (trend_weight * trends).astype(np.float32)}


def favouring_recent(histories: Histories, quantiles: np.ndarray, strength: float) -> SparseRows:
    """The likes, with weights by recency that average one within each history."""
    likes = histories.liked
    recency = 0.5 ** (_share_of_later_likes(histories, quantiles) / _RECENCY_HALF_LIFE)
    weights = ((recency + _OLD_LIKE) ** strength).astype(np.float32)
    rows = likes.rows
    return likes.with_values(weights * likes.lengths[rows].astype(np.float32) / likes.row_sums(weights)[rows])


def coarsened(quantiles: np.ndarray) -> np.ndarray:
    """For sharing: each quantile is the time of some one event, and a thousandth of the span is exact enough."""
    step = 2 ** np.ceil(np.log2(max(quantiles[-1] - quantiles[0], 1) / _SHARED_STEPS))
    return np.round(quantiles / step) * step


def _share_of_later_likes(histories: Histories, quantiles: np.ndarray) -> np.ndarray:
    """For each like, how much of the training log came after it. One with no time is taken to be in the middle."""
    assert histories.times is not None
    times = histories.times[histories.liked_events]
    return np.where(np.isnan(times), 0.5, np.interp(times, quantiles, np.linspace(1, 0, len(quantiles))))


def _item_trends(likes: SparseRows, share_later: np.ndarray) -> np.ndarray:
    """The log of each item's recent likes over what its lifetime share predicts.

    The ratio is shrunk by a gamma prior fitted to the log, so where the differences are only noise it is zero.
    """
    weights = 0.5 ** (share_later / _TREND_HALF_LIFE)
    weights *= weights.sum() / (weights @ weights)  # now their sums vary as Poisson counts do
    recent = np.bincount(likes.columns, weights, likes.width)
    expected = np.bincount(likes.columns, minlength=likes.width) * weights.mean()
    is_liked = expected > 0
    chance = 1 - weights.mean()  # each item's total is fixed, which takes this much off the Poisson variance
    excess = ((recent - expected)[is_liked] ** 2 / expected[is_liked] - chance).sum() / expected.sum()
    if excess < 1e-6:
        return np.zeros_like(recent)
    prior = max(1 / excess, _LEAST_PRIOR)
    return np.log((recent + prior) / (expected + prior))
