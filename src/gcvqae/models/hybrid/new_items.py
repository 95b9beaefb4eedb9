"""Scoring the items that have attributes and no events."""

import math

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, beside, pick_in_rows, row_maxima, to_device
from gcvqae.kernels.products import largest_cells
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.content.scorer import profile_scores
from gcvqae.models.hybrid.past import MIXED
from gcvqae.models.hybrid.sources import Evidence, SparseSource, squash
from gcvqae.scoring.weights import Weights, rows_on

_BORROWED_WEIGHT, _PROFILE_WEIGHT = 1.0, 2.0  # beside the blend
_LEADING = 20


class NewItems:
    def __init__(self, weights: Weights, n_items: int) -> None:
        on_cpu = Weights(weights.arrays)
        self.attributes = on_cpu.sparse("attributes", n_items, on_cpu.count("attributes.width"))
        self.is_new = (on_cpu.on_host("facts.new", n_items) > 0) & (self.attributes.lengths > 0)
        items = self.on_host = np.flatnonzero(self.is_new)
        self.items = to_device(items, weights.device)
        self.features = rows_on(weights.device, self.attributes.take(items))
        self.profiles = weights.sparse("profiles", n_items, self.attributes.width)
        self.borrowed = on_cpu.sparse("borrowed", n_items, n_items)
        if not self.is_new[self.borrowed.columns].all():
            raise ValueError("an item that is not new borrows from others")
        self.source = SparseSource("borrowed", rows_on(weights.device, self.borrowed))
        # They are candidates only if validation has taught the ranker about such.
        self.n_places = weights.count("places.new", most=5000) if "places.new" in weights and len(items) else 0
        # Where more items are new than were in validation, they share the chance that those earned.
        n_in_validation = weights.count("new_in_validation") if self.n_places else 0
        self.offset = -math.log(max(len(items) / max(n_in_validation, 1), 1))

    def candidates(self, likes: SparseRows) -> np.ndarray:
        """Those that borrow most from each history. NumPy only."""
        return self._borrowing_most(likes, self.n_places)

    def likeness(self, evidence: Evidence, wanted: np.ndarray | None = None) -> Array:
        """What new items add to the blend, for all of them or those wanted: what they borrow, and the profile's score.

        It is measured from the best of those that borrow most, so it lifts hardly any item above its blend.
        """
        assert evidence.past is not None
        leading = self._borrowing_most(evidence.past.weighted(MIXED), _LEADING)
        if wanted is None:
            items, features = self.on_host, self.features
            borrowed = self.source.scores(evidence)[:, self.items]
        else:
            items = np.union1d(wanted, leading[leading != NO_ITEM])
            features = self.attributes.take(items)
            borrowed = self.source.signals(evidence, items[None].repeat(len(leading), 0))["borrowed"]
        likeness = _BORROWED_WEIGHT * borrowed
        likeness += _PROFILE_WEIGHT * squash(profile_scores(evidence.likes, self.profiles, features))
        of_leading = pick_in_rows(likeness, beside(likeness, items.searchsorted(leading)))
        likeness -= row_maxima(of_leading * beside(likeness, leading != NO_ITEM))
        return likeness if wanted is None else likeness[:, items.searchsorted(wanted)]

    def _borrowing_most(self, likes: SparseRows, count: int) -> np.ndarray:
        none = np.empty((len(likes), 0), np.int64)
        return largest_cells(likes, self.borrowed, none, count)[0] if count else none
