"""Which items follow an item, and which share its basket."""

import numpy as np
from scipy.sparse import csr_array, diags_array

from gcvqae.data.baskets import Baskets
from gcvqae.data.matrix import column_lengths, row_lengths, shortened
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.products import pruned_product
from gcvqae.kernels.sparse import SparseRows
from gcvqae.scoring.weights import sparse_arrays

_REACH, _DECAY = 6, 0.6  # baskets that count, and what each keeps of the one before
_PRIOR_BASKETS = 5
_OWN_DAMPING = 0.7  # and the other item's count has the rest of the power
_LARGEST_BASKET = 100


def transition_arrays(baskets: Baskets, neighbours: int, seed: int) -> Arrays:
    """Items x items matrices. `beside` is there only if some baskets hold several items."""
    matrix = shortened(baskets.matrix, _LARGEST_BASKET, seed)
    counts = column_lengths(matrix) + np.float32(_PRIOR_BASKETS)
    matrix = diags_array(np.maximum(row_lengths(matrix), 1) ** np.float32(-0.5)) @ matrix
    sources = (matrix @ diags_array(counts**-_OWN_DAMPING)).astype(np.float32).T.tocsr()
    targets = SparseRows.of((matrix @ diags_array(counts ** (_OWN_DAMPING - 1))).tocsr())
    after = SparseRows.of(sources @ _following(baskets.users))
    arrays = sparse_arrays("after", pruned_product(after, targets, neighbours))
    if matrix.nnz > matrix.shape[0]:
        arrays |= sparse_arrays("beside", pruned_product(SparseRows.of(sources), targets, neighbours))
    return arrays


def _following(users: np.ndarray) -> csr_array:
    """Baskets x baskets: how closely one follows another of the same user."""
    follows = csr_array((len(users), len(users)), dtype=np.float32)
    for lag in range(1, min(_REACH + 1, len(users))):
        weights = (users[lag:] == users[:-lag]) * np.float32(_DECAY ** (lag - 1))
        follows += diags_array(weights, offsets=lag, format="csr")
    return follows
