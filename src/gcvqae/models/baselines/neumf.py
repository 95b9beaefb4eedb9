"""NeuMF (He et al., 2017): a product branch and a ReLU tower, joined by one linear layer."""

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import softplus

from gcvqae.kernels.arrays import Arrays, to_numpy
from gcvqae.models.baselines.options import NeuMF
from gcvqae.models.baselines.pairwise import NEGATIVES, PairSampler, UserTableNetwork, squared_size
from gcvqae.models.baselines.scorer import NetworkScorer
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.scoring.sharing import Sharing
from gcvqae.training.layers import Dense, Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Learner
from gcvqae.training.optimiser import Optimiser
from gcvqae.training.run import Run
from gcvqae.training.step import Step


class NeuMFNetwork(UserTableNetwork[NeuMF]):
    new_user_rate = 0.03
    new_user_l2 = 0.2

    def __init__(self, options: NeuMF, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        factors = options.factors
        self.branches = [factors, 2 * factors]  # a row holds the product branch's vector, then the tower's
        self.users = Embedding(n_users, 3 * factors, 0.05, options.vector_rate)
        self.items = Embedding(n_items, 3 * factors, 0.05, options.vector_rate)
        # The first layer acts on the joined vectors, so it is a sum of two halves that need computing only once each.
        self.user_half = Dense(2 * factors, 2 * factors)
        self.item_half = Dense(2 * factors, 2 * factors)
        self.second = Dense(2 * factors, factors)
        self.product_weights = nn.Parameter(torch.ones(factors))
        self.tower_output = Dense(factors, 1)

    def prepare_to_score(self) -> None:
        super().prepare_to_score()
        self.item_parts = [part.detach() for part in self.split_items(self.items.weight.data)]

    def split_items(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        product, tower = vectors.split(self.branches, -1)
        return product, self.item_half(tower)

    def join(self, users: Tensor, item_product: Tensor, item_tower: Tensor) -> Tensor:
        product, tower = users.split(self.branches, -1)
        hidden = (self.user_half(tower)[:, :, None] + item_tower[:, None]).relu_()
        of_tower = self.tower_output(self.second(hidden).relu_())[..., 0]
        return (product * self.product_weights) @ item_product.mT + of_tower

    def pair_scores(self, users: Tensor, items: Tensor, numbers: Tensor | None = None) -> Tensor:
        product, tower = self.item_parts
        return self.join(users, product[items], tower[items])

    def pair_loss(self, liked: Tensor, others: Tensor, usable: Tensor) -> Tensor:
        return softplus(-liked).mean(-1) + NEGATIVES * (softplus(others) * usable).mean(-1)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        sampler = PairSampler(matrix, self.device)

        def loss(groups: int, step: Step) -> Tensor:
            pairs, users, items = self.drawn(sampler, groups, step)
            scores = self.join(users, *self.split_items(items))
            size = squared_size(users, items)
            misfit = self.pair_loss(scores[..., :1], scores[..., 1:], pairs.usable).mean()
            return misfit + self.options.l2 * size

        optimiser = Optimiser(self, loss, self.options.learning_rate, run.random())
        return Learner.by_gradients(optimiser, lambda: sampler.batches(self.options.batch_size, shards=4))


class NeuMFTrainer(NetworkTrainer[NeuMF]):
    network = NeuMFNetwork
    schedule = Schedule(max_epochs=30, patience=6, unvalidated_epochs=15, check_every=3, watched_users=400)


class NeuMFScorer(NetworkScorer[NeuMF]):
    network_class = NeuMFNetwork

    def shareable(self, sharing: Sharing) -> Arrays:
        """The users' mean, which a new user starts from, takes the place of them all."""
        return (
            self.shared_embedding("items", sharing.item_vectors(self.network.items.weight))
            | self.shared_embedding("users", to_numpy(self.network.mean_user[None]))
            | self.layers_named("user_half", "item_half", "second", "product_weights", "tower_output")
        )
