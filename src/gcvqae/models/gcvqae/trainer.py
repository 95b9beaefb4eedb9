"""Training GC-VQAE, and going on from earlier weights."""

import math
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from gcvqae.data.log import Log
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.gcvqae.network import GCVQAENetwork
from gcvqae.models.gcvqae.options import GCVQAE, LatentOptions
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.models.trainer import item_counts_of
from gcvqae.scoring.weights import Weights
from gcvqae.support.settings import given
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Network
from gcvqae.training.spectral import USER_FLOATS
from gcvqae.training.trace import Fit

_NEW_ITEM_PULL = 0.3  # any closer to its users, and a new item would top the lists of everyone like them
_OFF_ZERO = 1e-6  # for an item that neither attributes nor users place


class LatentTrainer[Latent: LatentOptions](NetworkTrainer[Latent]):
    shares_work = True
    advice_when_too_big = "Set a smaller width, or use the model sparse-ease."

    def memory_needed(self, log: Log) -> float:
        user_floats, item_floats = (size * given(self.options.width) for size in log.shape)
        return 4.0 * (5 * item_floats + min(user_floats, USER_FLOATS)) + 32.0 * len(log)

    def carried_over(self, log: Log, earlier: Arrays) -> Any:
        """A network with the earlier weights, and a first unit vector for each item that had no likes then."""
        network = self.blank(log)
        Network.initialise(network, log.liked, self.run)  # with no spectral start, since only new items keep this one
        n_earlier, n_kept = len(earlier["item_counts"]), min(len(earlier["item_counts"]), len(log.items))
        for name, weights in network.state_dict().items():
            if name.startswith("items."):
                weights[:n_kept] = torch.from_numpy(
                    Weights(earlier).on_host(name, n_earlier, *weights.shape[1:])[:n_kept]
                )
            elif name != "item_counts":
                weights[:] = torch.from_numpy(Weights(earlier).on_host(name, *weights.shape))
        is_new = network.item_counts > 0
        is_new[:n_kept] &= torch.from_numpy(earlier["item_counts"][:n_kept] == 0).to(self.run.device)
        table = network.items.weight.data
        normalize(table, out=table)  # averaging leaves rows a little inside the sphere
        _lean_towards_users(table, log.liked, is_new)
        return network

    def forgetting(self, log: Log, earlier: Fit, items: np.ndarray) -> Arrays:
        """No weight is a user's own, so the network stays. An item that nobody likes any more loses its vector."""
        counts = item_counts_of(log)
        arrays = {name: array for name, array in earlier.arrays.items() if "index" not in name} | counts
        for name in [name for name in arrays if name.startswith("items.")]:
            arrays[name] = arrays[name][items[: len(log.items)]]
            arrays[name][counts["item_counts"] == 0] = 0
        return arrays


class GCVQAETrainer(LatentTrainer[GCVQAE]):
    network = GCVQAENetwork
    schedule = Schedule(max_epochs=60, patience=6, unvalidated_epochs=30, averaging=0.8, watched_targets=5000)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        if epochs:
            return self.fit(log, epochs).arrays
        return self.train(self.carried_over(log, earlier.arrays), log, math.ceil(earlier.trace.best_epoch / 2)).arrays

    def update(self, log: Log, earlier: Fit) -> Arrays:
        return self.train(self.carried_over(log, earlier.arrays), log, math.ceil(earlier.trace.best_epoch / 8)).arrays


def _lean_towards_users(table: Tensor, matrix: csr_array, is_new: Tensor) -> None:
    """Move each new item's vector towards those of its users, as their other items place them."""
    new = is_new.nonzero().squeeze(1)
    fans = matrix[:, new.cpu().numpy()].T.tocsr()
    users = np.unique(fans.indices)
    histories = TensorRows.on(table.device, matrix[users])
    user_vectors = normalize(histories.masked(~is_new[histories.columns]).times(table))
    centres = TensorRows.on(table.device, fans[:, users]).times(user_vectors)
    table[new] = normalize(table[new] + _NEW_ITEM_PULL * normalize(centres) + _OFF_ZERO)
