"""k-means by cosine."""

from collections.abc import Callable

import numpy as np

from gcvqae.kernels.arrays import Array, beside, compiled_for, namespace, sorted_order, to_numpy
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.sparse import SparseRows, starts_of

Closest = Callable[[Array, Array], Array]


def closest(vectors: Array, centres: Array) -> Array:
    cosines = vectors @ centres.T
    if compiled_for(cosines):  # NumPy's argmax is many times faster than PyTorch's
        return beside(cosines, to_numpy(cosines).argmax(1))
    return cosines.argmax(1)


def cluster_centres(shuffled: Array, count: int, rounds: int, closest_of: Closest = closest) -> Array:
    """Unit centres, which start from the first vectors. `closest_of` may share `closest` among threads."""
    centres = with_length(shuffled[:count])
    for _ in range(rounds):
        centres = with_length(_sums(shuffled, closest_of(shuffled, centres), count))
    return centres


def _sums(vectors: Array, clusters: Array, count: int) -> Array:
    if not compiled_for(vectors):
        sums = namespace(vectors).zeros((count, vectors.shape[1]), device=vectors.device)
        return sums.index_put_((clusters,), vectors, accumulate=True)
    clusters = to_numpy(clusters)
    starts = starts_of(np.bincount(clusters, minlength=count))
    members = SparseRows.of_ones(starts, sorted_order(clusters).astype(np.int32), len(vectors))
    return beside(vectors, members.times(to_numpy(vectors)))
