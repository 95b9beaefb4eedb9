"""How well each part finds an item for its own users. The ranker trusts a part's score by that."""

import numpy as np

from gcvqae.data.log import Log
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.products import product_entries
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.hybrid.sources import squash
from gcvqae.scoring.weights import Weights

_BLOCK_USERS = 2**16
_COSINE_SCALE = 5  # which puts a cosine on the scale of the other facts


def predictability_facts(learnt: Log, parts: Weights, n_items: int) -> Arrays:
    """Each is a mean over the item's users, and zero for an item that has none."""
    likes, n_learnt = SparseRows.of(learnt.liked), len(learnt.items)
    scores_of_likes = {
        "found_by_network": _COSINE_SCALE
        * _cosines_with_users(likes, parts.on_host("network.items.weight", None, None)),
        "found_by_smooth": squash(product_entries(likes, parts.sparse("smooth.weights", n_learnt, n_learnt), likes)),
    }
    n_users = np.maximum(np.bincount(likes.columns, minlength=n_items), 1)
    return {
        name: (np.bincount(likes.columns, scores, n_items) / n_users).astype(np.float32)
        for name, scores in scores_of_likes.items()
    }


def _cosines_with_users(likes: SparseRows, table: np.ndarray) -> np.ndarray:
    """For each like, between its item's vector and the sum of all that its user likes."""
    blocks = map(likes.take, np.array_split(np.arange(len(likes)), 1 + len(likes) // _BLOCK_USERS))
    return np.concatenate([block.dots(with_length(block.times(table)), table) for block in blocks])
