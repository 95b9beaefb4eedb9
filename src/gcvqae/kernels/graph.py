"""Differentiable products over the nodes of a graph."""

from typing import Any

import torch
from torch import Tensor

from gcvqae.kernels.arrays import compiled_for, sorted_order
from gcvqae.kernels.tensor_rows import TensorRows, offsets


def spread(graph: TensorRows, vectors: Tensor) -> Tensor:
    """graph @ vectors, for a symmetric graph."""
    return _SymmetricProduct.apply(vectors, graph)


class _SymmetricProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, graph: TensorRows) -> Tensor:
        ctx.graph = graph
        return graph.times(vectors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.graph.times(gradient), None


def block_dots(vectors: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """vectors[rows] @ vectors[columns]' within each group, with no copy of a vector for each pair."""
    if not compiled_for(vectors):
        return vectors[rows] @ vectors[columns].mT
    left, right = torch.broadcast_tensors(rows[:, :, None], columns[:, None])
    dots = _PairDots.apply(vectors, left.flatten(), right.flatten())
    return dots.view(*rows.shape, -1)


class _PairDots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, left: Tensor, right: Tensor) -> Tensor:
        order = sorted_order(left)
        starts = offsets(torch.bincount(left, minlength=len(vectors)))
        cells = TensorRows(starts, right[order].int(), vectors.new_empty(len(left)), len(vectors))
        ctx.parts = vectors.detach(), cells, order
        return torch.empty_like(cells.values).index_copy_(0, order, cells.dots(vectors, vectors))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        vectors, cells, order = ctx.parts
        cells = cells.with_values(gradient[order])
        to_left = cells.times(vectors)
        to_right = cells.transposed().times(vectors)
        return to_left.add_(to_right), None, None
