"""How a model that release 0.1.0 trained on a log with times weighs a history. Its file must still give its lists."""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.sparse import SparseRows
from gcvqae.scoring.sharing import coarsened
from gcvqae.scoring.weights import Weights

_HALF_LIFE = 0.2  # as a share of the log's likes
_OLD_LIKE = 0.1  # what a like still counts for, however old


class FixedRecency:
    def __init__(self, weights: Weights) -> None:
        self.quantiles = weights.on_host("time_quantiles", None, dtype=np.float64)
        self.strength = weights.on_host("recency")
        if not len(self.quantiles) or (np.diff(self.quantiles) < 0).any():
            raise ValueError("its times do not run forwards")

    def likes(self, histories: Histories) -> SparseRows:
        """With weights that average one within each history. A like with no time is taken to be in the middle."""
        likes = histories.liked
        if histories.times is None:
            return likes
        times = histories.times[histories.liked_events]
        share_later = np.interp(times, self.quantiles, np.linspace(1, 0, len(self.quantiles)))
        recency = 0.5 ** (np.nan_to_num(share_later, nan=0.5) / _HALF_LIFE)
        weights = ((recency + _OLD_LIKE) ** float(self.strength)).astype(np.float32)
        rows = likes.rows
        return likes.with_values(weights * likes.lengths[rows].astype(np.float32) / likes.row_sums(weights)[rows])

    def shareable(self) -> Arrays:
        span = self.quantiles[-1] - self.quantiles[0]
        return {"time_quantiles": coarsened(self.quantiles, span), "recency": self.strength}
