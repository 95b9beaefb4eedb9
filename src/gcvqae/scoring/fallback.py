"""A model's scores over the whole catalogue, and for histories that tell it nothing."""

from dataclasses import replace

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, namespace, row_minima, to_device, to_numpy
from gcvqae.scoring.scorer import Scorer


class WithFallback:
    """Popularity for an empty history, and the last places for items that the model knows nothing of."""

    def __init__(self, model: Scorer, n_items: int, n_users: int) -> None:
        """The catalogue has `n_items`, of which the model has learnt the first."""
        self.model, self.n_items, self.n_users = model, n_items, n_users
        self.item_counts = np.zeros(n_items, np.float32)
        self.item_counts[: model.n_items] = to_numpy(model.item_counts)
        self.is_known = self.item_counts > 0
        if model.is_described is not None:
            self.is_known[: model.n_items] |= model.is_described
        self.all_are_known = bool(self.is_known.all())
        self._unknown = to_device(np.flatnonzero(~self.is_known), model.device)
        popularity = self.item_counts / np.float32(max(n_users, 1))
        if model.popularity is not None:
            popularity[: model.n_items] = to_numpy(model.popularity)
        self._popularity = to_device(popularity, model.device)

    def known_part(self, histories: Histories) -> Histories:
        """What the model reads: an item that nobody liked in training, and nothing describes, tells it nothing."""
        if self.all_are_known:
            return histories
        return replace(histories.select(self.is_known[histories.item_indices]), n_items=self.model.n_items)

    def score(self, known: Histories) -> Array:
        """Rows x the catalogue, from the `known_part` of histories."""
        xp, device = namespace(self._popularity), self.model.device
        is_empty = known.liked.lengths == 0
        if is_empty.all():
            return xp.tile(self._popularity, (len(known), 1))
        scores = self.model.score(self.model.inputs(known))
        if not self.all_are_known:
            below_all = row_minima(scores) - 1
            if self.n_items > self.model.n_items:
                cold_shape = len(known), self.n_items - self.model.n_items
                scores = xp.concat([scores, xp.broadcast_to(below_all, cold_shape)], axis=1)
            scores[:, self._unknown] = below_all
        if is_empty.any():
            scores[to_device(is_empty, device)] = self._popularity
        return scores

    def scores_at(self, known: Histories, items: np.ndarray) -> np.ndarray:
        """The same for each row's own distinct items, which NO_ITEM pads. The model must know them all."""
        is_empty = known.liked.lengths == 0
        of_strangers = to_numpy(self._popularity)[items]
        if is_empty.all():
            return of_strangers
        return np.where(is_empty[:, None], of_strangers, self.model.scores_at(self.model.inputs(known), items))
