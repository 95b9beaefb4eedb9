"""EASE (Steck, 2019), with the dropout of EDLAE and the degree scaling of DAN."""

from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from gcvqae.data.matrix import row_lengths
from gcvqae.kernels.dense import large_empty
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_spans
from gcvqae.models.base import Model, Options, holds_histories
from gcvqae.nn.sparse_weights import SparseWeights
from gcvqae.support.settings import Search, option
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Steps


class Ridge(Options):
    """The regression that the dense and the sparse form both solve."""

    l2: float = option(20.0, "Added to the diagonal of the Gram matrix.", Search(1, 500, log=True), gt=0)
    dropout: float = option(0.6, "p: adds G_ii p / (1 - p) to that diagonal.", Search(0, 0.85), ge=0, lt=1)
    user_damping: float = option(0.3, "b: a user counts as (history length)^-b.", Search(0, 0.8), ge=0, le=2)
    item_damping: float = option(0.1, "a: scales B_ij by (d_i / d_j)^a.", Search(0, 0.3), ge=-1, le=1)

    def penalties(self, matrix: csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Each user's weight, and each item's ridge."""
        user_weights = (np.maximum(row_lengths(matrix), 1) ** -self.user_damping).astype(np.float32)
        ridge = self.l2 + (matrix.T @ user_weights) * self.dropout / (1 - self.dropout)
        return user_weights, ridge.astype(np.float32)

    def item_scales(self, item_counts: Tensor) -> Tensor:
        return item_counts.clamp(min=1) ** self.item_damping


class EASE(Ridge):
    """A dense linear autoencoder, solved exactly."""

    name: ClassVar[str] = "ease"

    def build(self, n_users: int, n_items: int) -> "ItemSideEASE | UserSideEASE":
        return (UserSideEASE if 2 * n_users < n_items else ItemSideEASE)(self, n_users, n_items)


def gram_matrix(factor: SparseRows) -> Tensor:
    left, gram = factor.transposed(), large_empty((factor.width, factor.width), factor.device).zero_()

    def count(first: int, last: int) -> None:
        left.take(torch.arange(first, last, device=factor.device)).add_product(factor, gram[first:last])

    parallel_spans(count, factor.width, work=float(factor.lengths.square().sum()))
    return gram


def inverse_gram(factor: csr_array, diagonal: np.ndarray, device: torch.device) -> Tensor:
    """(factor' factor + diag(diagonal))^-1."""
    matrix = gram_matrix(SparseRows.of(factor, device))
    matrix.diagonal().add_(torch.from_numpy(diagonal).to(device))
    matrix, failed = torch.linalg.cholesky_ex(matrix)
    return matrix.fill_(torch.nan) if failed else torch.cholesky_inverse(matrix).T.contiguous()


class DenseInverse(Model[EASE]):
    advice_when_too_big = "Use the model sparse-ease, which grows with the log and not with its square."
    matrix: Tensor

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 4 * 4.0 * self.matrix.numel()

    def solve(self, matrix: csr_array) -> None:
        raise NotImplementedError

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        def epoch() -> Steps:
            self.solve(matrix)
            yield 1.0, {}

        return Learner(epoch)


class ItemSideEASE(DenseInverse):
    """B = I - P / diag(P), with P the inverse of the regularised Gram matrix."""

    def __init__(self, options: EASE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.register_buffer("matrix", torch.empty(n_items, n_items))

    def solve(self, matrix: csr_array) -> None:
        user_weights, ridge = self.options.penalties(matrix)
        inverse = inverse_gram(diags_array(user_weights**0.5) @ matrix, ridge, self.device)
        scales = self.options.item_scales(self.item_counts)
        self.matrix = inverse.div_(-inverse.diagonal() * scales).mul_(scales[:, None]).fill_diagonal_(0)

    def score(self, histories: SparseRows) -> Tensor:
        return histories.times(self.matrix)


class UserSideEASE(DenseInverse):
    """The same B by Woodbury's identity: P = R^-1 - F' K F, with F = U^1/2 X R^-1 and K only users x users."""

    outgoing: Tensor
    own_share: Tensor

    def __init__(self, options: EASE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.factor = SparseWeights(n_items, n_users)  # F'
        self.register_buffer("matrix", torch.empty(n_users, n_users))
        self.register_buffer("outgoing", torch.empty(n_items))
        self.register_buffer("own_share", torch.empty(n_items))

    def solve(self, matrix: csr_array) -> None:
        user_weights, ridge = self.options.penalties(matrix)
        half = (diags_array(ridge**-0.5) @ matrix.T @ diags_array(user_weights**0.5)).tocsr()
        self.matrix = inverse_gram(half, np.ones(self.n_users, np.float32), self.device)
        self.factor.set(diags_array(ridge**-0.5) @ half)
        blocks = map(self.factor.rows.take, torch.arange(self.n_items, device=self.device).split(1024))
        explained = torch.cat([f.row_sums(f.values * f.times(self.matrix)[f.rows, f.columns]) for f in blocks])
        diagonal = 1 / torch.from_numpy(ridge).to(self.device) - explained
        self.outgoing = 1 / (diagonal * self.options.item_scales(self.item_counts))
        self.own_share = explained / diagonal

    def settle(self) -> None:
        self.scales = self.options.item_scales(self.item_counts)

    def score(self, histories: SparseRows) -> Tensor:
        overlaps = self.matrix.new_zeros(len(histories), self.n_users)
        histories.scaled(self.scales).add_product(self.factor.rows, overlaps)
        scores = self.factor.rows.times(self.matrix @ overlaps.T).T.contiguous().mul_(self.outgoing)
        scores[histories.rows, histories.columns] -= histories.scaled(self.own_share).values  # B has a zero diagonal
        return scores

    def forget_users(self) -> None:
        raise holds_histories(self.options)
