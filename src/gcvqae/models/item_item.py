"""What the sparse item-item models share: each item is regressed on its neighbours, and scores are x B."""

from typing import Generic

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import keep_entries, row_lengths
from gcvqae.kernels.dense import scratch
from gcvqae.kernels.products import largest_cells, term_moments
from gcvqae.kernels.regression import Problem
from gcvqae.kernels.shortlist import Shortlist, rising
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, OptionsType
from gcvqae.nn.sparse_weights import SparseWeights
from gcvqae.training.columns import solve_columns
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Steps

LONGEST_HISTORY = 2000
_TIE_BREAK = 1e-7


def shortened(matrix: csr_array, seed: int) -> csr_array:
    """Very long histories thinned at random, because counting pairs takes the square of a history's length."""
    lengths = row_lengths(matrix)
    if lengths.max() <= LONGEST_HISTORY:
        return matrix
    draws = np.random.default_rng(seed).random(matrix.nnz, np.float32)
    return keep_entries(matrix, draws * lengths.astype(np.float32).repeat(lengths) < LONGEST_HISTORY)


def neighbour_budgets(matrix: csr_array, neighbours: int) -> np.ndarray:
    """A cap on the work for each item that keeps a fit linear in the log, even if hits neighbour everything."""
    return neighbours * (256 + 8 * np.bincount(matrix.indices, minlength=matrix.shape[1]))


class NeighbourModel(Model[OptionsType], Generic[OptionsType]):
    """B is sparse. Popularity orders the items that a history has no weight for."""

    advice_when_too_big = "Set a smaller number of neighbours."
    shares_work = can_shortlist = True
    neighbours: int

    def __init__(self, options: OptionsType, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.weights = SparseWeights(n_items, n_items)

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 28.0 * self.n_items * min(self.neighbours, self.n_items)

    def problem(self, matrix: csr_array) -> Problem:
        raise NotImplementedError

    def rescale(self, weights: csr_array) -> None:
        """Change B, in place, once it is solved."""

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        def epoch() -> Steps:
            weights = yield from solve_columns(shortened(matrix, run.seed), self.problem, run)
            self.rescale(weights)
            self.weights.set(weights)

        return Learner(epoch)

    def settle(self) -> None:
        self.tie_break = self.item_counts * (_TIE_BREAK / self.item_counts.max().clamp(min=1))

    def score(self, histories: SparseRows) -> Tensor:
        scores = scratch((len(histories), self.n_items), self.device).copy_(self.tie_break)
        return histories.add_product(self.weights.rows, scores)

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        nothing = torch.empty(len(histories), 0, dtype=torch.int64)
        items, bounds = largest_cells(histories, self.weights.rows, nothing, size)
        items = rising(items)
        scores = term_moments(histories, self.weights.rows, items)[..., 1] + self.tie_break.take(items)
        return Shortlist(items, scores, (bounds[:, None] + 2 * _TIE_BREAK, torch.tensor(1e-12)))
