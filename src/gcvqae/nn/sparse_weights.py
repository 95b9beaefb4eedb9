"""A sparse matrix among a model's weights."""

from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.kernels.sparse import SparseRows


class SparseWeights(nn.Module):
    starts: Tensor
    columns: Tensor
    values: Tensor

    def __init__(self, n_rows: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.register_buffer("starts", torch.zeros(n_rows + 1, dtype=torch.int64))
        self.register_buffer("columns", torch.empty(0, dtype=torch.int32))
        self.register_buffer("values", torch.empty(0))
        self.register_load_state_dict_pre_hook(SparseWeights._make_room)

    def set(self, matrix: csr_array) -> None:
        rows = SparseRows.of(matrix, self.starts.device)
        self.starts, self.columns, self.values = rows.starts, rows.columns, rows.values

    @property
    def rows(self) -> SparseRows:
        return SparseRows(self.starts, self.columns, self.values, self.width)

    def _make_room(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        starts, columns, values = (state[prefix + name] for name in ("starts", "columns", "values"))
        SparseRows(starts, columns, values, self.width).check()
        self.columns, self.values = self.columns.new_empty(len(columns)), self.values.new_empty(len(values))
