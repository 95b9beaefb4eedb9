"""The collaborative memory network (Ebesu, Shen and Fang, 2018)."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import linear

from gcvqae.data.matrix import entry_rows
from gcvqae.models.baselines.options import CMN
from gcvqae.models.baselines.pairwise import Pairs, PairSampler, UserTableNetwork, ranking_loss, squared_size
from gcvqae.models.baselines.scorer import NetworkScorer
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.training.layers import Dense, Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Learner
from gcvqae.training.optimiser import Optimiser
from gcvqae.training.run import Run
from gcvqae.training.step import Step

_NOBODY = -1
_PRETRAINING_BATCH = 16384


class CMNNetwork(UserTableNetwork[CMN]):
    new_user_rate = 0.1
    new_user_l2 = 0.5
    block_pairs = 2**14
    neighbourhoods: Tensor

    def __init__(self, options: CMN, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        width = options.width
        rate = options.vector_rate
        self.users = Embedding(n_users, width, 0.05, rate)  # m
        self.items = Embedding(n_items, width, 0.05, rate)  # e
        self.external = Embedding(n_users, width, 0.01, rate / 20)  # c, which starts late and must not upset them
        self.between_hops = nn.ModuleList(Dense(width, width) for _ in range(options.hops - 1))
        self.hidden = Dense(2 * width, width)  # U and b
        self.output = nn.Parameter(torch.ones(width))  # v
        self.register_buffer("neighbourhoods", torch.zeros(n_items, options.neighbours, dtype=torch.int32))

    def prepare_to_score(self) -> None:
        if not _NOBODY <= self.neighbourhoods.min() <= self.neighbourhoods.max() < self.n_users:
            raise ValueError("a neighbourhood names no user")
        super().prepare_to_score()

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        fans = matrix.T.tocsr()
        items = entry_rows(fans)
        shuffled_within_items = np.argsort(items + np.random.default_rng(run.seed).random(fans.nnz))
        users = fans.indices[shuffled_within_items]
        places = np.arange(fans.nnz) - fans.indptr[items]
        fits = places < self.options.neighbours
        chosen = np.full((self.n_items, self.options.neighbours), _NOBODY)
        chosen[items[fits], places[fits]] = users[fits]
        self.neighbourhoods.copy_(torch.from_numpy(chosen))
        # The output starts as the pre-trained dot product, with every unit above its ReLU's knee.
        self.hidden.weight.data[:, : self.options.width] = torch.eye(self.options.width)
        self.hidden.bias.data.fill_(0.5)
        self.pretrain(PairSampler(matrix, self.device), run.random())

    def pretrain(self, sampler: PairSampler, random: torch.Generator) -> None:
        def loss(groups: int, step: Step) -> Tensor:
            pairs, m, e = self.drawn(sampler, groups, step)
            return self.loss(m @ e.mT, m, e, pairs)

        optimiser = Optimiser(nn.ModuleList([self.users, self.items]), loss, 0, random)
        for _ in range(self.options.pretraining_epochs):
            for _ in optimiser.epoch(sampler.batches(_PRETRAINING_BATCH, shards=4)):
                pass

    def loss(self, scores: Tensor, m: Tensor, e: Tensor, pairs: Pairs) -> Tensor:
        size = squared_size(m, e)
        mean = ranking_loss(scores[..., :1], scores[..., 1:], pairs.usable).mean() + self.options.l2 * size
        return mean * len(scores)  # a sum, so that Adagrad's memory of pre-training fits batches of another size

    def attend(self, m: Tensor, e: Tensor, items: Tensor, users: Tensor | None, step: Step | None = None) -> Tensor:
        """Scores of groups x users vectors m for groups x items vectors e. No user attends to themselves."""
        neighbours = self.neighbourhoods[items][:, :, None]  # groups x items x 1 x neighbours
        absent = neighbours == _NOBODY
        if users is not None:
            absent = absent | (neighbours == users[:, None, :, None])
        stand_ins = neighbours[:, :, 0].clamp(min=0)  # an empty place reads user 0, and is masked
        keys = self.users.gather(stand_ins, step)
        values = self.external.gather(stand_ins, step)
        closed = absent * -1e4
        anyone = ~absent.all(-1, keepdim=True)
        m, e = m[:, None], e[:, :, None]

        def read(z: Tensor) -> Tensor:
            attention = (z @ keys.mT + closed).softmax(-1) * anyone
            return attention @ values

        z = m + e
        o = read(z)
        for layer in self.between_hops:
            z = (layer(z) + o).relu()
            o = read(z)
        of_pair, of_neighbours = self.hidden.weight.chunk(2, 1)  # U [m * e; o], without copying the two together
        hidden = (linear(m * e, of_pair, self.hidden.bias) + linear(o, of_neighbours)).relu()
        return (hidden @ self.output).mT

    def pair_scores(self, users: Tensor, items: Tensor, numbers: Tensor | None = None) -> Tensor:
        return self.attend(users, self.items.gather(items), items, numbers)

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        sampler = PairSampler(matrix, self.device)

        def loss(groups: int, step: Step) -> Tensor:
            pairs, m, e = self.drawn(sampler, groups, step)
            scores = self.attend(m, e, pairs.items, pairs.users, step)
            return self.loss(scores, m, e, pairs)

        optimiser = Optimiser(self, loss, self.options.learning_rate, run.random())
        return Learner.by_gradients(optimiser, lambda: sampler.batches(self.options.batch_size, shards=4))


class CMNTrainer(NetworkTrainer[CMN]):
    network = CMNNetwork
    schedule = Schedule(max_epochs=20, patience=2, unvalidated_epochs=3, watched_users=400)


class CMNScorer(NetworkScorer[CMN]):
    network_class = CMNNetwork
