"""What attributes add to the parts: an item with no events borrows from the items most like it."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.products import pruned_product
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.content.options import Content
from gcvqae.models.content.stand_ins import stand_ins
from gcvqae.models.content.trainer import attribute_arrays, feature_weights
from gcvqae.scoring.weights import Weights, part_of, sparse_arrays, under, widened

_STAND_INS, _STAND_INS_IN_ALL = (20, 300), 1_000_000  # the more items borrow, the fewer lend to each
_FEATURES_PER_PROFILE = 100
_OWN_WEIGHT = 0.3  # of a history's items, beside the scores that they give to others


def borrowing_arrays(parts: Arrays, features: csr_array, neighbours: int) -> Arrays:
    """To replace or join `parts`, whose own `item_counts` and facts cover the whole catalogue."""
    counts, is_new, n_learnt = parts["item_counts"], parts["facts.new"] > 0, len(parts["smooth.item_counts"])
    by_item = _stand_ins_of(is_new, features, counts)
    regression = widened(Weights(parts).sparse("smooth.weights", n_learnt, n_learnt), len(counts)).to_scipy()
    lent = SparseRows.of((regression + _OWN_WEIGHT * eye_array(len(counts), dtype=np.float32)).tocsr())
    borrowed = pruned_product(lent, by_item.transposed(), neighbours)

    of_new_items = features[np.flatnonzero(is_new)].sum(axis=0) > 0
    damping = feature_weights(features[np.flatnonzero(counts)], Content().damping)
    damped = SparseRows.of(features).scaled(damping * of_new_items)
    profiles = pruned_product(lent, damped.masked(damped.values > 0), _FEATURES_PER_PROFILE)

    arrays = sparse_arrays("borrowed", borrowed) | sparse_arrays("profiles", profiles) | attribute_arrays(features)
    return arrays | under("network", _with_new_vectors(part_of(parts, "network"), by_item, is_new))


def with_first_vectors(network: Arrays, n_learnt: int, features: csr_array) -> Arrays:
    """A network to go on from. Items after its first `n_learnt` may have moved, so their vectors are made anew."""
    counts = np.pad(network["item_counts"][:n_learnt], (0, features.shape[0] - n_learnt))
    is_new = np.arange(len(counts)) >= n_learnt
    return _with_new_vectors(network, _stand_ins_of(is_new, features, counts), is_new)


def _stand_ins_of(is_new: np.ndarray, features: csr_array, counts: np.ndarray) -> SparseRows:
    """Items x items, with a row for each new one. Of equally like items, the most liked lend."""
    lenders = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    borrowers = np.flatnonzero(is_new & (row_lengths(features) > 0))
    count = int(np.clip(_STAND_INS_IN_ALL // max(len(borrowers), 1), *_STAND_INS))
    rows = np.full(len(counts), -1)
    rows[borrowers] = np.arange(len(borrowers))
    return stand_ins(features, borrowers, lenders, count).take(rows)


def _with_new_vectors(network: Arrays, by_item: SparseRows, is_new: np.ndarray) -> Arrays:
    """A new item's vector is the mean of its stand-ins', or zero if it has none."""
    arrays = dict(network)
    for name, array in network.items():
        if name.startswith(("items.", "item_counts")):
            arrays[name] = np.zeros((len(is_new), *array.shape[1:]), array.dtype)
            arrays[name][: len(array)] = array[: len(is_new)]
            arrays[name][is_new] = 0
    table, new = arrays["items.weight"], np.flatnonzero(is_new)
    table[new] = with_length(by_item.take(new).times(table))
    return arrays
