"""What a model learnt, as named arrays. They may come from a file, so each is checked as it is taken."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gcvqae.kernels.arrays import Array, Arrays, Device, beside, to_device, to_numpy
from gcvqae.kernels.sparse import SparseRows, check_indices, check_starts


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The arrays of one part of a model, named as the whole names them."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part_of(arrays: Mapping[str, np.ndarray], prefix: str) -> Arrays:
    """The inverse of `under`."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def sparse_arrays(name: str, matrix: Any) -> Arrays:
    """A SciPy CSR matrix or `SparseRows`, as `Weights.sparse` takes it."""
    rows = matrix if isinstance(matrix, SparseRows) else SparseRows.of(matrix)
    columns = rows.columns.astype(np.uint16 if rows.width <= 2**16 else np.int32, copy=False)  # a quarter less in all
    return under(name, {"starts": rows.starts, "columns": columns, "values": rows.values})


def widened(matrix: SparseRows, n_items: int) -> SparseRows:
    """An items x items matrix with empty rows and columns for later items."""
    if len(matrix) == n_items:
        return matrix
    starts = np.pad(to_numpy(matrix.starts), (0, n_items - len(matrix)), mode="edge")
    return type(matrix)(beside(matrix.starts, starts), matrix.columns, matrix.values, n_items)


def rows_on(device: Device, rows: SparseRows) -> SparseRows:
    if device is None:
        return rows
    from gcvqae.kernels.tensor_rows import TensorRows

    return TensorRows.on(device, rows)


class Weights:
    def __init__(self, arrays: Arrays, device: Device = None, prefix: str = "") -> None:
        self.arrays, self.device, self._prefix = arrays, device, prefix

    def part(self, name: str) -> Weights:
        return Weights(self.arrays, self.device, f"{self._prefix}{name}.")

    def names(self) -> list[str]:
        return sorted(name.removeprefix(self._prefix) for name in self.arrays if name.startswith(self._prefix))

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self.arrays

    def on_host(self, name: str, *shape: int | None, dtype: Any = np.float32) -> np.ndarray:
        """In NumPy, whatever the device. None in the shape stands for any size."""
        if name not in self:
            raise ValueError(f"it lacks {self._prefix}{name}")
        array = self.arrays[self._prefix + name]
        sizes_fit = all(size in (None, actual) for size, actual in zip(shape, array.shape, strict=False))
        if array.dtype != dtype or array.ndim != len(shape) or not sizes_fit:
            raise ValueError(f"{self._prefix}{name} has the wrong type or shape")
        return array

    def array(self, name: str, *shape: int | None) -> Array:
        """float32, on the device."""
        return to_device(self.on_host(name, *shape), self.device)

    def count(self, name: str, most: int = 2**31) -> int:
        count = int(self.on_host(name, dtype=np.int64))
        if not 0 <= count <= most:
            raise ValueError(f"{self._prefix}{name} is out of range")
        return count

    def indices(self, name: str, size: int) -> np.ndarray:
        """Places in something of this size, as int32 or uint16."""
        is_narrow = name in self and self.arrays[self._prefix + name].dtype == np.uint16
        indices = self.on_host(name, None, dtype=np.uint16 if is_narrow else np.int32)
        check_indices(indices, size)
        return indices

    def sparse(self, name: str, n_rows: int, width: int) -> SparseRows:
        columns = self.indices(f"{name}.columns", width)
        starts = self.on_host(f"{name}.starts", n_rows + 1, dtype=np.int64)
        check_starts(starts, len(columns))
        return rows_on(self.device, SparseRows(starts, columns, self.on_host(f"{name}.values", len(columns)), width))

    def derived(self, name: str, build: Callable[[], Arrays]) -> Weights:
        """A part that follows from the others but is slow to build. Once built, it is saved with them."""
        part = self.part(name)
        if not part.names():
            self.arrays.update(under(self._prefix + name, build()))
        return part
