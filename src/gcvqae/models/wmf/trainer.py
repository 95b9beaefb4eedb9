"""Alternating least squares."""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.log import Log
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.models.wmf.options import WMF
from gcvqae.models.wmf.scorer import improve
from gcvqae.support.settings import given
from gcvqae.training.layers import Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Learner, Network
from gcvqae.training.optimiser import Steps
from gcvqae.training.run import Run

_TRAINING_STEPS = 3  # of conjugate gradients in each half sweep, from the last sweep's answer


class Factors(Network[WMF]):
    def __init__(self, options: WMF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.items = Embedding(n_items, given(options.factors), scale=0.1 / given(options.factors) ** 0.5)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        by_user = TensorRows.on(self.device, matrix)
        by_item, n_active = by_user.transposed(), len(by_user.filled_rows())
        items = self.items.weight.data
        users, spread = items.new_zeros(self.n_users, items.shape[1]), _align(items)

        def epoch() -> Steps:
            improve(self.options, users, by_user, items, spread, self.n_items, _TRAINING_STEPS)
            yield 0.5, {}
            improve(self.options, items, by_item, users, _align(users, items), n_active, _TRAINING_STEPS)
            spread.copy_(_align(items, users))
            yield 1.0, {}

        return Learner(epoch, [users, spread])


class WMFTrainer(NetworkTrainer[WMF]):
    network = Factors
    schedule = Schedule(max_epochs=24, patience=3, unvalidated_epochs=10)

    def memory_needed(self, log: Log) -> float:
        return 4.0 * given(self.options.factors) * 3 * sum(log.shape) + 32.0 * len(log)


def _align(leader: Tensor, *followers: Tensor) -> Tensor:
    """Rotate tables together, which changes no score, until the leader's Gram matrix is diagonal. Returns it.

    Each row's system then costs O(factors) in place of O(factors^2), and has a good preconditioner.
    """
    spread, axes = torch.linalg.eigh((leader.T @ leader).nan_to_num().double())
    rotation = axes.float()
    for table in (leader, *followers):
        for block in table.split(8192):
            block.copy_(block @ rotation)
    return spread.float().clamp(min=0)
