"""Neural graph collaborative filtering (Wang et al., 2019)."""

from collections.abc import Callable
from typing import ClassVar

import torch
from scipy.sparse import block_array, csr_array
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, normalize

from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.graph import block_dots, spread
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Options
from gcvqae.models.pairwise import PairSampler, PairwiseModel, ranking_loss
from gcvqae.nn.layers import Dense, Table
from gcvqae.nn.step import Step
from gcvqae.support.settings import Search, option
from gcvqae.training.descent import Descent
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule, Steps


class NGCF(Options):
    """Vectors propagated over the graph of users and items."""

    name: ClassVar[str] = "ngcf"

    width: int = option(64, "Dimensions of each layer.", Search(choices=(32, 64, 128)), ge=1, le=1024)
    layers: int = option(3, "Rounds of propagation.", Search(choices=(1, 2, 3)), ge=1, le=8)
    dropout: float = option(0.1, "Message dropout.", Search(0, 0.4), ge=0, lt=1)
    l2: float = option(0.003, "Regularisation of the vectors that a step uses.", Search(1e-5, 0.03, log=True), ge=0)
    learning_rate: float = option(0.03, "Adam's step size.", Search(3e-3, 0.1, log=True), gt=0)
    batch_size: int = option(65536, "Likes in a step. A step crosses the whole graph, so it is large.", ge=1, le=2**22)

    def build(self, n_users: int, n_items: int) -> "NGCFModel":
        return NGCFModel(self, n_users, n_items)


class Propagation(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_sum, self.of_product = Dense(width, width), Dense(width, width)

    def forward(self, own: Tensor, incoming: Tensor) -> Tensor:
        """LeakyReLU((L + I) E W1 + (L E * E) W2), where `incoming` is L E."""
        return leaky_relu(self.of_sum(incoming + own).add_(self.of_product(incoming * own)), 0.2, inplace=True)


def concatenated(layers: list[Tensor]) -> Tensor:
    return torch.cat([layers[0], *(normalize(layer, dim=-1) for layer in layers[1:])], -1)


class NGCFModel(PairwiseModel[NGCF]):
    schedule = Schedule(max_epochs=60, patience=10, unvalidated_epochs=30, check_every=5, watched_users=600)
    new_user_rate, new_user_l2 = 0.03, 0.2
    propagated: Tensor

    def __init__(self, options: NGCF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.nodes = Table(n_users + n_items, options.width, 0.05)  # users, then items
        self.rounds = nn.ModuleList(Propagation(options.width) for _ in range(options.layers))
        # Scoring needs these and not the graph.
        self.register_buffer("propagated", torch.zeros(options.layers + 1, n_users + n_items, options.width))

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 4.0 * 10 * self.propagated.numel()

    def propagate(self, graph: SparseRows, step: Step | None = None) -> list[Tensor]:
        layers: list[Tensor] = [self.nodes.weight]
        for propagation in self.rounds:
            layer = propagation(layers[-1], spread(graph, layers[-1]))
            layers.append(layer if step is None else step.dropout(layer, self.options.dropout))
        return layers

    def settle(self) -> None:
        self.item_layers = self.propagated[:, self.n_users :]
        self.items = concatenated(list(self.item_layers))

    def known_vectors(self, users: Tensor) -> Tensor:
        return concatenated(list(self.propagated[:, users]))

    def new_user_start(self, histories: SparseRows) -> Tensor:
        return self.items.new_zeros(len(histories), self.options.width)

    def completer(self, histories: SparseRows) -> Callable[[Tensor], Tensor]:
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
        return all_dots(vectors, self.items)

    def item_vectors(self) -> Tensor:
        return self.items

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        graph = SparseRows.of(block_array([[None, matrix], [matrix.T, None]], format="csr"), self.device)
        graph = graph.unit_rows().scaled(graph.lengths.clamp(min=1).rsqrt())  # L = D^-1/2 A D^-1/2
        sampler = PairSampler(matrix, self.device)

        def loss(groups: int, step: Step) -> Tensor:
            pairs = sampler.draw(groups, step)
            users, items = pairs.users, pairs.items + self.n_users
            scores = block_dots(concatenated(self.propagate(graph, step)), users, items)
            sizes = self.nodes.weight.square().sum(1)
            size = sizes[users].mean() + sizes[items].mean()
            return ranking_loss(scores[..., :1], scores[..., 1:], pairs.usable).mean() + self.options.l2 * size

        descent = Descent(self, loss, self.options.learning_rate, run.random())
        learner = descent.learner(lambda: sampler.batches(self.options.batch_size, shards=1))

        def epoch() -> Steps:
            yield from learner.epoch()
            with torch.no_grad():
                torch.stack(self.propagate(graph), out=self.propagated)

        return learner._replace(epoch=epoch)

    def forget_users(self) -> None:
        self.nodes.weight.data[: self.n_users] = self.propagated[:, : self.n_users] = 0
