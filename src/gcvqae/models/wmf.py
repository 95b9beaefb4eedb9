"""Weighted matrix factorisation (Hu, Koren and Volinsky, 2008) as iALS, in the form of Rendle et al."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.ridge import improve_rows
from gcvqae.kernels.shortlist import DotIndex, Shortlist
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, Options
from gcvqae.nn.layers import Table
from gcvqae.support.settings import Search, given, option
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule, Steps

_TRAINING_STEPS = 3  # of conjugate gradients in each half sweep, from the last sweep's answer
_SCORING_STEPS = 12


class WMF(Options):
    """Alternating least squares on implicit feedback."""

    name: ClassVar[str] = "wmf"

    factors: int | None = option(None, "Dimensions of a vector.", Search(choices=(32, 64, 128, 256)), ge=1, le=4096)
    unobserved_weight: float | None = option(
        None, "a0: weight of every cell's square.", Search(0.01, 1, log=True), gt=0
    )
    l2: float | None = option(None, "Regularisation, scaled by each row's weight.", Search(1e-3, 0.05, log=True), gt=0)

    def suited_to(self, matrix: csr_array) -> dict[str, Any]:
        density = matrix.nnz / np.count_nonzero(row_lengths(matrix)) / matrix.shape[1]
        return {
            "factors": min(256, 2 ** round(math.log2(matrix.shape[1]) / 2 + 0.1)),
            "unobserved_weight": float(f"{1.3 * density**0.5:.2g}"),
            "l2": float(f"{0.062 * density**0.47:.2g}"),
        }

    def build(self, n_users: int, n_items: int) -> "WMFModel":
        return WMFModel(self, n_users, n_items)


class WMFModel(Model[WMF]):
    """Minimises sum over likes of (s - 1)^2, plus a0 times the sum of all s^2, plus l2 (d + a0 n) |row|^2 a row."""

    schedule = Schedule(max_epochs=24, patience=3, unvalidated_epochs=10)
    can_shortlist = True

    def __init__(self, options: WMF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.items = Table(n_items, given(options.factors), scale=0.1 / given(options.factors) ** 0.5)

    def training_bytes(self, matrix: csr_array) -> float:
        return 4.0 * given(self.options.factors) * 3 * (self.n_users + self.n_items) + 32.0 * matrix.nnz

    def improve(
        self, rows: Tensor, likes: SparseRows, others: Tensor, spread: Tensor, n_others: int, steps: int
    ) -> None:
        """Move each row towards its ridge solution. `spread` is the Gram matrix of `others`, which is diagonal."""
        a0 = given(self.options.unobserved_weight)
        ridges = given(self.options.l2) * (likes.lengths + a0 * n_others).float()
        improve_rows(rows, likes, others, a0 * spread, ridges, steps)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        by_user, by_item = (log := SparseRows.of(matrix, self.device)), log.transposed()
        n_active, items = len(by_user.filled_rows()), self.items.weight.data
        users, spread = items.new_zeros(self.n_users, items.shape[1]), align(items)

        def epoch() -> Steps:
            self.improve(users, by_user, items, spread, self.n_items, _TRAINING_STEPS)
            yield 0.5, {}
            self.improve(items, by_item, users, align(users, items), n_active, _TRAINING_STEPS)
            spread.copy_(align(items, users))
            yield 1.0, {}

        return Learner(epoch, [users, spread])

    def settle(self) -> None:
        self.spread = self.items.weight.data.square().sum(0)
        self.index = DotIndex(self.items.weight, torch.zeros_like(self.item_counts))

    def user_vectors(self, histories: SparseRows) -> Tensor:
        users = self.spread.new_zeros(len(histories), len(self.spread))
        self.improve(users, histories, self.items.weight.data, self.spread, self.n_items, _SCORING_STEPS)
        return users

    def item_vectors(self) -> Tensor:
        return self.items.weight

    def score(self, histories: SparseRows) -> Tensor:
        return self.items.scores(self.user_vectors(histories))

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        return self.index.shortlist(self.user_vectors(histories), histories, size)


def align(leader: Tensor, *followers: Tensor) -> Tensor:
    """Rotate tables together, which changes no score, until the leader's Gram matrix is diagonal. Returns it.

    Each row's system then costs O(factors) in place of O(factors^2), and has a good preconditioner.
    """
    spread, axes = torch.linalg.eigh((leader.T @ leader).nan_to_num().double())
    rotation = axes.float()
    for table in (leader, *followers):
        for block in table.split(8192):
            block.copy_(block @ rotation)
    return spread.float().clamp(min=0)
