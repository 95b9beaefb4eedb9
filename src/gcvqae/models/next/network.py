"""The weights and loss of GC-VQAE with an encoder that sees order."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import normalize

from gcvqae.data.baskets import Baskets
from gcvqae.kernels.arrays import Arrays, pick, to_numpy
from gcvqae.kernels.tensor_rows import TensorRows, add_at
from gcvqae.models.gcvqae.network import LatentNetwork
from gcvqae.models.next.options import GCVQAENext
from gcvqae.models.next.scorer import DECAYS, Encoder
from gcvqae.models.next.windows import Stream
from gcvqae.support.settings import given
from gcvqae.training.batches import Shard, shard_count
from gcvqae.training.layers import Embedding, Layer, glorot_scale
from gcvqae.training.negatives import NegativeSampler
from gcvqae.training.network import Learner
from gcvqae.training.optimiser import Optimiser, Steps
from gcvqae.training.run import Run
from gcvqae.training.step import Step

_DENSE_RATE = 2e-3
_OWN_NEGATIVES = 0.25
_CHANCE_OF_HALVING = 0.5
_FEATURES_PER_ITEM = 15
_BLOCK_ITEMS = 2**16


class Plan(NamedTuple):
    """What to learn from, for how long, and how boldly."""

    baskets: Baskets
    epochs: int
    rate_share: float = 1.0


class _EncoderWeights(Layer):
    def __init__(self, width: int, units: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.empty(len(DECAYS), width))
        self.hidden_weight = nn.Parameter(torch.empty(units, len(DECAYS) * width))
        self.hidden_bias = nn.Parameter(torch.empty(units))
        self.output_weight = nn.Parameter(torch.empty(width, units))

    def reset(self, random: torch.Generator) -> None:
        self.mix.data.fill_(0.5)
        self.hidden_weight.data.normal_(0, glorot_scale(*self.hidden_weight.shape), generator=random)
        self.hidden_bias.data.zero_()
        self.output_weight.data.zero_()

    def formula(self) -> Encoder:
        return Encoder(self.mix, self.hidden_weight, self.hidden_bias, self.output_weight)


class NextNetwork(LatentNetwork[GCVQAENext]):
    """An item's vector is its own row of the table plus those of its features, scaled to unit length."""

    def __init__(self, options: GCVQAENext, n_users: int, n_items: int, features: csr_array | None = None) -> None:
        width, n_features = given(options.width), 0 if features is None else features.shape[1]
        items = Embedding(n_items + n_features, width, rate=given(options.learning_rate), scale=width**-0.5)
        super().__init__(options, n_users, n_items, items)
        self.encoder = _EncoderWeights(width, options.units)
        self.part_rows, self.part_weights = (torch.as_tensor(array) for array in _parts_of_items(n_items, features))

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        self.items.weight.data[self.n_items :] = 0

    def sums_of_parts(self, items: Tensor, step: Step | None = None) -> Tensor:
        parts = TensorRows.ones_at(pick(self.part_rows, items), len(self.items.weight))
        return self.items.pool(parts.with_values(pick(self.part_weights, items).flatten()), step)

    def arrays(self) -> Arrays:
        """The vectors have taken in their features. With their lengths, a later training can go on from them."""
        blocks = torch.arange(self.n_items, device=self.device).split(_BLOCK_ITEMS)
        sums = torch.cat([self.sums_of_parts(items) for items in blocks])
        lengths = sums.norm(dim=1)
        items = {"weight": normalize(sums, out=sums), "lengths": lengths, "squares": self.items.squares[: self.n_items]}
        return super().arrays() | {f"items.{name}": to_numpy(array) for name, array in items.items()}

    def loss(self, baskets: TensorRows, users: Tensor, sampler: NegativeSampler, step: Step) -> Tensor:
        """The likelihood of each basket given the same user's earlier ones. `users` is windows x baskets."""
        dropout = given(self.options.dropout)
        negatives = sampler.draw(baskets, 1, step)
        looked_up = normalize(self.sums_of_parts(torch.cat([baskets.columns, negatives.items[0].int()]), step))
        vectors, keys = looked_up.split([len(baskets.columns), negatives.items.shape[1]])
        scales = baskets.lengths.float().rsqrt()
        pooled = vectors
        if len(baskets) < len(vectors):
            pooled = add_at(vectors.new_zeros(len(baskets), vectors.shape[1]), baskets.rows, vectors) * scales[:, None]
        sums, has_past = running_sums(step.dropout(pooled, dropout), users)
        mean = self.encoder.formula().mean(sums, lambda units: step.dropout(units, dropout))
        query = self.noisy_query(mean, baskets, step)
        logits = ((query if pooled is vectors else pick(query, baskets.rows)) * vectors).sum(1)
        losses = self.softmax_losses(query, baskets, logits, negatives, keys[None])
        return (losses * scales * has_past).mean()

    def learner(self, plan: Plan, run: Run) -> Learner:
        random, whole = run.random(), Stream.of(plan.baskets, self.device)
        sampler = NegativeSampler(self.item_counts, given(self.options.negatives), _OWN_NEGATIVES, random)
        events_per_step = run.processes.size * given(self.options.batch_size)
        n_shards = shard_count(self.device, run.processes)
        chance_of_halving = 1 if self.options.order == "none" else _CHANCE_OF_HALVING

        def loss(task: tuple[Stream, Shard], step: Step) -> Tensor:
            stream, shard = task
            return self.loss(shard.histories(stream.baskets), stream.users.take(shard.users), sampler, step)

        optimiser = Optimiser(self, loss, _DENSE_RATE, random, run.processes)

        def set_rates(epochs_done: float) -> None:
            share = plan.rate_share * min(1, 2 * (1 - epochs_done / plan.epochs) + 1e-3)
            optimiser.adam.rate, self.items.rate = share * _DENSE_RATE, share * given(self.options.learning_rate)

        def epoch() -> Steps:
            sampler.shuffle()
            stream, earlier_epochs = whole.halved(chance_of_halving, random), float(optimiser.epochs_done)
            batches = stream.batches(events_per_step, n_shards, random)
            set_rates(earlier_epochs)
            for share_done, readings in optimiser.epoch([[(stream, shard) for shard in batch] for batch in batches]):
                set_rates(earlier_epochs + share_done)
                yield share_done, readings

        return Learner(epoch, optimiser.state, random)


