"""A block of sparse rows on a device, and its products with dense and sparse matrices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.kernels.dense import dot, large_empty
from gcvqae.kernels.jit import compiled_for, kernel, prefetch_row
from gcvqae.kernels.threads import parallel_spans

_GATHERED_FLOATS = 2**27
_CACHED_FLOATS = 2**23
_AHEAD = 3  # table rows on their way from memory while one is used


def offsets(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def sorted_order(numbers: Tensor) -> Tensor:
    """A stable argsort, along the last dimension, of numbers below 2**31."""
    if not compiled_for(numbers):
        return numbers.argsort(stable=True)
    keys = numbers.numpy().astype(np.int64) << 32 | np.arange(numbers.shape[-1])
    keys.sort()  # NumPy sorts plain integers many times faster than anything sorts by key
    return torch.from_numpy(keys & 0xFFFFFFFF)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Compressed sparse rows: row r holds the entries starts[r] to starts[r + 1]."""

    starts: Tensor  # int64
    columns: Tensor  # int32
    values: Tensor  # float32
    width: int

    @classmethod
    def of(cls, matrix: csr_array, device: torch.device | str = "cpu") -> Self:
        arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, np.float32)
        starts, columns, values = (torch.from_numpy(np.require(a, dtype, ["C", "W"])).to(device) for a, dtype in arrays)
        return cls(starts, columns, values, matrix.shape[1])

    @classmethod
    def ones_at(cls, columns: Tensor, width: int) -> Self:
        """Ones at rows x places column numbers."""
        starts = torch.arange(len(columns) + 1, device=columns.device) * columns.shape[1]
        return cls(starts, columns.flatten().int(), torch.ones(columns.numel(), device=columns.device), width)

    def __len__(self) -> int:
        return self.starts.shape[0] - 1

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def lengths(self) -> Tensor:
        return self.starts.diff()

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.columns))

    @cached_property
    def cells(self) -> Tensor:
        """The place of each entry in the flattened dense matrix."""
        return self.columns.add(self.rows, alpha=self.width)

    def check(self) -> None:
        """Kernels do not check bounds, so rows that come from a file pass this first."""
        parts = self.starts, self.columns, self.values
        if not (
            [(part.dtype, part.ndim) for part in parts] == [(torch.int64, 1), (torch.int32, 1), (torch.float32, 1)]
            and self.starts[0] == 0
            and self.starts[-1] == len(self.columns) == len(self.values)
            and bool((self.starts >= 0).all() and (self.lengths >= 0).all())
            and bool(((self.columns >= 0) & (self.columns < self.width)).all())
        ):
            raise ValueError("a sparse matrix points outside itself")

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts.numpy(), self.columns.numpy(), self.values.detach().contiguous().numpy()

    def to_scipy(self) -> csr_array:
        parts = tuple(part.detach().cpu().numpy() for part in (self.values, self.columns, self.starts))
        return csr_array(parts, shape=(len(self), self.width))

    def transposed(self) -> "SparseRows":
        if compiled_for(self.values):
            return SparseRows.of(self.to_scipy().T.tocsr())
        columns, order = self.columns.sort(stable=True)
        starts = torch.searchsorted(columns, torch.arange(self.width + 1, device=self.device, dtype=columns.dtype))
        return SparseRows(starts, self.rows[order].int(), self.values[order], len(self))

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def scaled(self, by_column: Tensor) -> Self:
        return self.with_values(self.values * by_column.index_select(0, self.columns))

    def unit_rows(self) -> Self:
        return self.with_values(self.values * self.row_sums(self.values.square()).rsqrt().index_select(0, self.rows))

    def filled_rows(self) -> Tensor:
        return self.lengths.nonzero().squeeze(1)

    def row_sums(self, entries: Tensor) -> Tensor:
        if not compiled_for(entries):  # a GPU's index_add has no fixed order
            return torch.segment_reduce(entries, "sum", offsets=self.starts, unsafe=True, initial=0)
        return entries.new_zeros(len(self)).index_add(0, self.rows, entries)

    def masked(self, wanted: Tensor) -> Self:
        """Zero but for the entries that `wanted` marks. A CPU drops the others; a GPU would have to stop and count."""
        if not compiled_for(self.values):
            return self.with_values(self.values * wanted)
        return self._entries(offsets(wanted).index_select(0, self.starts), wanted.nonzero().squeeze(1))

    def take(self, rows: Tensor, n_entries: int | None = None) -> Self:
        lengths = self.lengths.index_select(0, rows)
        starts = offsets(lengths)
        shift = (self.starts.index_select(0, rows) - starts[:-1]).repeat_interleave(lengths, output_size=n_entries)
        return self._entries(starts, shift + torch.arange(len(shift), device=self.device))

    def _entries(self, starts: Tensor, entries: Tensor) -> Self:
        columns, values = self.columns.index_select(0, entries), self.values.index_select(0, entries)
        return replace(self, starts=starts, columns=columns, values=values)

    def times(self, table: Tensor) -> Tensor:
        """self @ table, without gradients."""
        table = table.detach().contiguous()
        if not compiled_for(table):
            return torch.nn.functional.embedding_bag(
                self.columns, table, self.starts.int(), mode="sum", include_last_offset=True,
                per_sample_weights=self.values.detach(),
            )  # fmt: skip
        result = large_empty((len(self), table.shape[1]), self.device)
        arrays = *self.arrays, table.numpy(), result.numpy()
        parallel_spans(lambda *span: _times(*arrays, *span), len(self), len(self.columns) * table.shape[1] / 8)
        return result

    def dots(self, left: Tensor, table: Tensor) -> Tensor:
        """left[row] . table[column] for each entry, without gradients."""
        left, table = left.detach().contiguous(), table.detach().contiguous()
        if not compiled_for(table):
            blocks = (part.split(1 + _GATHERED_FLOATS // table.shape[1]) for part in (self.rows, self.columns))
            return torch.cat([(left[rows] * table[columns]).sum(1) for rows, columns in zip(*blocks, strict=True)])
        result = torch.empty_like(self.values, requires_grad=False)
        arrays = *self.arrays[:2], left.numpy(), table.numpy(), result.numpy()
        parallel_spans(lambda *span: _dots(*arrays, *span), len(self), len(self.columns) * table.shape[1] / 8)
        return result

    def add_product(self, other: "SparseRows", result: Tensor) -> Tensor:
        """result += self @ other."""
        if not compiled_for(result):
            terms = other.take(self.columns)
            cells = self.rows[terms.rows], terms.columns
            return result.index_put_(cells, terms.values * self.values[terms.rows], accumulate=True)
        _add_product(*self.arrays, *other.arrays, result.numpy())
        return result


@kernel
def add_row(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, table: np.ndarray, row: int, total: np.ndarray
) -> None:
    """total += one sparse row @ table. Four vectors at a time overlap their fetches, and spare stores."""
    entry, last = starts[row], starts[row + 1]
    while entry + 4 <= last:
        if table.size > _CACHED_FLOATS:
            for ahead in range(entry + 4, min(entry + 8, len(columns))):
                prefetch_row(table, columns[ahead])
        a, b, c, d = columns[entry], columns[entry + 1], columns[entry + 2], columns[entry + 3]
        p, q, r, s = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
        for k in range(len(total)):
            total[k] += p * table[a, k] + q * table[b, k] + r * table[c, k] + s * table[d, k]
        entry += 4
    for rest in range(entry, last):
        a, p = columns[rest], values[rest]
        for k in range(len(total)):
            total[k] += p * table[a, k]


@kernel
def _times(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, table: np.ndarray, result: np.ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
    for row in range(first, last):
        total = result[row]
        for k in range(len(total)):
            total[k] = 0
        add_row(starts, columns, values, table, row, total)


@kernel
def _dots(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, table: np.ndarray, result: np.ndarray,
    first: int, last: int,
) -> None:  # fmt: skip
    for row in range(first, last):
        for entry in range(starts[row], starts[row + 1]):
            prefetch_row(table, columns[min(entry + _AHEAD, len(columns) - 1)])
            result[entry] = dot(left[row], table[columns[entry]])


@kernel
def _add_product(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray,
    other_starts: np.ndarray, other_columns: np.ndarray, other_values: np.ndarray, result: np.ndarray,
) -> None:  # fmt: skip
    for row in range(len(starts) - 1):
        total = result[row]
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            for term in range(np.uint64(other_starts[middle]), np.uint64(other_starts[middle + 1])):
                total[np.uint32(other_columns[term])] += value * other_values[term]
