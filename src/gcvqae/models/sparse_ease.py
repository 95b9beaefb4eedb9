"""EASE with each item regressed on its nearest neighbours alone."""

from typing import ClassVar

from scipy.sparse import csr_array

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.regression import Problem
from gcvqae.models.ease import Ridge
from gcvqae.models.item_item import NeighbourModel, neighbour_budgets
from gcvqae.support.settings import Search, option


class SparseEASE(Ridge):
    """A sparse linear autoencoder, with time and memory near-linear in the log."""

    name: ClassVar[str] = "sparse-ease"

    neighbours: int = option(200, "Weights kept for each item.", Search(choices=(100, 200, 400)), ge=1, le=5000)
    sweeps: int = option(8, "Most passes of coordinate descent over an item's weights.", ge=1, le=10000)
    tolerance: float = option(0.02, "Stop once no weight moves by this share of the largest.", ge=0, le=1)

    def build(self, n_users: int, n_items: int) -> "SparseEASEModel":
        return SparseEASEModel(self, n_users, n_items)


class SparseEASEModel(NeighbourModel[SparseEASE]):
    def __init__(self, options: SparseEASE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.neighbours = options.neighbours

    def problem(self, matrix: csr_array) -> Problem:
        options, budgets = self.options, neighbour_budgets(matrix, self.neighbours)
        user_weights, ridge = options.penalties(matrix)
        return Problem(user_weights, ridge, 0.0, False, self.neighbours, budgets, options.sweeps, options.tolerance)

    def rescale(self, weights: csr_array) -> None:
        scales = self.options.item_scales(self.item_counts).cpu().numpy()
        weights.data *= scales.repeat(row_lengths(weights))
        weights.data /= scales[weights.indices]
