"""Each item's features regressed on those of its nearest items, which can then stand in for it."""

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.matrix import entry_rows, keep_entries
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.products import pruned_product
from gcvqae.kernels.sparse import Compressed, SparseRows
from gcvqae.support.threads import parallel_spans

_RIDGE = 1.5
_SWEEPS = 4
_MOST_ITEMS_PER_FEATURE = 500  # that the search meets, which keeps it linear however common a feature is


def stand_ins(features: csr_array, items: np.ndarray, lenders: np.ndarray, count: int) -> SparseRows:
    """For each of `items`, weights on at most `count` of the `lenders`. Earlier lenders win ties."""
    by_feature = features[lenders].T.tocsr()
    places = np.arange(by_feature.nnz) - by_feature.indptr[entry_rows(by_feature)]
    by_feature = keep_entries(by_feature, places < _MOST_ITEMS_PER_FEATURE)
    nearest = pruned_product(SparseRows.of(features[items]), SparseRows.of(by_feature), count)
    nearest = SparseRows(nearest.starts, lenders[nearest.columns].astype(np.int32), nearest.values, features.shape[0])
    arrays = SparseRows.of(features).arrays, features.shape[1], items, nearest.arrays
    work = _SWEEPS * len(nearest.columns) * features.nnz / features.shape[0]
    parallel_spans(_regress, arrays, len(items), work)
    return nearest


@kernel
def _regress(features: Compressed, width: int, items: np.ndarray, nearest: Compressed, first: int, last: int) -> None:
    """By coordinate descent, on rows of unit length. The weights replace the values of `nearest`."""
    starts, columns, values = features
    nearest_starts, lenders, weights = nearest
    residual = np.zeros(width, np.float32)
    for row in range(first, last):
        own = range(starts[items[row]], starts[items[row] + 1])
        places = range(nearest_starts[row], nearest_starts[row + 1])
        for entry in own:
            residual[columns[entry]] = values[entry]
        weights[places.start : places.stop] = 0
        for _ in range(_SWEEPS):
            for place in places:
                entries, pull = range(starts[lenders[place]], starts[lenders[place] + 1]), np.float32(0)
                for entry in entries:
                    pull += values[entry] * residual[columns[entry]]
                change = np.float32((pull - _RIDGE * weights[place]) / (1 + _RIDGE))
                weights[place] += change
                for entry in entries:
                    residual[columns[entry]] -= change * values[entry]
        for place in places:
            for entry in range(starts[lenders[place]], starts[lenders[place] + 1]):
                residual[columns[entry]] = 0
        for entry in own:
            residual[columns[entry]] = 0
