"""What lets one formula run on NumPy arrays and on PyTorch tensors. Only a tensor brings PyTorch in."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from gcvqae.support.devices import Device

Array = Any  # a NumPy array or a PyTorch tensor
_TINY_LENGTH = 1e-12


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
    """array[r, places[r, p]]."""
    if not isinstance(array, np.ndarray):
        return array.gather(1, places)
    if len(array) == 1:
        return array[0].take(places)
    return array.take(places + np.arange(0, array.size, array.shape[1])[:, None])


def at_least(array: Array, floor: float) -> Array:
    return np.maximum(array, floor) if isinstance(array, np.ndarray) else array.clamp(min=floor)


def row_norms(vectors: Array) -> Array:
    """Never quite zero, so that they can divide."""
    if isinstance(vectors, np.ndarray):
        return at_least(np.sqrt(np.vecdot(vectors, vectors)), _TINY_LENGTH)
    return at_least(vectors.norm(dim=1), _TINY_LENGTH)


def unit_length(vectors: Array) -> Array:
    return vectors / row_norms(vectors)[:, None]


def row_maxima(scores: Array) -> Array:
    """As a column."""
    return scores.max(1, keepdims=True) if isinstance(scores, np.ndarray) else scores.amax(1, keepdim=True)


def row_minima(scores: Array) -> Array:
    """As a column."""
    return scores.min(1, keepdims=True) if isinstance(scores, np.ndarray) else scores.amin(1, keepdim=True)


def logistic(values: Array) -> Array:
    """It overwrites `values`."""
    if not isinstance(values, np.ndarray):
        return values.sigmoid_()
    values *= 0.5  # by way of tanh, which NumPy vectorises and which cannot overflow
    np.tanh(values, out=values)
    values *= 0.5
    values += 0.5
    return values


def log_softmax(scores: Array) -> Array:
    xp = namespace(scores)
    shifted = scores - row_maxima(scores)
    return shifted - xp.log(xp.exp(shifted).sum(1)[:, None])


def sorted_order(numbers: Array) -> Array:
    """A stable argsort, along the last dimension, of numbers below 2**31."""
    if not compiled_for(numbers):
        return numbers.argsort(stable=True)
    keys = to_numpy(numbers).astype(np.int64) << 32 | np.arange(numbers.shape[-1])
    keys.sort()  # NumPy sorts plain integers many times faster than anything sorts by key
    return beside(numbers, keys & 0xFFFFFFFF)
