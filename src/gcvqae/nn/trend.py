"""What the times of a log add to a model that is blind to them."""

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.matrix import column_lengths
from gcvqae.data.recency import HALF_LIFE
from gcvqae.kernels.sparse import SparseRows

_TREND_HALF_LIFE = 0.06
_OLD_LIKE = 0.1  # what a like still counts for, however old
_LEAST_PRIOR = 1.0


def item_trends(recency: csr_array) -> np.ndarray:
    """The log of each item's recent likes over what its lifetime share predicts.

    The ratio is shrunk by a gamma prior fitted to the log, so where the differences are only noise it is zero.
    """
    weights = recency.data.astype(float) ** (HALF_LIFE / _TREND_HALF_LIFE)
    weights *= weights.sum() / (weights @ weights)  # now their sums vary as Poisson counts do
    recent = np.bincount(recency.indices, weights, recency.shape[1])
    expected = column_lengths(recency) * weights.mean()
    liked = expected > 0
    chance = 1 - weights.mean()  # each item's total is fixed, which takes this much off the Poisson variance
    excess = ((recent - expected)[liked] ** 2 / expected[liked] - chance).sum() / expected.sum()
    if excess < 1e-6:
        return np.zeros_like(recent)
    prior = max(1 / excess, _LEAST_PRIOR)
    return np.log((recent + prior) / (expected + prior))


def favouring_recent(histories: SparseRows, strength: float) -> SparseRows:
    """Weights by recency that average one within each history."""
    weights = (histories.values + _OLD_LIKE) ** strength
    return histories.with_values(weights * (histories.lengths / histories.row_sums(weights))[histories.rows])
