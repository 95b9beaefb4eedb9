"""The collaborative denoising autoencoder (Wu et al., 2016)."""

from collections.abc import Iterator
from typing import ClassVar

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import softplus

from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, Options
from gcvqae.nn.layers import Table
from gcvqae.nn.negatives import NegativeSampler
from gcvqae.nn.step import Step
from gcvqae.options import Search, option
from gcvqae.training.descent import Descent, shuffled_batches
from gcvqae.training.loop import Epoch, Schedule
from gcvqae.training.run import Run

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
        negatives = sampler.draw(histories, [len(users)], step)
        liked = self.output.dots(z, histories, step) + self.output_bias.index_select(0, histories.columns)
        vectors = self.output.gather(negatives.items, step)
        others = torch.addmm(self.output_bias.index_select(0, negatives.items), z, vectors.T)
        others[negatives.own[0]] = -1e4
        misfit = softplus(-liked).sum() + options.negative_weight * softplus(others).sum(0) @ (1 / negatives.chances)
        return (misfit + options.l2 * (z.square().sum() + nodes.square().sum())) / len(users)

    def learner(self, matrix: csr_array, random: torch.Generator) -> Epoch:
        log = SparseRows.of(matrix, self.device)
        sampler = NegativeSampler(self.item_counts, self.options.negatives, 0, random)

        def loss(users: Tensor, step: Step) -> Tensor:
            return self.loss(log.take(users), users, sampler, step)

        descent = Descent(self, loss, _BIAS_RATE)

        def epoch() -> Iterator[tuple[float, dict[str, Tensor]]]:
            sampler.shuffle()
            return descent.epoch(shuffled_batches(log.filled_rows(), self.options.batch_size, random, 2), random)

        return epoch

    def forget_users(self) -> None:
        self.users.weight.data.zero_()
        self.users.squares.zero_()
