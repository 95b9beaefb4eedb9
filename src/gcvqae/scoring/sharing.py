"""What a copy for sharing may keep: nothing that rests on fewer than five users, and no matrix that inverts."""

from typing import Any

import numpy as np

from gcvqae.errors import GcvqaeError
from gcvqae.kernels.arrays import Array, to_numpy
from gcvqae.kernels.products import product_entries
from gcvqae.kernels.sparse import SparseRows

LEAST_USERS = 5
_KEPT_BITS = 4  # of a weight between two items
_STEPS_PER_SPAN = 1024


class Sharing:
    """Cuts a model's arrays down, and keeps a note of what it left out."""

    def __init__(self, item_counts: np.ndarray, n_users: int, liked: Any | None) -> None:
        """`liked` is the users x items matrix that the model learnt from, if its file still has it."""
        self.items = np.flatnonzero(item_counts >= LEAST_USERS)
        self.n_users, self._liked = n_users, liked
        self.n_rare_pairs = 0
        self.left_out: list[str] = []  # whatever else, in words
        self.changed_options: dict[str, Any] = {}
        if len(self.items) < 2:
            raise GcvqaeError(
                f"A copy for sharing keeps only items that {LEAST_USERS} or more users like, and this model has "
                f"{len(self.items)}."
            )

    def per_item(self, values: Array) -> np.ndarray:
        """The kept items' entries of an array that has one for each item."""
        return to_numpy(values)[self.items]

    def item_vectors(self, vectors: Array) -> np.ndarray:
        """The same for vectors. With fewer users than dimensions, they would span those users' histories exactly."""
        needed = min(vectors.shape[1], len(self.items))
        if self.n_users < needed:
            raise GcvqaeError(
                f"Vectors of {vectors.shape[1]:,} dimensions that were learnt from {self.n_users:,} users can give "
                "those users' histories back. To share a model of this log, train sparse-ease or set fewer dimensions."
            )
        return self.per_item(vectors)

    def item_pairs(self, weights: SparseRows) -> SparseRows:
        """Items x items weights for the pairs that enough users like together.

        Exact weights solve equations in the counts of all pairs, and so can be solved for those counts. Rounded ones
        are wrong by more than one user's part in them.
        """
        if self._liked is None:
            raise GcvqaeError("This file has no histories to check its weights against. Export from the full model.")
        kept = SparseRows.of(weights.to_scipy()[self.items][:, self.items])
        liked = self._liked[:, self.items]
        users_of_pairs = product_entries(SparseRows.of(liked.T.tocsr()), SparseRows.of(liked), kept)
        kept = kept.masked(users_of_pairs >= LEAST_USERS)
        self.n_rare_pairs += len(weights.columns) - len(kept.columns)
        return kept.with_values(self.rounded(kept.values))

    def rounded(self, values: np.ndarray) -> np.ndarray:
        fractions, exponents = np.frexp(values)
        return np.ldexp(np.round(fractions * 2**_KEPT_BITS), exponents - _KEPT_BITS)


def coarsened(times: np.ndarray, span: float) -> np.ndarray:
    """Each is the time of some one event, and a thousandth of the span is exact enough."""
    step = 2 ** np.ceil(np.log2(max(span, 1) / _STEPS_PER_SPAN))
    return np.ceil(times / step) * step
