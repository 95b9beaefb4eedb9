"""EASE with each item regressed on its nearest neighbours alone."""

from typing import ClassVar

import torch
from scipy.sparse import csr_array

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.regression import Problem, regress_on_neighbours
from gcvqae.models.ease import Ridge
from gcvqae.models.item_item import NeighbourModel, neighbour_budgets, shortened
from gcvqae.options import Search, option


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

    def solve(self, matrix: csr_array, random: torch.Generator) -> None:
        options, matrix = self.options, shortened(matrix, random)
        budgets = neighbour_budgets(matrix, self.neighbours)
        problem = Problem(
            *options.penalties(matrix), 0.0, False, self.neighbours, budgets, options.sweeps, options.tolerance
        )
        weights, scales = regress_on_neighbours(matrix, problem), options.item_scales(self.item_counts).cpu().numpy()
        weights.data *= scales.repeat(row_lengths(weights))
        weights.data /= scales[weights.indices]
        self.weights.set(weights)
