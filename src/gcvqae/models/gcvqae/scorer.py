"""The formulas of GC-VQAE, which training calls too, and scoring by them."""

import math
from typing import Any

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, Arrays, at_least, beside, namespace, to_numpy
from gcvqae.kernels.dense import all_dots, dots_at
from gcvqae.kernels.rowwise import with_length
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.gcvqae.codebook import codes_of, quantised
from gcvqae.models.gcvqae.options import GCVQAE, LatentOptions
from gcvqae.scoring.index import DotIndex, uses_shortlists
from gcvqae.scoring.scorer import Quantisation, Scorer, Shortlist
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights
from gcvqae.support.settings import given


def input_weights(options: GCVQAE, item_counts: Array) -> Array:
    """An item that no one else likes says little about taste, and would let the network learn its user by heart."""
    counts = at_least(item_counts, 1)
    return (1 - 0.9 / counts) * counts ** -given(options.input_damping)


def popularity_prior(options: LatentOptions, item_counts: Array) -> Array:
    return given(options.popularity) * namespace(item_counts).log(at_least(item_counts, 1))


def latent_mean(pooled: Array) -> Array:
    """mu, scaled so that each dimension has about unit variance."""
    return with_length(pooled, math.sqrt(pooled.shape[1]))


def query_of(options: LatentOptions, latent: Array, likes: SparseRows) -> Array:
    """Its dot product with an item's vector is their cosine over the temperature. An empty history has none."""
    return with_length(latent * (likes.lengths > 0)[:, None], 1 / given(options.temperature))


class LatentScorer[Latent: LatentOptions](Scorer[Latent]):
    """An item's logit is its vector's cosine with the quantised user, plus a prior. A subclass encodes the user."""

    def __init__(self, options: Latent, weights: Weights) -> None:
        super().__init__(options, weights)
        self.table = weights.array("items.weight", self.n_items, options.width)
        self.codebook = None
        if options.quantise:
            self.codebook = weights.array("quantiser.codebook", options.codes, options.group_size)
            self.quantisation = Quantisation(to_numpy(self.codebook), given(options.temperature))
        self.prior = popularity_prior(options, self.item_counts)
        self.has_shortlists = uses_shortlists(self)
        # A model that this one is a part of may add to its logits, and then wants the index to find the largest sums.
        boosts = weights.array("index_boosts", self.n_items) if "index_boosts" in weights else 0
        self.index = DotIndex(self, "index", self.table, self.prior + boosts) if self.has_shortlists else None
        self.item_clusters = self.index.scan.cluster_of if self.index else None

    def mean(self, inputs: Any) -> Array:
        raise NotImplementedError

    def likes_in(self, inputs: Any) -> SparseRows:
        return inputs

    def query(self, inputs: Any) -> Array:
        return query_of(self.options, quantised(self.mean(inputs), self.codebook), self.likes_in(inputs))

    def logits(self, query: Array) -> Array:
        return all_dots(query, self.table, self.prior)

    def logits_at(self, query: Array, items: Array) -> Array:
        return dots_at(query, self.table, items) + self.prior[items]

    def score(self, inputs: Any) -> Array:
        return self.logits(self.query(inputs))

    def scores_at(self, inputs: Any, items: np.ndarray) -> np.ndarray:
        return to_numpy(self.logits_at(self.query(inputs), beside(self.table, items)))

    def shortlist(self, inputs: Any, size: int) -> Shortlist:
        assert self.index
        query = self.query(inputs)
        return self.index.shortlist(query, self.likes_in(inputs), size, lambda items: self.logits_at(query, items))

    def item_vectors(self) -> Array:
        return self.table

    def user_vectors(self, histories: Histories) -> Array:
        return self.mean(self.inputs(histories))

    def codes(self, histories: Histories) -> Array | None:
        return None if self.codebook is None else codes_of(self.user_vectors(histories), self.codebook)

    def shareable(self, sharing: Sharing) -> Arrays:
        arrays = {"items.weight": sharing.item_vectors(self.table)}
        if self.codebook is not None:
            arrays["quantiser.codebook"] = to_numpy(self.codebook)
        if "index_boosts" in self.weights:
            arrays["index_boosts"] = sharing.per_item(self.weights.on_host("index_boosts", self.n_items))
        return arrays


class GCVQAEScorer(LatentScorer[GCVQAE]):
    exports_to_onnx = True

    def __init__(self, options: GCVQAE, weights: Weights) -> None:
        super().__init__(options, weights)
        self.input_weights = input_weights(options, self.item_counts)

    def mean(self, likes: SparseRows) -> Array:
        return latent_mean(likes.scaled(self.input_weights).times(self.table))
