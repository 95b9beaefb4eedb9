"""Validation queries as a ranker learns from them: candidates, their features, and which were taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Targets
from gcvqae.evaluation.metrics import find_hits, ideal_gain
from gcvqae.kernels.arrays import NO_ITEM, to_numpy
from gcvqae.kernels.top_k import are_in_rows
from gcvqae.models.hybrid.features import feature_values
from gcvqae.models.hybrid.scorer import HybridScorer
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import row_blocks

THINNED_PLACES = 160
_LEADING_PLACES = 24  # of the picked candidates and of the user's own, which thinning always keeps


class Examples(NamedTuple):
    """Lists x places, but for `values`, which has the features between the two."""

    features: Sequence[str]
    items: Tensor
    values: Tensor
    offsets: Tensor  # the log of how many candidates each stands for; -inf for one that would never be listed
    hits: Tensor
    weights: Tensor  # of each list
    users: Tensor  # whose each list is

    @classmethod
    def stacked(cls, parts: Sequence[Examples]) -> Examples:
        """With the features that all have: an earlier part of a log may lack what a later one has."""
        shared = [name for name in parts[0].features if all(name in part.features for part in parts)]
        return cls(shared, *map(torch.cat, zip(*(part.of_features(shared)[1:] for part in parts), strict=True)))

    def of_features(self, names: Sequence[str]) -> Examples:
        if list(names) == list(self.features):
            return self
        return self._replace(features=names, values=self.values[:, [self.features.index(name) for name in names]])


class _Block(NamedTuple):
    """Some lists, as `Examples` has them."""

    items: np.ndarray
    values: np.ndarray
    offsets: np.ndarray
    hits: np.ndarray
    rows: np.ndarray  # of the targets

    def at_places(self, places: np.ndarray, least: int = 0) -> _Block:
        """Unusable places make up the `least` number."""
        spare = (0, max(least - places.shape[1], 0))

        def taken(array: np.ndarray, filler: float) -> np.ndarray:
            return np.pad(np.take_along_axis(array, places, 1), [(0, 0), spare], constant_values=filler)

        values = np.pad(np.take_along_axis(self.values, places[:, None], 2), [(0, 0), (0, 0), spare])
        return _Block(taken(self.items, NO_ITEM), values, taken(self.offsets, -np.inf), taken(self.hits, 0), self.rows)


def examples_of(
    scorer: WithFallback, targets: Targets, device: torch.device, thinning_seed: int | None = None
) -> Examples:
    """In the blend's order, with the unusable places last. With a seed, only the lists that have hits, thinned."""
    model, queries = scorer.model, targets.queries
    assert isinstance(model, HybridScorer)
    features = model.features

    def describe(rows: np.ndarray) -> _Block:
        histories = queries.histories.take(rows)
        known = scorer.known_part(histories)
        candidates = model.candidates(model.inputs(known), queries.include_seen)
        items, values = to_numpy(candidates.items), to_numpy(feature_values(candidates, features))
        is_usable = (items != NO_ITEM) & scorer.is_known[items]
        if not queries.include_seen:
            is_usable &= ~are_in_rows(items, histories.seen)
        items = np.where(is_usable, items, NO_ITEM)
        hits, offsets = find_hits(items, targets.wanted[rows]), np.where(is_usable, np.float32(0), -np.inf)
        if thinning_seed is None:
            block = _Block(items, values, offsets, hits.astype(np.float32), rows)
            return block.at_places(np.argsort(~is_usable, kind="stable"))
        random = np.random.default_rng([thinning_seed, rows[0]])
        kept, stands_for = _thinned(hits, is_usable, candidates.n_picked + model.n_new, random)
        block = _Block(items, values, offsets + stands_for, hits.astype(np.float32), rows)
        is_taught = hits.any(1) & (known.liked.lengths > 0)
        return _Block(*(array[is_taught] for array in block)).at_places(kept[is_taught], THINNED_PLACES)

    cells_per_row = model.options.candidates if model.pools else model.n_items
    blocks = model.map_blocks(describe, row_blocks(len(targets), cells_per_row, model.device))
    *by_place, rows = map(np.concatenate, zip(*blocks, strict=True))
    weights = (1 / ideal_gain(row_lengths(targets.wanted), 100)).astype(np.float32)
    arrays = *by_place, weights[rows], targets.users[rows].astype(np.int64)
    return Examples(features, *(torch.from_numpy(array).to(device) for array in arrays))


def _thinned(
    hits: np.ndarray, is_usable: np.ndarray, first_own: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The places to keep: the hits, the leading ones and a sample of the rest. And every place's offset."""
    places = np.arange(hits.shape[1])
    is_leading = (places < _LEADING_PLACES) | ((places >= first_own) & (places < first_own + _LEADING_PLACES))
    is_certain = (hits | is_leading) & is_usable
    keys = random.random(hits.shape, np.float32) - is_certain + 2 * ~is_usable
    n_certain = is_certain.sum(1, keepdims=True)
    n_others = is_usable.sum(1, keepdims=True) - n_certain
    stands_for = np.maximum(n_others / np.maximum(THINNED_PLACES - n_certain, 1), 1)
    return keys.argsort(1)[:, :THINNED_PLACES], (np.log(stands_for) * ~is_certain).astype(np.float32)
