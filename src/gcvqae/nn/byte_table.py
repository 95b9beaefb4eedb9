"""A table whose rows each lie on a grid of 255 steps.

A lone query spends its time reading the table, so it reads a copy in bytes, a quarter of the size. The rounding is in
the weights themselves, so that copy gives the same scores as they do.
"""

from functools import cached_property

import torch
from torch import Tensor

from gcvqae.kernels.dense import FEW_QUERIES, all_dots
from gcvqae.kernels.jit import compiled_for
from gcvqae.nn.layers import Table

_BLOCK_ROWS = 2048


def _steps(rows: Tensor) -> Tensor:
    return rows.abs().amax(1, keepdim=True).clamp_(min=1e-30) / 127


class ByteTable(Table):
    def round(self) -> None:
        """Call once training has ended."""
        for rows in self.weight.data.split(_BLOCK_ROWS):
            steps = _steps(rows)
            rows.div_(steps).round_().mul_(steps)
        self.forget_bytes()

    def forget_bytes(self) -> None:
        vars(self).pop("_bytes", None)

    @cached_property
    def _bytes(self) -> tuple[Tensor, Tensor]:
        blocks = self.weight.data.split(_BLOCK_ROWS)
        steps = list(map(_steps, blocks))
        levels = [(rows / step).round_().to(torch.int8) for rows, step in zip(blocks, steps, strict=True)]
        return torch.cat(levels), torch.cat(steps)[:, 0]

    def biased_scores(self, queries: Tensor, bias: Tensor) -> Tensor:
        if not compiled_for(queries) or len(queries) > FEW_QUERIES:
            return self.scores(queries, bias)
        levels, steps = self._bytes
        return torch.addcmul(bias, all_dots(queries, levels), steps)
