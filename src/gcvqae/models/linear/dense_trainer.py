"""EASE, solved exactly by one inverse: of items x items or, if that is much smaller, of users x users."""

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths
from gcvqae.kernels.arrays import Arrays, to_numpy
from gcvqae.kernels.buffers import large_empty
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.kernels.torch_threads import torch_map
from gcvqae.models.linear.options import EASE
from gcvqae.models.trainer import Trainer
from gcvqae.scoring.weights import sparse_arrays
from gcvqae.support.threads import spans

_COPIES_OF_THE_INVERSE = 4
_PRODUCTS_PER_BLOCK = 1e7


class EASETrainer(Trainer[EASE]):
    advice_when_too_big = "Use the model sparse-ease, which grows with the log and not with its square."

    def memory_needed(self, log: Log) -> float:
        side = len(log.users) if _goes_by_users(log) else len(log.items)
        return super().memory_needed(log) + 4.0 * _COPIES_OF_THE_INVERSE * side**2

    def solve(self, log: Log) -> Arrays:
        user_weights, ridge = self.options.penalties(log.liked)
        weighted = diags_array(user_weights**0.5) @ log.liked
        scales = torch.from_numpy(self.options.item_scales(column_lengths(log.liked))).to(self.run.device)
        return (self._by_users if _goes_by_users(log) else self._by_items)(weighted, ridge, scales)

    def _by_items(self, weighted: csr_array, ridge: np.ndarray, scales: Tensor) -> Arrays:
        """B = I - P / diag(P), with P the inverse of the regularised Gram matrix."""
        inverse = _inverse_gram(weighted, ridge, self.run.device)
        inverse.div_(-inverse.diagonal() * scales).mul_(scales[:, None])
        return {"matrix": to_numpy(inverse.fill_diagonal_(0))}

    def _by_users(self, weighted: csr_array, ridge: np.ndarray, scales: Tensor) -> Arrays:
        """The same B by Woodbury's identity: P = R^-1 - F' K F, with F = U^1/2 X R^-1 and K only users x users."""
        device, root_inverse_ridge = self.run.device, diags_array(ridge**-0.5)
        half = (root_inverse_ridge @ weighted.T).tocsr()
        inverse = _inverse_gram(half, np.ones(half.shape[1], np.float32), device)
        factor = root_inverse_ridge @ half  # F'
        factor_rows = TensorRows.on(device, factor)

        def quadratic_forms(items: Tensor) -> Tensor:
            block = factor_rows.take(items)
            return block.row_sums(block.values * block.times(inverse)[block.rows, block.columns])

        explained = torch.cat([quadratic_forms(items) for items in torch.arange(len(ridge), device=device).split(1024)])
        diagonal = 1 / torch.from_numpy(ridge).to(device) - explained
        return sparse_arrays("factor", factor) | {
            "matrix": to_numpy(inverse),
            "outgoing": to_numpy(1 / (diagonal * scales)),
            "own_share": to_numpy(explained / diagonal),
        }


def _goes_by_users(log: Log) -> bool:
    return 2 * len(log.users) < len(log.items)


def _inverse_gram(factor: csr_array, diagonal: np.ndarray, device: torch.device) -> Tensor:
    """(factor' factor + diag(diagonal))^-1."""
    matrix = _gram_matrix(TensorRows.on(device, factor))
    matrix.diagonal().add_(torch.from_numpy(diagonal).to(device))
    matrix, failed = torch.linalg.cholesky_ex(matrix)
    return matrix.fill_(torch.nan) if failed else torch.cholesky_inverse(matrix).T.contiguous()


def _gram_matrix(factor: TensorRows) -> Tensor:
    left = factor.transposed()
    gram = large_empty((factor.width, factor.width), factor.device).zero_()

    def count(span: tuple[int, int]) -> None:
        left.take(torch.arange(*span, device=factor.device)).add_product(factor, gram[slice(*span)])

    n_products = float(factor.lengths.square().sum())
    torch_map(count, spans(factor.width, int(n_products / _PRODUCTS_PER_BLOCK)))
    return gram
