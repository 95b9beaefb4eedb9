"""Nearest-code search that never stores the points x codes distances."""

import numpy as np

from gcvqae.kernels.arrays import Array, beside, compiled_for, contiguous
from gcvqae.kernels.jit import kernel
from gcvqae.support.threads import parallel_spans

_BLOCK = 128
_WIDEST_FUSED = 16  # beyond this a matrix product wins


def nearest_codes(points: Array, codes: Array) -> Array:
    """For each row of `points`, the number of the closest row of `codes`."""
    if not compiled_for(points) or codes.shape[1] > _WIDEST_FUSED:
        return ((codes * codes).sum(1) / 2 - points @ codes.T).argmin(1)
    nearest = np.empty(len(points), np.int64)
    dimensions = (0,) * codes.shape[1]  # a tuple's length is known when compiling, so the loop over it unrolls
    work = len(points) * len(codes) * len(dimensions) / 8
    parallel_spans(_search, (contiguous(points), contiguous(codes), dimensions, nearest), len(points), work)
    return beside(points, nearest)


@kernel
def _search(
    points: np.ndarray, codes: np.ndarray, dimensions: tuple[int, ...], nearest: np.ndarray, first: int, last: int
) -> None:
    half_squares = np.zeros(len(codes), np.float32)
    for code in range(len(codes)):
        for k in range(len(dimensions)):
            half_squares[code] += codes[code, k] * codes[code, k] / 2
    block = np.zeros((len(dimensions), _BLOCK), np.float32)
    least, chosen = np.empty(_BLOCK, np.float32), np.zeros(_BLOCK, np.int32)
    for start in range(first, last, _BLOCK):
        size = min(_BLOCK, last - start)
        for point in range(size):
            least[point], chosen[point] = np.inf, 0
            for k in range(len(dimensions)):
                block[k, point] = points[start + point, k]
        for code in range(len(codes)):
            for point in range(size):
                distance = half_squares[code]
                for k in range(len(dimensions)):
                    distance -= block[k, point] * codes[code, k]
                # Codes come in rising order, so max() keeps the latest winner with no branch or masked store.
                chosen[point] = max(chosen[point], np.int32(code if distance < least[point] else 0))
                least[point] = min(least[point], distance)
        for point in range(size):
            nearest[start + point] = chosen[point]
