"""Scores are x B, for a history x and items x items weights B."""

import numpy as np

from gcvqae.kernels.arrays import Array, Arrays, at_least, beside, namespace, to_numpy
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.products import dense_product, largest_cells, term_moments
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.linear.options import EASE, SLIM, SparseEASE
from gcvqae.scoring.index import uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights, sparse_arrays

_TIE_BREAK = 1e-7


def tie_breaks(item_counts: Array) -> Array:
    """Too small to change any order but that of equal scores, which they leave to popularity."""
    return item_counts * (_TIE_BREAK / at_least(item_counts.max()[None], 1))


class SparseScorer(Scorer[SparseEASE | SLIM]):
    """B is sparse. Popularity orders the items that a history has no weight for."""

    def __init__(self, options: SparseEASE | SLIM, weights: Weights) -> None:
        super().__init__(options, weights)
        self.matrix = weights.sparse("weights", self.n_items, self.n_items)
        self.tie_break = tie_breaks(self.item_counts)
        self.has_shortlists = uses_shortlists(self)

    def score(self, likes: SparseRows) -> Array:
        scores = scratch((len(likes), self.n_items), self.device)
        scores[:] = self.tie_break
        return likes.add_product(self.matrix, scores)

    def shortlist(self, likes: SparseRows, size: int) -> Shortlist:
        items, bounds = largest_cells(likes, self.matrix, np.empty((len(likes), 0), np.int64), size)
        _, products, _ = term_moments(likes, self.matrix, items)
        return Shortlist(items, products + self.tie_break[items], floor=bounds + 2 * _TIE_BREAK)

    def shareable(self, sharing: Sharing) -> Arrays:
        return sparse_arrays("weights", sharing.item_pairs(self.matrix))


class DenseScorer(Scorer[EASE]):
    """B is stored whole."""

    def __init__(self, options: EASE, weights: Weights) -> None:
        super().__init__(options, weights)
        self.matrix = weights.array("matrix", self.n_items, self.n_items)

    def score(self, likes: SparseRows) -> Array:
        return likes.times(self.matrix)


class FactoredScorer(Scorer[EASE]):
    """B by Woodbury's identity, from a sparse items x users `factor` and a users x users `matrix`."""

    def __init__(self, options: EASE, weights: Weights) -> None:
        super().__init__(options, weights)
        n_users = len(weights.on_host("matrix", None, None))
        self.matrix = weights.array("matrix", n_users, n_users)
        self.factor = weights.sparse("factor", self.n_items, n_users)
        self.outgoing = weights.array("outgoing", self.n_items)
        self.own_share = weights.array("own_share", self.n_items)
        self.scales = beside(self.item_counts, options.item_scales(to_numpy(self.item_counts)))

    def score(self, likes: SparseRows) -> Array:
        overlaps = dense_product(likes.scaled(self.scales), self.factor)
        scores = namespace(overlaps).empty((len(likes), self.n_items), dtype=overlaps.dtype, device=overlaps.device)
        scores[:] = self.factor.times(self.matrix @ overlaps.T).T
        scores *= self.outgoing
        scores[likes.rows, likes.columns] -= likes.scaled(self.own_share).values  # B has a zero diagonal
        return scores


def ease_scorer(options: EASE, weights: Weights) -> Scorer[EASE]:
    return FactoredScorer(options, weights) if "factor.values" in weights else DenseScorer(options, weights)
