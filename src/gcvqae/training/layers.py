"""Weights that start from a generator of ours, so the caller's random state is never touched."""

from typing import Any

import torch
from torch import Tensor, nn

from gcvqae.kernels.buffers import large_empty
from gcvqae.kernels.row_updates import GradientTerm
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.training.step import Step


class Layer(nn.Module):
    def reset(self, random: torch.Generator) -> None:
        """Draw the starting weights."""
        raise NotImplementedError

    def absorb(self, tally: Tensor) -> None:
        """Learn from what the layer left in a step's `tallies`, which is not a gradient."""
        raise NotImplementedError


def glorot_scale(inputs: int, outputs: int) -> float:
    return (2 / (inputs + outputs)) ** 0.5


class Dense(Layer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def reset(self, random: torch.Generator) -> None:
        self.weight.data.normal_(0, glorot_scale(*self.weight.shape), generator=random)
        self.bias.data.zero_()

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class Embedding(Layer):
    """One vector per item or user. Its sparse uses leave their gradient on the step, as terms.

    With a `rate`, training updates only the touched rows, by Adagrad. Without one, Adam updates the whole table.
    """

    squares: Tensor

    def __init__(
        self, rows: int, width: int, scale: float | None = None, rate: float | None = None, on_sphere: bool = False
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(large_empty((rows, width), torch.get_default_device()))
        self.scale = glorot_scale(rows, width) if scale is None else scale
        self.rate = rate
        self.on_sphere = on_sphere
        self.register_buffer("squares", torch.zeros(rows) if rate else None)  # saved, so that an update can go on

    def reset(self, random: torch.Generator) -> None:
        weight = self.weight.data.normal_(0, self.scale, generator=random)
        if self.on_sphere:
            nn.functional.normalize(weight, out=weight)

    def pool(self, rows: TensorRows, step: Step | None = None) -> Tensor:
        """rows @ table."""
        if step is None:
            return rows.times(self.weight)
        return _Pool.apply(self.weight, rows.values, rows, step.gradient_terms[self])

    def gather(self, numbers: Tensor, step: Step | None = None) -> Tensor:
        """table[numbers]."""
        if step is None:
            return nn.functional.embedding(numbers, self.weight.detach())
        one_hot = TensorRows.ones_at(numbers.reshape(-1, 1), len(self.weight))
        return self.pool(one_hot, step).unflatten(0, numbers.shape)

    def mean_of_trained(self) -> Tensor:
        """The mean of the rows that have had an update."""
        trained = (self.squares > 0).float()
        return trained @ self.weight.detach() / trained.sum().clamp(min=1)

    def dots(self, queries: Tensor, cells: TensorRows, step: Step) -> Tensor:
        """queries[row] . table[column] for each of the cells."""
        return _Dots.apply(self.weight, queries, cells, step.gradient_terms[self])


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, values: Tensor, rows: TensorRows, terms: list[GradientTerm]) -> Tensor:
        ctx.parts = table, rows, terms
        return rows.times(table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, rows, terms = ctx.parts
        terms.append(GradientTerm(rows, gradient))
        to_values = rows.dots(gradient, table) if ctx.needs_input_grad[1] else None
        return None, to_values, None, None


class _Dots(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, queries: Tensor, cells: TensorRows, terms: list[GradientTerm]) -> Tensor:
        ctx.parts = table, queries.detach(), cells, terms
        return cells.dots(queries, table)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, queries, cells, terms = ctx.parts
        weighted = cells.with_values(gradient)
        terms.append(GradientTerm(weighted, queries))
        return None, weighted.times(table), None, None
