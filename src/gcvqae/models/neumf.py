"""NeuMF (He et al., 2017): a product branch and a ReLU tower, joined by one linear layer."""

from typing import ClassVar

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import softplus

from gcvqae.models.base import Options
from gcvqae.models.pairwise import NEGATIVES, PairSampler, UserTableModel
from gcvqae.nn.layers import Dense, Table
from gcvqae.nn.step import Step
from gcvqae.support.settings import Search, option
from gcvqae.training.descent import Descent
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule


class NeuMF(Options):
    """Neural matrix factorisation."""

    name: ClassVar[str] = "neumf"

    factors: int = option(64, "Size of the product branch; the tower is 4, 2 and 1 times it.", ge=1, le=1024)
    l2: float = option(0.01, "Regularisation of the vectors that a step uses.", Search(1e-4, 0.1, log=True), ge=0)
    vector_rate: float = option(0.1, "Adagrad's step size for the vectors.", Search(0.02, 0.3, log=True), gt=0)
    learning_rate: float = option(1e-3, "Adam's step size for the layers.", gt=0)
    batch_size: int = option(2048, "Likes in a step. Each has four negatives.", ge=1, le=2**20)

    def build(self, n_users: int, n_items: int) -> "NeuMFModel":
        return NeuMFModel(self, n_users, n_items)


class NeuMFModel(UserTableModel[NeuMF]):
    schedule = Schedule(max_epochs=30, patience=6, unvalidated_epochs=15, check_every=3, watched_users=400)
    new_user_rate, new_user_l2 = 0.03, 0.2

    def __init__(self, options: NeuMF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        factors = options.factors
        self.branches = [factors, 2 * factors]  # a row holds the product branch's vector, then the tower's
        self.users, self.items = (Table(rows, 3 * factors, 0.05, options.vector_rate) for rows in (n_users, n_items))
        # The first layer acts on the joined vectors, so it is a sum of two halves that need computing only once each.
        self.user_half, self.item_half = Dense(2 * factors, 2 * factors), Dense(2 * factors, 2 * factors)
        self.second = Dense(2 * factors, factors)
        self.product_weights, self.tower_output = nn.Parameter(torch.ones(factors)), Dense(factors, 1)

    def settle(self) -> None:
        super().settle()
        self.item_parts = [part.detach() for part in self.split_items(self.items.weight.data)]

    def split_items(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        product, tower = vectors.split(self.branches, -1)
        return product, self.item_half(tower)

    def join(self, users: Tensor, item_product: Tensor, item_tower: Tensor) -> Tensor:
        product, tower = users.split(self.branches, -1)
        hidden = (self.user_half(tower)[:, :, None] + item_tower[:, None]).relu_()
        return (product * self.product_weights) @ item_product.mT + self.tower_output(self.second(hidden).relu_())[
            ..., 0
        ]

    def pair_scores(self, users: Tensor, items: Tensor, numbers: Tensor | None = None) -> Tensor:
        return self.join(users, *(part[items] for part in self.item_parts))

    def pair_loss(self, liked: Tensor, others: Tensor, usable: Tensor) -> Tensor:
        return softplus(-liked).mean(-1) + NEGATIVES * (softplus(others) * usable).mean(-1)

    def item_vectors(self) -> Tensor:
        return self.items.weight

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        sampler = PairSampler(matrix, self.device)

        def loss(groups: int, step: Step) -> Tensor:
            pairs = sampler.draw(groups, step)
            users, items = self.users.gather(pairs.users, step), self.items.gather(pairs.items, step)
            scores = self.join(users, *self.split_items(items))
            size = users.square().sum(-1).mean() + items.square().sum(-1).mean()
            return self.pair_loss(scores[..., :1], scores[..., 1:], pairs.usable).mean() + self.options.l2 * size

        descent = Descent(self, loss, self.options.learning_rate, run.random())
        return descent.learner(lambda: sampler.batches(self.options.batch_size, shards=4))

    def forget_users(self) -> None:
        self.users.weight.data[:] = self.mean_user
        self.users.squares.fill_(1)
