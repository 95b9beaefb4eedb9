import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.data.order import baskets_ago
from gcvqae.kernels.arrays import Array, Arrays, namespace, to_device
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.rules.options import Popular, Recent, Repeat
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights
from gcvqae.support.settings import given


class PopularScorer(Scorer[Popular]):
    is_personal = False

    def score(self, likes: SparseRows) -> Array:
        return namespace(self.item_counts).tile(self.item_counts, (len(likes), 1))

    def shareable(self, sharing: Sharing) -> Arrays:
        return {}


class RecentScorer(Scorer[Recent]):
    is_personal = False

    def __init__(self, options: Recent, weights: Weights) -> None:
        super().__init__(options, weights)
        self.popularity: Array = weights.array("popularity", self.n_items)

    def inputs(self, histories: Histories) -> Histories:
        return histories

    def score(self, histories: Histories) -> Array:
        return namespace(self.popularity).tile(self.popularity, (len(histories), 1))

    def shareable(self, sharing: Sharing) -> Arrays:
        return {"popularity": sharing.rounded(sharing.per_item(self.popularity))}


class RepeatScorer(RecentScorer):
    """A share of sales is at most one, so the user's own items start from there."""

    is_personal = True
    options: Repeat

    def score(self, histories: Histories) -> Array:
        liking = histories.liking()
        weights = self.options.decay ** baskets_ago(liking, given(self.options.order))
        pairs, places = np.unique(liking.pairs, return_inverse=True)
        rows, items = (to_device(part, self.device) for part in np.divmod(pairs, self.n_items))
        scores = super().score(histories)
        scores[rows, items] += to_device(1 + np.bincount(places, weights).astype(np.float32), self.device)
        return scores
