"""What lets one formula run on NumPy arrays and on PyTorch tensors. Only a tensor brings PyTorch in."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a PyTorch tensor
Arrays = dict[str, np.ndarray]  # by name
Device = Any  # a torch.device, or None for NumPy on the CPU
NO_ITEM = -1  # an empty place in a list of items


def namespace(array: Array) -> ModuleType:
    """The array API functions that suit this array."""
    if isinstance(array, np.ndarray):
        return np
    import array_api_compat.torch

    return array_api_compat.torch


def compiled_for(array: Array) -> bool:
    """Whether a numba kernel serves this array. If not, as on a GPU or for ONNX, a plain expression does."""
    return isinstance(array, np.ndarray) or (array.is_cpu and not sys.modules["torch"].compiler.is_exporting())


def to_numpy(array: Array) -> np.ndarray:
    """With no copy if it is on the CPU."""
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def contiguous(array: Array) -> np.ndarray:
    """As a kernel takes it."""
    return np.ascontiguousarray(to_numpy(array))


def to_device(array: np.ndarray, device: Device) -> Array:
    if device is None:
        return array
    import torch

    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def beside(other: Array, array: np.ndarray) -> Array:
    """`array` in the library and on the device of `other`."""
    return array if isinstance(other, np.ndarray) else to_device(array, other.device)


def pick(array: Array, rows: Array) -> Array:
    """array[rows], in the form that is fastest, and whose gradient adds up in a fixed order on this device."""
    if isinstance(array, np.ndarray):
        return array.take(rows, 0)
    return array.index_select(0, rows) if compiled_for(array) else array[rows]


def pick_in_rows(array: Array, places: Array) -> Array:
    """array[r, places[r, p]]. NO_ITEM picks some other cell."""
    if not isinstance(array, np.ndarray):
        return array.gather(1, places % array.shape[1])
    if len(array) == 1:
        return array[0].take(places)
    return array.take(places + np.arange(0, array.size, array.shape[1])[:, None])


def at_least(array: Array, floor: float) -> Array:
    return np.maximum(array, floor) if isinstance(array, np.ndarray) else array.clamp(min=floor)


def row_maxima(scores: Array) -> Array:
    """As a column."""
    return (
        np.maximum.reduce(scores, 1, keepdims=True) if isinstance(scores, np.ndarray) else scores.amax(1, keepdim=True)
    )


def row_minima(scores: Array) -> Array:
    """As a column."""
    return (
        np.minimum.reduce(scores, 1, keepdims=True) if isinstance(scores, np.ndarray) else scores.amin(1, keepdim=True)
    )


def sorted_order(numbers: Array) -> Array:
    """A stable argsort, along the last dimension, of numbers below 2**31."""
    if not compiled_for(numbers):
        return numbers.argsort(stable=True)
    keys = to_numpy(numbers).astype(np.int64) << 32 | np.arange(numbers.shape[-1])
    keys.sort()  # NumPy sorts plain integers many times faster than anything sorts by key
    return beside(numbers, keys & 0xFFFFFFFF)
