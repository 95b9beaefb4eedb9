"""Training GC-VQAE, and going on from earlier weights."""

import math

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from gcvqae.data.log import Log
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.gcvqae.network import GCVQAENetwork
from gcvqae.models.gcvqae.options import GCVQAE
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.scoring.weights import Weights
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Network
from gcvqae.training.spectral import USER_FLOATS
from gcvqae.training.trace import Fit

_NEW_ITEM_PULL = 0.3  # any closer to its users, and a new item would top the lists of everyone like them


class GCVQAETrainer(NetworkTrainer[GCVQAE]):
    network = GCVQAENetwork
    schedule = Schedule(max_epochs=60, patience=6, unvalidated_epochs=30, averaging=0.8, watched_targets=5000)
    shares_work = True
    advice_when_too_big = "Set a smaller width, or use the model sparse-ease."

    def memory_needed(self, log: Log) -> float:
        user_floats, item_floats = (size * self.options.width for size in log.shape)
        return 4.0 * (5 * item_floats + min(user_floats, USER_FLOATS)) + 32.0 * len(log)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        if epochs:
            return self.fit(log, epochs).arrays
        return self._continued(log, earlier.arrays, math.ceil(earlier.trace.best_epoch / 2))

    def update(self, log: Log, earlier: Fit) -> Arrays:
        return self._continued(log, earlier.arrays, math.ceil(earlier.trace.best_epoch / 8))

    def _continued(self, log: Log, earlier: Arrays, epochs: int) -> Arrays:
        network = self.blank(log)
        Network.initialise(network, log.liked, self.run)  # with no spectral start, since only new items keep this one
        was_liked = torch.from_numpy(earlier["item_counts"] > 0).to(self.run.device)
        for name, weights in network.state_dict().items():
            if name != "item_counts":
                n_rows = len(was_liked) if name.startswith("items.") else len(weights)
                weights[:n_rows] = torch.from_numpy(Weights(earlier).on_host(name, n_rows, *weights.shape[1:]))
        is_new = network.item_counts > 0
        is_new[: len(was_liked)] &= ~was_liked
        _lean_towards_users(network, log.liked, is_new)
        table = network.items.weight.data
        normalize(table, out=table)  # averaging leaves rows a little inside the sphere
        return self.train(network, log, epochs).arrays


def _lean_towards_users(network: GCVQAENetwork, matrix: csr_array, is_new: Tensor) -> None:
    """Move each new item's vector towards those of its users, as their other items place them."""
    new = is_new.nonzero().squeeze(1)
    fans = matrix[:, new.cpu().numpy()].T.tocsr()
    users = np.unique(fans.indices)
    histories = TensorRows.on(network.device, matrix[users])
    user_vectors = network.mean(histories.masked(~is_new[histories.columns]))
    centres = TensorRows.on(network.device, fans[:, users]).times(user_vectors)
    table = network.items.weight.data
    table[new] = normalize(table[new] + _NEW_ITEM_PULL * normalize(centres))
