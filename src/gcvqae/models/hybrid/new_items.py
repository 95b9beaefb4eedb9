"""Scoring the items that have attributes and no events."""

import math

import numpy as np

from gcvqae.kernels.arrays import Array, row_maxima, to_device
from gcvqae.kernels.products import largest_cells
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.content.scorer import profile_scores
from gcvqae.models.hybrid.sources import Evidence, SparseSource, squash
from gcvqae.scoring.weights import Weights, rows_on

_BORROWED_WEIGHT, _PROFILE_WEIGHT = 1.0, 2.0  # beside the blend


class NewItems:
    def __init__(self, weights: Weights, n_items: int) -> None:
        on_cpu = Weights(weights.arrays)
        self.attributes = on_cpu.sparse("attributes", n_items, on_cpu.count("attributes.width"))
        self.is_new = (on_cpu.on_host("facts.new", n_items) > 0) & (self.attributes.lengths > 0)
        items = np.flatnonzero(self.is_new)
        self.items, self.features = (
            to_device(items, weights.device),
            rows_on(weights.device, self.attributes.take(items)),
        )
        self.profiles = weights.sparse("profiles", n_items, self.attributes.width)
        self.borrowed = on_cpu.sparse("borrowed", n_items, n_items)
        self.source = SparseSource("borrowed", rows_on(weights.device, self.borrowed))
        # They are candidates only if validation has taught the ranker about such.
        self.n_places = weights.count("places.new", most=5000) if "places.new" in weights and len(items) else 0
        # Where more items are new than were in validation, they share the chance that those earned.
        n_in_validation = weights.count("new_in_validation") if self.n_places else 0
        self.offset = -math.log(max(len(items) / max(n_in_validation, 1), 1))

    def candidates(self, likes: SparseRows) -> np.ndarray:
        """Those that borrow most from each history. NumPy only."""
        none = np.empty((len(likes), 0), np.int64)
        return largest_cells(likes, self.borrowed, none, self.n_places)[0] if self.n_places else none

    def add_likeness(self, merits: Array, evidence: Evidence) -> None:
        """Order them by what they borrow and by the history's profile too. None rises above the best by the blend."""
        if len(self.items):
            blended = merits[:, self.items]
            summed = blended + _BORROWED_WEIGHT * self.source.scores(evidence)[:, self.items]
            summed += _PROFILE_WEIGHT * squash(profile_scores(evidence.likes, self.profiles, self.features))
            merits[:, self.items] = summed + (row_maxima(blended) - row_maxima(summed))
