"""The collaborative denoising autoencoder (Wu et al., 2016)."""

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from gcvqae.kernels.arrays import Arrays, pick, to_numpy
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.baselines.options import CDAE
from gcvqae.models.baselines.scorer import NetworkScorer, ScoringNetwork
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.scoring.sharing import Sharing
from gcvqae.training.batches import Shard, shuffled_batches
from gcvqae.training.layers import Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.negatives import NegativeSampler
from gcvqae.training.network import Learner
from gcvqae.training.optimiser import Optimiser
from gcvqae.training.run import Run
from gcvqae.training.step import Step

_BIAS_RATE = 0.01


class CDAENetwork(ScoringNetwork[CDAE]):
    def __init__(self, options: CDAE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.input = Embedding(n_items, options.hidden, 0.01, options.learning_rate)
        self.output = Embedding(n_items, options.hidden, 0.01, options.learning_rate)
        self.users = Embedding(n_users, options.hidden, 0.0, options.learning_rate)
        self.hidden_bias = nn.Parameter(torch.zeros(options.hidden))
        self.output_bias = nn.Parameter(torch.zeros(n_items))

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        odds = (self.item_counts + 0.5) / (self.n_users - self.item_counts + 0.5) / self.options.negative_weight
        self.output_bias.data.copy_(odds.log())

    def encode(self, x: TensorRows, user_nodes: Tensor | float, step: Step | None = None) -> Tensor:
        """z = f(W x + v_u + b), with x of unit length so that long histories do not saturate it."""
        return torch.tanh(self.input.pool(x, step) + user_nodes + self.hidden_bias)

    def user_vectors(self, histories: TensorRows) -> Tensor:
        return self.encode(histories.unit_rows(), 0)

    def item_vectors(self) -> Tensor:
        return self.output.weight

    def score(self, histories: TensorRows) -> Tensor:
        return linear(self.user_vectors(histories), self.output.weight, self.output_bias)

    def score_known(self, histories: TensorRows, users: Tensor) -> Tensor:
        z = self.encode(histories.unit_rows(), self.users.gather(users))
        return linear(z, self.output.weight, self.output_bias)

    def loss(self, histories: TensorRows, users: Tensor, sampler: NegativeSampler, step: Step) -> Tensor:
        """The logistic loss of every item, given a corrupted input."""
        options = self.options
        keeps_node = step.uniform(len(users), 1) >= options.user_dropout
        nodes = self.users.gather(users, step) * keeps_node
        corrupted = step.drop_entries(histories.unit_rows(), options.corruption)
        z = self.encode(corrupted, nodes, step)
        negatives = sampler.draw(histories, 1, step)
        items, chances = negatives.items[0], negatives.chances[0]
        liked = self.output.dots(z, histories, step) + pick(self.output_bias, histories.columns)
        closed = negatives.without_own(torch.zeros_like(negatives.chances), len(users))[0]
        other_biases = closed + pick(self.output_bias, items)
        others = torch.addmm(other_biases, z, self.output.gather(items, step).T)
        misfit = softplus(-liked).sum() + options.negative_weight * softplus(others).sum(0) @ (1 / chances)
        size = z.square().sum() + nodes.square().sum()
        return (misfit + options.l2 * size) / len(users)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        log = TensorRows.on(self.device, matrix)
        random = run.random()
        sampler = NegativeSampler(self.item_counts, self.options.negatives, 0, random)

        def loss(shard: Shard, step: Step) -> Tensor:
            return self.loss(shard.histories(log), shard.users, sampler, step)

        def batches() -> list[list[Shard]]:
            sampler.shuffle()
            return shuffled_batches(log, self.options.batch_size, random, shards=2)

        return Learner.by_gradients(Optimiser(self, loss, _BIAS_RATE, random), batches)


class CDAETrainer(NetworkTrainer[CDAE]):
    network = CDAENetwork
    schedule = Schedule(max_epochs=100, patience=10, unvalidated_epochs=40)


class CDAEScorer(NetworkScorer[CDAE]):
    network_class = CDAENetwork

    def shareable(self, sharing: Sharing) -> Arrays:
        """No user keeps a node."""
        network = self.network
        return (
            self.shared_embedding("input", sharing.item_vectors(network.input.weight))
            | self.shared_embedding("output", sharing.item_vectors(network.output.weight))
            | self.shared_embedding("users", to_numpy(network.users.weight[:0]))
            | self.layers_named("hidden_bias")
            | {"output_bias": sharing.per_item(network.output_bias)}
        )
