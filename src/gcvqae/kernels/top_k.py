"""The k largest entries of each row, in a fixed order."""

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.jit import compiled_for, kernel

NO_ITEM = -1
_LOWEST = np.finfo(np.float32).min
_EMPTY_KEY = np.iinfo(np.int64).max
_RUN = 32


def top_k(scores: Tensor, k: int) -> Tensor:
    """Column numbers, best first; ties go to the lower column. -inf is never chosen: NO_ITEM pads a short row."""
    n_rows, width = scores.shape
    k = min(k, width)
    if not compiled_for(scores):
        bits = scores.contiguous().view(torch.int32)
        rising = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
        best = (rising.long() << 32).sub_(torch.arange(width, device=scores.device)).topk(k).indices
        return best.masked_fill(~(scores.gather(1, best) >= float(_LOWEST)), NO_ITEM)
    values, room, groups = scores.contiguous().numpy(), 2 * k + 8, max(4 * k, 256)
    if width <= groups:
        floors, room = np.full(n_rows, _LOWEST), width
    else:  # the kth largest of some groups' maxima is a floor that few more than k entries reach
        maxima = values[:, : width - width % groups].reshape(n_rows, -1, groups).max(1)
        floors = np.fmax(np.partition(maxima, groups - k, axis=1)[:, groups - k], _LOWEST)
    while True:
        keys = np.full((n_rows, room), _EMPTY_KEY)
        needed = _collect(values, values.view(np.int32), floors, k, keys)
        if needed <= room:
            break
        room = needed
    keys.sort(axis=1)
    return torch.from_numpy(keys[:, :k].astype(np.int32).astype(np.int64))  # the low half of an empty key is NO_ITEM


@kernel
def _collect(values: np.ndarray, bits: np.ndarray, floors: np.ndarray, k: int, keys: np.ndarray) -> int:
    """Write a sortable key for each entry above its row's floor, and for the first k that equal it."""
    needed = 0
    for row in range(len(values)):
        floor, count, ties = floors[row], 0, 0
        for start in range(0, values.shape[1], _RUN):
            run = values[row, start : start + _RUN]
            reached = False
            for offset in range(len(run)):
                reached |= run[offset] >= floor
            if not reached:
                continue
            for offset in range(len(run)):
                if run[offset] >= floor:
                    ties += run[offset] == floor
                    if run[offset] > floor or ties <= k:
                        if count < keys.shape[1]:
                            raw = np.int64(bits[row, start + offset])
                            falling = raw & 0x7FFFFFFF if raw < 0 else -raw
                            keys[row, count] = falling << 32 | (start + offset)
                        count += 1
        needed = max(needed, count)
    return needed