def running_sums(baskets: Tensor, users: Tensor) -> tuple[Tensor, Tensor]:
    """For each basket's vector: the sums of the same user's earlier ones in its window, and whether there are any."""
    places = torch.arange(users.shape[1], device=users.device)
    between = places[:, None] - places - 1
    decayed = torch.stack([float(decay) ** between.clamp(min=0) * (between >= 0) for decay in DECAYS], 1)
    is_same_user = users[:, :, None, None] == users[:, None, None]
    weights = normalize(decayed * is_same_user, dim=3)  # windows x baskets x sums x earlier baskets
    sums = weights.flatten(1, 2) @ baskets.unflatten(0, users.shape)
    return sums.view(len(baskets), len(DECAYS), -1), weights[:, :, 0].sum(2).flatten() > 0


def _parts_of_items(n_items: int, features: csr_array | None) -> tuple[np.ndarray, np.ndarray]:
    """Items x parts: the rows of the table that make each vector, and their weights. Spare parts weigh nothing."""
    n_parts = 1 if features is None else 1 + min(_FEATURES_PER_ITEM, int(np.diff(features.indptr).max()))
    rows = np.arange(n_items, dtype=np.int32).repeat(n_parts).reshape(n_items, n_parts)
    weights = np.zeros((n_items, n_parts), np.float32)
    weights[:, 0] = 1
    if features is not None:
        cells = features.tocoo()
        heaviest_first = np.lexsort((-cells.data, cells.row))
        parts = 1 + np.arange(cells.nnz) - features.indptr[cells.row]
        kept, parts = heaviest_first[parts < n_parts], parts[parts < n_parts]
        rows[cells.row[kept], parts] = n_items + cells.col[kept]
        weights[cells.row[kept], parts] = cells.data[kept]
    return rows, weights
