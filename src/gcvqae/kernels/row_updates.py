"""Updates to the rows of a table that a training step touched.

A table's gradient is a sum of pieces, each the product pattern' @ sources of a sparse and a small dense matrix. The
kernels add up one row at a time and apply it at once, so the gradient of the whole table is never stored.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.dense import dot
from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.sparse import SparseRows, offsets, sorted_order
from gcvqae.kernels.threads import parallel_spans

EPSILON = 1e-20


class Piece(NamedTuple):
    pattern: SparseRows
    sources: Tensor


def _by_table_row(pieces: list[Piece]) -> tuple[Tensor, SparseRows, Tensor]:
    """The touched rows, and the two factors whose product is their gradient."""
    sources = torch.cat([piece.sources for piece in pieces])
    columns = torch.cat([piece.pattern.columns for piece in pieces])
    values = torch.cat([piece.pattern.values.detach() for piece in pieces])
    origins = torch.repeat_interleave(torch.cat([piece.pattern.lengths for piece in pieces])).int()
    order = sorted_order(columns)
    touched, counts = columns.index_select(0, order).unique_consecutive(return_counts=True)
    starts = offsets(counts)
    mixing = SparseRows(starts, origins.index_select(0, order), values.index_select(0, order), len(sources))
    return touched, mixing, sources


def add_gradient(gradient: Tensor, pieces: list[Piece]) -> None:
    """Add the pieces to a dense gradient."""
    touched, mixing, sources = _by_table_row(pieces)
    gradient.index_add_(0, touched.long(), mixing.times(sources))


def adagrad_step(table: Tensor, squares: Tensor, pieces: list[Piece], rate: float, on_sphere: bool) -> None:
    """Adagrad with one accumulator a row. `on_sphere` moves unit rows along the sphere."""
    touched, mixing, sources = _by_table_row(pieces)
    if compiled_for(table):
        arrays = table.numpy(), squares.numpy(), touched.numpy(), *mixing.arrays(), sources.numpy()
        work = len(mixing.columns) * table.shape[1] / 1.5
        parallel_spans(lambda *span: _adagrad(*arrays, np.float32(rate), on_sphere, *span), len(touched), work)
        return
    rows, gradient = table[touched], mixing.times(sources)
    if on_sphere:
        gradient -= (gradient * rows).sum(1, keepdim=True) * rows
    squares[touched] += gradient.square().mean(1)
    rows -= rate * gradient * (squares[touched, None] + EPSILON).rsqrt()
    table[touched] = torch.nn.functional.normalize(rows) if on_sphere else rows


@kernel
def _adagrad(
    table: np.ndarray, squares: np.ndarray, touched: np.ndarray,
    starts: np.ndarray, origins: np.ndarray, values: np.ndarray, sources: np.ndarray,
    rate: np.float32, on_sphere: bool, first: int, last: int,
) -> None:  # fmt: skip
    width = table.shape[1]
    gradient = np.zeros(width, np.float32)
    for position in range(first, last):
        row = table[touched[position]]
        for entry in range(starts[position], starts[position + 1]):
            value, source = values[entry], sources[origins[entry]]
            for k in range(width):
                gradient[k] += value * source[k]
        if on_sphere:
            outward = dot(gradient, row)
            for k in range(width):
                gradient[k] -= outward * row[k]
        square = dot(gradient, gradient)
        squares[touched[position]] += square / width
        step = np.float32(rate / np.sqrt(squares[touched[position]] + EPSILON))
        shrink = np.float32(1 / np.sqrt(dot(row, row) + step * step * square) if on_sphere else 1)
        for k in range(width):
            row[k] = (row[k] - step * gradient[k]) * shrink
            gradient[k] = 0
