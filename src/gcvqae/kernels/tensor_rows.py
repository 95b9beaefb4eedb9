"""Sparse rows in PyTorch, for training and for a GPU. On a CPU the products are the kernels of `SparseRows`."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.arrays import compiled_for, contiguous, to_device, to_numpy
from gcvqae.kernels.sparse import SparseRows

_GATHERED_FLOATS = 2**27


def offsets(lengths: Tensor) -> Tensor:
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def add_at(result: Tensor, rows: Tensor, amounts: Tensor) -> Tensor:
    """result[rows] += amounts, with repeats, in a fixed order."""
    return result.index_add_(0, rows, amounts) if compiled_for(result) else result.index_put_((rows,), amounts, True)


class TensorRows(SparseRows):
    @classmethod
    def on(cls, device: torch.device | str, rows: Any) -> Self:
        """From `SparseRows` or a SciPy CSR matrix."""
        if not isinstance(rows, SparseRows):
            rows = SparseRows.of(rows)
        arrays = rows.starts, rows.columns.astype(np.int32, copy=False), rows.values
        starts, columns, values = (to_device(array, device) for array in arrays)
        return cls(starts, columns, values, rows.width)

    @classmethod
    def ones_at(cls, columns: Tensor, width: int) -> Self:
        """Ones at rows x places column numbers."""
        starts = torch.arange(len(columns) + 1, device=columns.device) * columns.shape[1]
        return cls(starts, columns.flatten().int(), torch.ones(columns.numel(), device=columns.device), width)

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def rows(self) -> Tensor:
        return torch.repeat_interleave(self.lengths, output_size=len(self.columns))

    @cached_property
    def cells(self) -> Tensor:
        """The place of each entry in the flattened dense matrix."""
        return self.columns.add(self.rows, alpha=self.width)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return to_numpy(self.starts), to_numpy(self.columns), contiguous(self.values)

    @property
    def _in_numpy(self) -> SparseRows:
        return SparseRows(*self.arrays, self.width, to_numpy(self.lengths))

    def transposed(self) -> TensorRows:
        if compiled_for(self.values):
            return TensorRows.on(self.device, self._in_numpy.transposed())
        columns, order = self.columns.sort(stable=True)
        starts = torch.searchsorted(columns, torch.arange(self.width + 1, device=self.device, dtype=columns.dtype))
        return TensorRows(starts, self.rows[order].int(), self.values[order], len(self))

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
        """Given `n_entries`, a GPU need not stop to count them."""
        lengths = self.lengths.index_select(0, rows)
        starts = offsets(lengths)
        shifts = self.starts.index_select(0, rows) - starts[:-1]
        shifts = shifts.repeat_interleave(lengths, output_size=n_entries)
        return self._entries(starts, shifts + torch.arange(len(shifts), device=self.device))

    def _entries(self, starts: Tensor, entries: Tensor) -> Self:
        columns, values = self.columns.index_select(0, entries), self.values.index_select(0, entries)
        return type(self)(starts, columns, values, self.width)

    def times(self, table: Tensor) -> Tensor:
        """Without gradients."""
        if compiled_for(table):
            return torch.from_numpy(self._in_numpy.times(to_numpy(table)))
        return torch.nn.functional.embedding_bag(
            self.columns,
            table.detach().contiguous(),
            self.starts.int(),
            mode="sum",
            include_last_offset=True,
            per_sample_weights=self.values.detach(),
        )

    def dots(self, left: Tensor, table: Tensor) -> Tensor:
        """Without gradients."""
        if compiled_for(table):
            return torch.from_numpy(self._in_numpy.dots(to_numpy(left), to_numpy(table)))
        left, table = left.detach(), table.detach()
        block_size = 1 + _GATHERED_FLOATS // table.shape[1]
        blocks = zip(self.rows.split(block_size), self.columns.split(block_size), strict=True)
        return torch.cat([(left[rows] * table[columns]).sum(1) for rows, columns in blocks])

    def add_product(self, other: Any, result: Tensor) -> Tensor:
        if compiled_for(result):
            self._in_numpy.add_product(other, to_numpy(result))
            return result
        terms = other.take(self.columns)
        cells = self.rows[terms.rows], terms.columns
        return result.index_put_(cells, terms.values * self.values[terms.rows], accumulate=True)
