"""GC-VQAE's weights and loss."""

import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.kernels.softmax import log_partition
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.gcvqae.copula import copula_noise
from gcvqae.models.gcvqae.options import GCVQAE, LatentOptions
from gcvqae.models.gcvqae.quantiser import Quantiser, straight_through
from gcvqae.models.gcvqae.scorer import input_weights, latent_mean, popularity_prior, query_of
from gcvqae.support.settings import given
from gcvqae.training.batches import GROUP_USERS, Shard, cut_into_shards, groups_of_similar, shard_count
from gcvqae.training.layers import Dense, Embedding
from gcvqae.training.negatives import Negatives, NegativeSampler
from gcvqae.training.network import Learner, Network
from gcvqae.training.optimiser import Optimiser
from gcvqae.training.run import Run
from gcvqae.training.spectral import spectral_vectors
from gcvqae.training.step import Step

_DENSE_RATE = 3e-3
_CODE_DECAY = 0.95
_OWN_NEGATIVES = 0.7


class LatentNetwork[Latent: LatentOptions](Network[Latent]):
    """All but the encoder: item vectors, the copula, the quantiser and the sampled softmax."""

    def __init__(self, options: Latent, n_users: int, n_items: int, items: Embedding) -> None:
        super().__init__(options, n_users, n_items)
        self.items = items  # its first rows are the items'
        self.correlation = Dense(given(options.width), given(options.width)) if options.copula else None
        self.quantiser = Quantiser(options.codes, options.group_size, decay=_CODE_DECAY) if options.quantise else None

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        log, table = TensorRows.on(self.device, matrix), self.items.weight.data[: self.n_items]
        table.copy_(spectral_vectors(log, self.item_counts, table, given(self.options.spectral_rounds), run.processes))

    def prior(self, items: Tensor) -> Tensor:
        return popularity_prior(self.options, self.item_counts.take(items.long()))

    def noisy_query(self, z: Tensor, histories: TensorRows, step: Step) -> Tensor:
        """From each history's mean."""
        noise = copula_noise(self.correlation(z).tanh(), step) if self.correlation else step.normal(*z.shape)
        z = z.add(noise, alpha=self.options.sigma)
        step.readings["sigma"] = z.new_full((), self.options.sigma)
        if self.quantiser:
            z = straight_through(z, self.quantiser(z, step))
        return query_of(self.options, z, histories)

    def softmax_losses(
        self, query: Tensor, targets: TensorRows, dots: Tensor, negatives: Negatives, keys: Tensor
    ) -> Tensor:
        """Minus each row's log-likelihood. `dots` are the query's with its targets, and `keys` are the negatives'."""
        logits = dots + self.prior(targets.columns)
        bias = negatives.without_own(self.prior(negatives.items) - negatives.chances.log(), len(targets))
        log_mass_of_others = log_partition(query.unflatten(0, (len(keys), -1)), keys, bias).flatten()
        log_mass_of_own = (targets.row_sums(logits.double().exp() * targets.values) + 1e-100).log().float()
        log_mass = torch.logaddexp(log_mass_of_others, log_mass_of_own)
        return targets.row_sums(targets.values) * log_mass - targets.row_sums(logits * targets.values)


class GCVQAENetwork(LatentNetwork[GCVQAE]):
    def __init__(self, options: GCVQAE, n_users: int, n_items: int) -> None:
        items = Embedding(n_items, given(options.width), rate=given(options.learning_rate), on_sphere=True)
        super().__init__(options, n_users, n_items, items)

    def mean(self, histories: TensorRows, step: Step | None = None) -> Tensor:
        weights = input_weights(self.options, self.item_counts.index_select(0, histories.columns))
        return latent_mean(self.items.pool(histories.with_values(histories.values * weights), step))

    def loss(self, histories: TensorRows, n_groups: int, sampler: NegativeSampler, step: Step) -> Tensor:
        """The softmax likelihood of the hidden items given the shown ones, which stay out of the softmax."""
        is_hidden = step.uniform(len(histories.columns)) < given(self.options.hidden_share)
        shown, hidden = histories.masked(~is_hidden), histories.masked(is_hidden)
        query = self.noisy_query(self.mean(shown, step), shown, step)
        negatives = sampler.draw(histories, n_groups, step)
        dots, keys = self.items.dots(query, hidden, step), self.items.gather(negatives.items, step)
        losses = self.softmax_losses(query, hidden, dots, negatives, keys)
        shows_some = hidden.row_sums(hidden.values) < histories.lengths
        return (losses * (shows_some * histories.lengths ** -given(self.options.length_damping))).mean()

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        log, random, processes = TensorRows.on(self.device, matrix), run.random(), run.processes
        users = (log.lengths >= min(2, int(log.lengths.max()))).nonzero().squeeze(1)  # one item predicts nothing
        sampler = NegativeSampler(self.item_counts, given(self.options.negatives), _OWN_NEGATIVES, random)
        groups_per_step = processes.size * (given(self.options.batch_size) // GROUP_USERS)
        n_shards = shard_count(self.device, processes)

        def loss(shard: Shard, step: Step) -> Tensor:
            return self.loss(shard.histories(log), len(shard.users), sampler, step)

        def batches() -> list[list[Shard]]:
            sampler.shuffle()
            groups = groups_of_similar(users, lambda pool: self.mean(log.take(pool)), random, processes)
            return cut_into_shards(groups.split(groups_per_step), n_shards, log)

        return Learner.by_gradients(Optimiser(self, loss, _DENSE_RATE, random, processes), batches)
