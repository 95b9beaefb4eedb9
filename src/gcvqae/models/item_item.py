"""What the linear item-item models share: scores are x B."""

from collections.abc import Iterator
from typing import Generic

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import entry_rows, keep_entries, row_lengths
from gcvqae.kernels.dense import scratch
from gcvqae.kernels.products import largest_cells, term_moments
from gcvqae.kernels.shortlist import Shortlist, rising, uses_shortlists
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, OptionsType
from gcvqae.nn.sparse_weights import SparseWeights
from gcvqae.training.loop import Epoch

LONGEST_HISTORY = 2000
_TIE_BREAK = 1e-7


def shortened(matrix: csr_array, random: torch.Generator) -> csr_array:
    """Very long histories thinned at random, because counting pairs takes the square of a history's length."""
    lengths = row_lengths(matrix)
    if lengths.max() <= LONGEST_HISTORY:
        return matrix
    draws = torch.rand(matrix.nnz, generator=random, device=random.device).cpu().numpy()
    return keep_entries(matrix, draws * lengths[entry_rows(matrix)] < LONGEST_HISTORY)


def neighbour_budgets(matrix: csr_array, neighbours: int) -> np.ndarray:
    """A cap on the work for each item that keeps a fit linear in the log, even if hits neighbour everything."""
    return neighbours * (256 + 8 * np.bincount(matrix.indices, minlength=matrix.shape[1]))


class ClosedForm(Model[OptionsType], Generic[OptionsType]):
    """A model that is solved in one go."""

    def solve(self, matrix: csr_array, random: torch.Generator) -> None:
        raise NotImplementedError

    def learner(self, matrix: csr_array, random: torch.Generator) -> Epoch:
        def epoch() -> Iterator[tuple[float, dict[str, Tensor]]]:
            self.solve(matrix, random)
            yield 1.0, {}

        return epoch


class NeighbourModel(ClosedForm[OptionsType], Generic[OptionsType]):
    """B is sparse. Popularity orders the items that a history has no weight for."""

    advice_when_too_big = "Set a smaller number of neighbours."
    neighbours: int

    def __init__(self, options: OptionsType, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.weights = SparseWeights(n_items, n_items)

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 28.0 * self.n_items * min(self.neighbours, self.n_items)

    def settle(self) -> None:
        self.tie_break = self.item_counts * (_TIE_BREAK / self.item_counts.max().clamp(min=1))

    def score(self, histories: SparseRows) -> Tensor:
        scores = scratch((len(histories), self.n_items), self.device).copy_(self.tie_break)
        return histories.add_product(self.weights.rows, scores)

    @property
    def has_shortlists(self) -> bool:
        return uses_shortlists(self.item_counts)

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        nothing = torch.empty(len(histories), 0, dtype=torch.int64)
        items, bounds = largest_cells(histories, self.weights.rows, nothing, size)
        items = rising(items)
        scores = term_moments(histories, self.weights.rows, items)[..., 1] + self.tie_break.take(items)
        return Shortlist(items, scores, (bounds[:, None] + 2 * _TIE_BREAK, torch.tensor(1e-12)))
