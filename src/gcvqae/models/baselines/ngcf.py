"""Neural graph collaborative filtering (Wang et al., 2019)."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import block_array, csr_array
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from gcvqae.data.log import Log
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.graph import block_dots, spread
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.baselines.options import NGCF
from gcvqae.models.baselines.pairwise import PairSampler, PairwiseNetwork, ranking_loss
from gcvqae.models.baselines.scorer import NetworkScorer
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights
from gcvqae.training.layers import Dense, Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Learner
from gcvqae.training.optimiser import Optimiser, Steps
from gcvqae.training.run import Run
from gcvqae.training.step import Step


class Propagation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_sum = Dense(width, width)
        self.of_product = Dense(width, width)

    def forward(self, own: Tensor, incoming: Tensor) -> Tensor:
        """LeakyReLU((L + I) E W1 + (L E * E) W2), where `incoming` is L E."""
        message = self.of_sum(incoming + own).add_(self.of_product(incoming * own))
        return leaky_relu(message, 0.2, inplace=True)


def concatenated(layers: list[Tensor]) -> Tensor:
    return torch.cat([layers[0], *(normalize(layer, dim=-1) for layer in layers[1:])], -1)


class NGCFNetwork(PairwiseNetwork[NGCF]):
    new_user_rate = 0.03
    new_user_l2 = 0.2
    propagated: Tensor

    def __init__(self, options: NGCF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.nodes = Embedding(n_users + n_items, options.width, 0.05)  # users, then items
        self.rounds = nn.ModuleList(Propagation(options.width) for _ in range(options.layers))
        # Scoring needs these and not the graph.
        self.register_buffer("propagated", torch.zeros(options.layers + 1, n_users + n_items, options.width))

    def propagate(self, graph: TensorRows, step: Step | None = None) -> list[Tensor]:
        layers: list[Tensor] = [self.nodes.weight]
        for propagation in self.rounds:
            layer = propagation(layers[-1], spread(graph, layers[-1]))
            layers.append(layer if step is None else step.dropout(layer, self.options.dropout))
        return layers

    def prepare_to_score(self) -> None:
        self.item_layers = self.propagated[:, self.n_users :]
        self.items = concatenated(list(self.item_layers))

    def known_vectors(self, users: Tensor) -> Tensor:
        return concatenated(list(self.propagated[:, users]))

    def new_user_start(self, histories: TensorRows) -> Tensor:
        return self.items.new_zeros(len(histories), self.options.width)

    def completer(self, histories: TensorRows) -> Callable[[Tensor], Tensor]:
        """A new user hears from their items, and the items do not hear back."""
        edges = histories.unit_rows().scaled(self.item_counts.clamp(min=1).rsqrt())
        incoming = [edges.times(layer) for layer in self.item_layers[:-1]]

        def complete(own: Tensor) -> Tensor:
            layers = [own]
            for propagation, heard in zip(self.rounds, incoming, strict=True):
                layers.append(propagation(layers[-1], heard))
            return concatenated(layers)

        return complete

    def pair_scores(self, users: Tensor, items: Tensor, numbers: Tensor | None = None) -> Tensor:
        return users @ self.items[items].mT

    def all_scores(self, vectors: Tensor, users: Tensor | None = None) -> Tensor:
        return vectors @ self.items.T

    def item_vectors(self) -> Tensor:
        return self.items

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        graph = TensorRows.on(self.device, block_array([[None, matrix], [matrix.T, None]], format="csr"))  # A
        graph = graph.unit_rows().scaled(graph.lengths.clamp(min=1).rsqrt())  # L = D^-1/2 A D^-1/2
        sampler = PairSampler(matrix, self.device)

        def loss(groups: int, step: Step) -> Tensor:
            pairs = sampler.draw(groups, step)
            users = pairs.users
            items = pairs.items + self.n_users
            vectors = concatenated(self.propagate(graph, step))
            scores = block_dots(vectors, users, items)
            sizes = self.nodes.weight.square().sum(1)
            size = sizes[users].mean() + sizes[items].mean()
            misfit = ranking_loss(scores[..., :1], scores[..., 1:], pairs.usable).mean()
            return misfit + self.options.l2 * size

        optimiser = Optimiser(self, loss, self.options.learning_rate, run.random())
        learner = Learner.by_gradients(optimiser, lambda: sampler.batches(self.options.batch_size, shards=1))

        def epoch() -> Steps:
            yield from learner.epoch()
            with torch.no_grad():
                torch.stack(self.propagate(graph), out=self.propagated)

        return learner._replace(epoch=epoch)


class NGCFTrainer(NetworkTrainer[NGCF]):
    network = NGCFNetwork
    schedule = Schedule(max_epochs=60, patience=10, unvalidated_epochs=30, check_every=5, watched_users=600)

    def memory_needed(self, log: Log) -> float:
        propagated = (self.options.layers + 1) * sum(log.shape) * self.options.width
        return super().memory_needed(log) + 4.0 * 10 * propagated


class NGCFScorer(NetworkScorer[NGCF]):
    network_class = NGCFNetwork

    def count_users(self, weights: Weights) -> int:
        return len(weights.on_host("nodes.weight", None, None)) - self.n_items

    def shareable(self, sharing: Sharing) -> Arrays:
        """Only the items' nodes stay."""
        layers = [sharing.item_vectors(layer) for layer in self.network.item_layers]
        return {"nodes.weight": layers[0], "propagated": np.stack(layers)} | self.layers_named("rounds")
