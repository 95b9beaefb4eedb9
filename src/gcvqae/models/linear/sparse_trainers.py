"""Each item regressed on its nearest neighbours alone."""

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths, row_lengths, shortened
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.regression import Problem
from gcvqae.models.linear.columns import solve_columns
from gcvqae.models.linear.options import SLIM, SparseEASE
from gcvqae.models.trainer import Trainer
from gcvqae.scoring.weights import sparse_arrays
from gcvqae.support.settings import given

LONGEST_HISTORY = 2000


class _SparseTrainer[SparseOptions: (SparseEASE, SLIM)](Trainer[SparseOptions]):
    advice_when_too_big = "Set a smaller number of neighbours."
    shares_work = True

    def memory_needed(self, log: Log) -> float:
        return super().memory_needed(log) + 28.0 * len(log.items) * min(self.options.neighbours, len(log.items))

    def problem(self, matrix: csr_array) -> Problem:
        raise NotImplementedError

    def weights_for(self, log: Log) -> csr_array:
        return solve_columns(shortened(log.liked, LONGEST_HISTORY, self.run.seed), self.problem, self.run)

    def solve(self, log: Log) -> Arrays:
        return sparse_arrays("weights", self.weights_for(log))


class SparseEASETrainer(_SparseTrainer[SparseEASE]):
    def problem(self, matrix: csr_array) -> Problem:
        user_weights, ridge = self.options.penalties(matrix)
        return _problem(self.options, matrix, user_weights, ridge, lasso=0.0, non_negative=False)

    def weights_for(self, log: Log) -> csr_array:
        weights, scales = super().weights_for(log), self.options.item_scales(column_lengths(log.liked))
        weights.data *= scales.repeat(row_lengths(weights))
        weights.data /= scales[weights.indices]
        return weights


class SLIMTrainer(_SparseTrainer[SLIM]):
    """SLIM (Ning and Karypis, 2011): a non-negative elastic net for each item, with a zero diagonal."""

    def problem(self, matrix: csr_array) -> Problem:
        user_weights = np.ones(matrix.shape[0], np.float32)
        ridge = np.full(matrix.shape[1], given(self.options.l2), np.float32)
        return _problem(self.options, matrix, user_weights, ridge, lasso=self.options.l1, non_negative=True)


def _problem(
    options: SparseEASE | SLIM,
    matrix: csr_array,
    user_weights: np.ndarray,
    ridge: np.ndarray,
    lasso: float,
    non_negative: bool,
) -> Problem:
    n_users = column_lengths(matrix)
    # A cap on the work for each item keeps a fit linear in the log, even if hits neighbour everything.
    budgets = options.neighbours * (256 + 8 * n_users)
    # A few users cannot settle many weights, and in a long tail those would be most of the model.
    tenths = np.minimum(n_users + 1, 10)
    neighbours = np.minimum(np.ceil(tenths * options.neighbours / 10), matrix.shape[1]).astype(np.int64)
    return Problem(user_weights, ridge, lasso, non_negative, neighbours, budgets, options.sweeps, options.tolerance)
