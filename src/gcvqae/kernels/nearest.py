"""Nearest-code search that never stores the points x codes distances."""

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.threads import parallel_spans

_BLOCK = 128
_WIDEST_FUSED = 16  # beyond this a matrix product wins


def nearest_codes(points: Tensor, codes: Tensor) -> Tensor:
    """For each row of `points`, the number of the closest row of `codes`."""
    points, codes = points.detach(), codes.detach()
    half_squares = codes.square().sum(1) / 2
    if not compiled_for(points) or codes.shape[1] > _WIDEST_FUSED:
        return torch.addmm(half_squares, points, codes.T, alpha=-1).argmin(1)
    nearest = np.empty(len(points), np.int64)
    dimensions = (0,) * codes.shape[1]  # a tuple's length is known when compiling, so the loop over it unrolls
    arrays = points.contiguous().numpy(), codes.contiguous().numpy(), half_squares.numpy(), dimensions, nearest
    parallel_spans(lambda *span: _search(*arrays, *span), len(points), points.numel() * len(codes) / 8)
    return torch.from_numpy(nearest)


@kernel
def _search(
    points: np.ndarray, codes: np.ndarray, half_squares: np.ndarray, dimensions: tuple[int, ...], nearest: np.ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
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
