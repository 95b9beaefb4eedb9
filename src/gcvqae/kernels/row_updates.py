"""Updates to the rows of a table that a training step touched.

A table's gradient is a sum of terms, each the product pattern' @ sources of a sparse and a small dense matrix. The
kernels add up one row at a time and apply it at once, so the gradient of the whole table is never stored.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from gcvqae.kernels.arrays import compiled_for, sorted_order
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.jit import dot, kernel, prefetch_row
from gcvqae.kernels.sparse import add_row
from gcvqae.kernels.tensor_rows import TensorRows, offsets
from gcvqae.support.threads import parallel_spans

EPSILON = 1e-20
_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.999
_ADAM_EPSILON = 1e-8


class GradientTerm(NamedTuple):
    """pattern' @ sources."""

    pattern: TensorRows
    sources: Tensor


def _by_table_row(terms: list[GradientTerm]) -> tuple[Tensor, TensorRows, Tensor]:
    """The touched rows, and the two factors whose product is their gradient."""
    blocks = [term.sources.detach() for term in terms]
    shape = sum(map(len, blocks)), blocks[0].shape[1]
    sources = torch.cat(blocks, out=scratch(shape, blocks[0].device))
    columns = torch.cat([term.pattern.columns for term in terms])
    values = torch.cat([term.pattern.values.detach() for term in terms])
    lengths = torch.cat([term.pattern.lengths for term in terms])
    origins = torch.repeat_interleave(lengths, output_size=len(columns)).int()
    order = sorted_order(columns)
    columns = columns.index_select(0, order)
    if compiled_for(sources):
        touched, counts = columns.unique_consecutive(return_counts=True)
        starts = offsets(counts)
    else:  # room for as many rows as there can be, since counting them would stop a GPU; the spare ones are empty
        places = torch.arange(min(len(columns), terms[0].pattern.width) + 1, device=columns.device)
        starts = torch.searchsorted(offsets(columns.diff() != 0), places)
        first_entries = starts[:-1].clamp(max=len(columns) - 1)
        touched = torch.where(starts.diff() > 0, columns[first_entries], places[:-1])
    mixing = TensorRows(starts, origins.index_select(0, order), values.index_select(0, order), len(sources))
    return touched, mixing, sources


def dense_gradient(table: Tensor, terms: list[GradientTerm]) -> Tensor:
    touched, mixing, sources = _by_table_row(terms)
    return torch.zeros_like(table).index_add_(0, touched, mixing.times(sources))


def adam_step(
    table: Tensor, means: Tensor, squares: Tensor, count: Tensor, terms: list[GradientTerm], rate: float
) -> None:
    """Exact Adam, so untouched rows move too."""
    if not compiled_for(table):
        dense_adam_step([table], [dense_gradient(table, terms)], [means], [squares], [count], rate)
        return
    touched, mixing, sources = _by_table_row(terms)
    lengths = torch.zeros(len(table), dtype=torch.int64).index_put_((touched,), mixing.lengths)
    starts = offsets(lengths)
    steps = float(count.add_(1))
    step = np.float32(rate / (1 - _MEAN_DECAY**steps))
    unbias = np.float32((1 - _SQUARE_DECAY**steps) ** -0.5)
    arrays = [tensor.numpy() for tensor in (table, means, squares, starts, mixing.columns, mixing.values, sources)]
    parallel_spans(_adam, (*arrays, step, unbias), len(table), table.numel() / 2)


def dense_adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    counts: list[Tensor],
    rate: float,
) -> None:
    """PyTorch's fused Adam through its function: the optimiser classes take a second to import their compiler."""
    adam(
        weights,
        gradients,
        means,
        squares,
        [],
        counts,
        fused=True,
        amsgrad=False,
        beta1=_MEAN_DECAY,
        beta2=_SQUARE_DECAY,
        lr=rate,
        weight_decay=0,
        eps=_ADAM_EPSILON,
        maximize=False,
    )


def adagrad_step(table: Tensor, squares: Tensor, terms: list[GradientTerm], rate: float, on_sphere: bool) -> None:
    """Adagrad with one accumulator a row. `on_sphere` moves unit rows along the sphere."""
    touched, mixing, sources = _by_table_row(terms)
    if compiled_for(table):
        arrays = table.numpy(), squares.numpy(), touched.numpy(), *mixing.arrays, sources.numpy()
        work = len(mixing.columns) * table.shape[1] / 1.5
        parallel_spans(_adagrad, (*arrays, np.float32(rate), on_sphere), len(touched), work)
        return
    rows = table[touched]
    gradient = mixing.times(sources)
    if on_sphere:
        gradient -= (gradient * rows).sum(1, keepdim=True) * rows
    squares.index_add_(0, touched, gradient.square().mean(1))
    moved = rows - rate * gradient * (squares[touched, None] + EPSILON).rsqrt()
    if on_sphere:
        moved = torch.nn.functional.normalize(moved)
    is_touched = mixing.lengths > 0
    table.index_add_(0, touched, (moved - rows) * is_touched[:, None])


@kernel
def _adagrad(
    table: np.ndarray,
    squares: np.ndarray,
    touched: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    values: np.ndarray,
    sources: np.ndarray,
    rate: np.float32,
    on_sphere: bool,
    first: int,
    last: int,
) -> None:
    width = table.shape[1]
    gradient = np.zeros(width, np.float32)
    for position in range(first, last):
        row = table[touched[position]]
        prefetch_row(table, touched[min(position + 2, last - 1)])
        add_row(starts, origins, values, sources, position, gradient)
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


@kernel
def _adam(
    table: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    starts: np.ndarray,
    origins: np.ndarray,
    values: np.ndarray,
    sources: np.ndarray,
    step: np.float32,
    unbias: np.float32,
    first: int,
    last: int,
) -> None:
    gradient = np.zeros(table.shape[1], np.float32)
    for position in range(first, last):
        add_row(starts, origins, values, sources, position, gradient)
        row, mean, square = table[position], means[position], squares[position]
        for k in range(len(row)):
            mean[k] += np.float32(1 - _MEAN_DECAY) * (gradient[k] - mean[k])
            square[k] += np.float32(1 - _SQUARE_DECAY) * (gradient[k] * gradient[k] - square[k])
            row[k] -= step * mean[k] / (np.sqrt(square[k]) * unbias + np.float32(_ADAM_EPSILON))
            gradient[k] = 0
