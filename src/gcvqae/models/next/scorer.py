"""The encoder that sees order, which training calls too, and scoring by it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.data.order import baskets_ago
from gcvqae.kernels.arrays import Array, Arrays, at_least, namespace, to_numpy
from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import Compressed, SparseRows
from gcvqae.models.gcvqae.scorer import LatentScorer, latent_mean
from gcvqae.models.next.options import GCVQAENext
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights, rows_on
from gcvqae.support.settings import given

DECAYS = np.array([0, 0.5, 0.8, 0.95], np.float32)  # what each running sum keeps from one basket to the next
REMEMBERED_BASKETS = 64


class Encoder(NamedTuple):
    mix: Array  # sums x width
    hidden_weight: Array
    hidden_bias: Array
    output_weight: Array

    def mean(self, sums: Array, dropout: Callable[[Array], Array] = lambda units: units) -> Array:
        """mu, from rows x sums x width: a mix of the running sums in each dimension, plus a network on them all."""
        units = at_least(all_dots(sums.reshape(len(sums), -1), self.hidden_weight, self.hidden_bias), 0)
        return latent_mean(all_dots(dropout(units), self.output_weight, namespace(sums).sum(sums * self.mix, axis=1)))


class Sequences(NamedTuple):
    likes: SparseRows
    decayed: SparseRows  # for each history, one row of weights for each running sum


class NextScorer(LatentScorer[GCVQAENext]):
    def __init__(self, options: GCVQAENext, weights: Weights) -> None:
        super().__init__(options, weights)
        width, stored = given(options.width), weights.part("encoder")
        self.encoder = Encoder(
            stored.array("mix", len(DECAYS), width),
            stored.array("hidden_weight", options.units, len(DECAYS) * width),
            stored.array("hidden_bias", options.units),
            stored.array("output_weight", width, options.units),
        )

    def inputs(self, histories: Histories) -> Sequences:
        liking = histories.liking()
        ago = baskets_ago(liking, given(self.options.order), given(self.options.baskets))
        starts, items, weights = _decayed_rows(liking.starts, liking.item_indices, ago, DECAYS)
        decayed = SparseRows(starts, items, weights, self.n_items)
        return Sequences(rows_on(self.device, histories.liked), rows_on(self.device, decayed))

    def likes_in(self, inputs: Sequences) -> SparseRows:
        return inputs.likes

    def mean(self, inputs: Sequences) -> Array:
        width = self.table.shape[1]
        return self.encoder.mean(inputs.decayed.times(self.table).reshape(-1, len(DECAYS), width))

    def shareable(self, sharing: Sharing) -> Arrays:
        encoder = {f"encoder.{name}": to_numpy(array) for name, array in self.encoder._asdict().items()}
        return super().shareable(sharing) | encoder


@kernel
def _decayed_rows(starts: np.ndarray, items: np.ndarray, ago: np.ndarray, decays: np.ndarray) -> Compressed:
    """A basket is its distinct items over the root of their number. Each sum's weights have unit length."""
    n_rows = len(starts) - 1
    row_starts = np.zeros(n_rows * len(decays) + 1, np.int64)
    room = len(decays) * np.count_nonzero(ago < REMEMBERED_BASKETS)
    columns, values = np.empty(room, np.int32), np.empty(room, np.float32)
    n_written = 0
    for row in range(n_rows):
        for place, decay in enumerate(decays):
            end, first_written = starts[row + 1], n_written
            weight, squares = np.float32(1), np.float32(0)
            while end > starts[row] and ago[end - 1] < REMEMBERED_BASKETS and weight > 0:
                start = end - 1
                while start > starts[row] and ago[start - 1] == ago[start]:
                    start -= 1
                basket = items[start:end] if end - start == 1 else np.unique(items[start:end])
                for item in basket:
                    columns[n_written], values[n_written] = item, weight / np.sqrt(len(basket))
                    n_written += 1
                squares += weight * weight
                weight, end = weight * decay, start
            for entry in range(first_written, n_written):
                values[entry] /= np.sqrt(squares)
            row_starts[row * len(decays) + place + 1] = n_written
    return row_starts, columns[:n_written], values[:n_written]
