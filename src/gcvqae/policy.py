"""What every model's lists get on top of its own scores."""

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.shortlist import Shortlist
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import NO_ITEM, top_k
from gcvqae.models.base import Model
from gcvqae.ranking import Lists

VARIETY_POOL = 200


class WithFallback:
    """Popularity for an empty history, and the last places for items that nobody has liked."""

    def __init__(self, model: Model) -> None:
        self.model, self.device = model, model.device
        self.reads_recency, self.fits_to_score = model.reads_recency, model.fits_to_score
        self.unliked = (model.item_counts == 0).nonzero().squeeze(1)
        self.popularity = model.item_counts / max(model.n_users, 1)

    @property
    def has_shortlists(self) -> bool:
        return self.model.has_shortlists

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        return self.without_unliked(self.model.shortlist(histories, size))

    def without_unliked(self, found: Shortlist) -> Shortlist:
        if len(self.unliked):
            found.scores.masked_fill_(self.popularity.take(found.items) == 0, -torch.inf)
        return found

    def score(self, histories: SparseRows) -> Tensor:
        if not len(histories.columns):
            return self.popularity.repeat(len(histories), 1)
        return self._completed(self.model.score(histories), histories)

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        if not len(histories.columns):
            return self.score(histories)
        return self._completed(self.model.score_known(histories, users.clamp(min=0)), histories)

    def _completed(self, scores: Tensor, histories: SparseRows) -> Tensor:
        if len(self.unliked):
            scores[:, self.unliked] = scores.amin(1, keepdim=True) - 1
        if not histories.lengths.all():
            scores[histories.lengths == 0] = self.popularity
        return scores


def varied(lists: Lists, item_counts: np.ndarray, variety: float, k: int) -> Lists:
    """Reorder the best VARIETY_POOL items by log rank and log popularity. Ranks make it the same for every model."""
    places = np.arange(lists.items.shape[1])
    counts = item_counts[lists.items]
    counts = np.where((places < VARIETY_POOL) & (counts > 0), counts, item_counts.max())
    scores = -np.log1p(places) - variety * np.log(counts)
    scores = np.where(lists.items == NO_ITEM, -np.inf, scores).astype(np.float32)
    order = top_k(torch.from_numpy(scores), k).numpy()
    items = np.where(order == NO_ITEM, NO_ITEM, np.take_along_axis(lists.items, order, 1))
    return Lists(items, np.take_along_axis(scores, order, 1))
