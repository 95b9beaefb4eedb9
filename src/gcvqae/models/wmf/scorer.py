"""A user's vector is one ridge solve against the items' vectors."""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, Arrays, beside, namespace, to_numpy
from gcvqae.kernels.dense import all_dots, dots_at
from gcvqae.kernels.ridge import improve_rows
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.wmf.options import WMF
from gcvqae.scoring.index import DotIndex, uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights
from gcvqae.support.settings import given

_SCORING_STEPS = 12  # of conjugate gradients, from zero


def improve(
    options: WMF, rows: Array, likes: SparseRows, others: Array, spread: Array, n_others: int, steps: int
) -> None:
    """Move each row towards its ridge solution. `spread` is the Gram matrix of `others`, which is diagonal.

    The loss is the sum over likes of (s - 1)^2, plus a0 times the sum of all s^2, plus l2 (d + a0 n) |row|^2 a row.
    """
    xp, a0 = namespace(rows), given(options.unobserved_weight)
    ridges = given(options.l2) * (xp.astype(likes.lengths, rows.dtype) + a0 * n_others)
    improve_rows(rows, likes, others, a0 * spread, ridges, steps)


class WMFScorer(Scorer[WMF]):
    def __init__(self, options: WMF, weights: Weights) -> None:
        super().__init__(options, weights)
        self.table = weights.array("items.weight", self.n_items, given(options.factors))
        self.spread = namespace(self.table).einsum("ij,ij->j", self.table, self.table)
        self.has_shortlists = uses_shortlists(self)
        self.index = DotIndex(self, "index", self.table) if self.has_shortlists else None

    def query(self, likes: SparseRows) -> Array:
        table = self.table
        users = namespace(table).zeros((len(likes), table.shape[1]), dtype=table.dtype, device=table.device)
        improve(self.options, users, likes, table, self.spread, self.n_items, _SCORING_STEPS)
        return users

    def score(self, likes: SparseRows) -> Array:
        return all_dots(self.query(likes), self.table)

    def scores_at(self, likes: SparseRows, items: np.ndarray) -> np.ndarray:
        return to_numpy(dots_at(self.query(likes), self.table, beside(self.table, items)))

    def shortlist(self, likes: SparseRows, size: int) -> Shortlist:
        assert self.index
        query = self.query(likes)
        return self.index.shortlist(query, likes, size, lambda items: dots_at(query, self.table, items))

    def user_vectors(self, histories: Histories) -> Array:
        return self.query(self.inputs(histories))

    def item_vectors(self) -> Array:
        return self.table

    def shareable(self, sharing: Sharing) -> Arrays:
        return {"items.weight": sharing.item_vectors(self.table)}
