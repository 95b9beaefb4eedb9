"""The collaborative denoising autoencoder (Wu et al., 2016)."""

from typing import ClassVar

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import softplus

from gcvqae.kernels.dense import pick
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, Options
from gcvqae.nn.layers import Table
from gcvqae.nn.negatives import NegativeSampler
from gcvqae.nn.step import Step
from gcvqae.support.settings import Search, option
from gcvqae.training.batches import Shard, shuffled_batches
from gcvqae.training.descent import Descent
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule

_BIAS_RATE = 0.01


class CDAE(Options):
    """A denoising autoencoder with one hidden layer and an input node for each user."""

    name: ClassVar[str] = "cdae"

    hidden: int = option(200, "Hidden units.", Search(choices=(50, 100, 200, 400)), ge=1, le=8192)
    corruption: float = option(0.5, "Share of the input dropped in training.", Search(0.2, 0.9), ge=0, lt=1)
    user_dropout: float = option(0.5, "How often a user's own node is dropped, as it is for a new user.", ge=0, le=1)
    negative_weight: float = option(0.2, "Weight of an item that is not liked.", Search(0.02, 1, log=True), gt=0)
    l2: float = option(0.01, "Regularisation of the vectors that a step uses.", Search(1e-3, 1, log=True), ge=0)
    negatives: int = option(512, "Items sampled to stand for those.", ge=1, le=2**20)
    learning_rate: float = option(0.03, "Adagrad's step size.", Search(0.005, 0.1, log=True), gt=0)
    batch_size: int = option(256, "Users in a step.", ge=1, le=65536)

    def build(self, n_users: int, n_items: int) -> "CDAEModel":
        return CDAEModel(self, n_users, n_items)


class CDAEModel(Model[CDAE]):
    schedule = Schedule(max_epochs=100, patience=10, unvalidated_epochs=40)

    def __init__(self, options: CDAE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.input, self.output = (Table(n_items, options.hidden, 0.01, options.learning_rate) for _ in range(2))
        self.users = Table(n_users, options.hidden, 0.0, options.learning_rate)
        self.hidden_bias, self.output_bias = (nn.Parameter(torch.zeros(size)) for size in (options.hidden, n_items))

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        odds = (self.item_counts + 0.5) / (self.n_users - self.item_counts + 0.5) / self.options.negative_weight
        self.output_bias.data.copy_(odds.log())

    def encode(self, x: SparseRows, user_nodes: Tensor | float, step: Step | None = None) -> Tensor:
        """z = f(W x + v_u + b), with x of unit length so that long histories do not saturate it."""
        return torch.tanh(self.input.pool(x, step) + user_nodes + self.hidden_bias)

    def user_vectors(self, histories: SparseRows) -> Tensor:
        return self.encode(histories.unit_rows(), 0)

    def item_vectors(self) -> Tensor:
        return self.output.weight

    def score(self, histories: SparseRows) -> Tensor:
        return self.output.scores(self.user_vectors(histories), self.output_bias)

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        return self.output.scores(self.encode(histories.unit_rows(), self.users.gather(users)), self.output_bias)

    def loss(self, histories: SparseRows, users: Tensor, sampler: NegativeSampler, step: Step) -> Tensor:
        """The logistic loss of every item, given a corrupted input."""
        options = self.options
        nodes = self.users.gather(users, step) * (step.uniform(len(users), 1) >= options.user_dropout)
        z = self.encode(step.drop_entries(histories.unit_rows(), options.corruption), nodes, step)
        negatives = sampler.draw(histories, 1, step)
        items, chances = negatives.items[0], negatives.chances[0]
        liked = self.output.dots(z, histories, step) + pick(self.output_bias, histories.columns)
        closed = negatives.without_own(torch.zeros_like(negatives.chances), len(users))[0]
        others = torch.addmm(closed + pick(self.output_bias, items), z, self.output.gather(items, step).T)
        misfit = softplus(-liked).sum() + options.negative_weight * softplus(others).sum(0) @ (1 / chances)
        return (misfit + options.l2 * (z.square().sum() + nodes.square().sum())) / len(users)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        log, random = SparseRows.of(matrix, self.device), run.random()
        sampler = NegativeSampler(self.item_counts, self.options.negatives, 0, random)

        def loss(shard: Shard, step: Step) -> Tensor:
            return self.loss(shard.histories(log), shard.users, sampler, step)

        def batches() -> list[list[Shard]]:
            sampler.shuffle()
            return shuffled_batches(log, self.options.batch_size, random, shards=2)

        return Descent(self, loss, _BIAS_RATE, random).learner(batches)

    def forget_users(self) -> None:
        self.users.weight.data.zero_()
        self.users.squares.zero_()
