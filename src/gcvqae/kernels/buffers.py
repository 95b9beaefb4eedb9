"""Large float32 buffers."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from gcvqae.kernels.arrays import Array, Device, to_device

_SMALLEST_ALIGNED = 2**14
_RECYCLED_SIZES = range(2**18, 2**25 + 2**21)
_spare: deque[np.ndarray] = deque(maxlen=6)


def _aligned(size: int) -> np.ndarray:
    """Starts on a cache line. Off one, a matrix product takes a third longer."""
    buffer = np.empty(size + 16, np.float32)
    start = -buffer.__array_interface__["data"][0] % 64 // 4
    return buffer[start : start + size]


def large_empty(shape: tuple[int, ...], device: Device = None) -> Array:
    """Uninitialised. NumPy asks for huge pages, which makes first touch and random access much cheaper."""
    if device is None and math.prod(shape) < _SMALLEST_ALIGNED:
        return np.empty(shape, np.float32)
    if device is None or device.type == "cpu":
        return to_device(_aligned(math.prod(shape)).reshape(shape), device)
    import torch

    return torch.empty(shape, device=device, dtype=torch.float32)


def scratch(shape: tuple[int, int], device: Device = None) -> Array:
    """`large_empty` for short-lived results. It reuses memory, since fresh pages cost a third of a matrix product."""
    size = int(shape[0] * shape[1])
    if size not in _RECYCLED_SIZES or (device is not None and device.type != "cpu"):
        return large_empty(shape, device)
    buffer = _spare_buffer(size)
    # Through a memoryview, so that every view of the result keeps `lent` alive and not the buffer behind it.
    lent = np.frombuffer(buffer.data, np.float32, size)
    weakref.finalize(lent, _spare.append, buffer)
    return to_device(lent.reshape(shape), device)


def _spare_buffer(size: int) -> np.ndarray:
    with suppress(IndexError):  # another thread took the last one
        for _ in range(len(_spare)):
            buffer = _spare.popleft()
            if size <= len(buffer) <= 1.2 * size:
                return buffer
            _spare.append(buffer)
    return _aligned(int(1.05 * size))


def release_scratch() -> None:
    _spare.clear()
