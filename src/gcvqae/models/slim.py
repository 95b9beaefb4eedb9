"""SLIM (Ning and Karypis, 2011): a non-negative elastic net for each item, with a zero diagonal."""

from typing import Any, ClassVar

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.regression import Problem
from gcvqae.models.base import Options
from gcvqae.models.item_item import NeighbourModel, neighbour_budgets
from gcvqae.support.settings import Search, given, option


class SLIM(Options):
    """Sparse, non-negative item-item weights."""

    name: ClassVar[str] = "slim"

    l2: float | None = option(None, "The loss has l2 |w|^2 / 2.", Search(10, 1000, log=True), ge=0)
    l1: float = option(0.5, "The loss has l1 |w|.", Search(0.05, 5, log=True), ge=0)
    neighbours: int = option(300, "Candidate items for each item, by cosine, as in the paper's fsSLIM.", ge=1, le=10**5)
    sweeps: int = option(13, "Most passes of coordinate descent over an item's weights.", ge=1, le=10000)
    tolerance: float = option(0.05, "Stop once no weight moves by this share of the largest.", ge=0, le=1)

    def suited_to(self, matrix: csr_array) -> dict[str, Any]:
        return {"l2": round(min(150, 0.04 * np.count_nonzero(row_lengths(matrix))), 1)}

    def build(self, n_users: int, n_items: int) -> "SLIMModel":
        return SLIMModel(self, n_users, n_items)


class SLIMModel(NeighbourModel[SLIM]):
    def __init__(self, options: SLIM, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.neighbours = min(options.neighbours, n_items)

    def problem(self, matrix: csr_array) -> Problem:
        options, budgets = self.options, neighbour_budgets(matrix, self.neighbours)
        ones, ridge = np.ones(self.n_users, np.float32), np.full(self.n_items, given(options.l2), np.float32)
        return Problem(ones, ridge, options.l1, True, self.neighbours, budgets, options.sweeps, options.tolerance)
