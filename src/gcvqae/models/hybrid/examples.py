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
    def stacked(cls, parts: Sequence["Examples"]) -> "Examples":
        """With the features that all have: an earlier part of a log may lack what a later one has."""
        shared = [name for name in parts[0].features if all(name in part.features for part in parts)]
        return cls(shared, *map(torch.cat, zip(*(part.of_features(shared)[1:] for part in parts), strict=True)))

    def of_features(self, names: Sequence[str]) -> "Examples":
        if list(names) == list(self.features):
            return self
        return self._replace(features=names, values=self.values[:, [self.features.index(name) for name in names]])


def examples_of(
    scorer: WithFallback,
    targets: Targets,
    device: torch.device,
    thinning_seed: int | None = None,
) -> Examples:
    """In the blend's order, with the unusable places last. With a seed, only the lists that have hits, thinned."""
    model, queries = scorer.model, targets.queries
    assert isinstance(model, HybridScorer)
    features = model.features

    def describe(rows: np.ndarray) -> list[np.ndarray]:
        histories = queries.histories.take(rows)
        known = scorer.known_part(histories)
        candidates = model.candidates(model.inputs(known), queries.include_seen)
        items, values = to_numpy(candidates.items), to_numpy(feature_values(candidates, features))
        is_usable = (items != NO_ITEM) & scorer.is_known[items]
        if not queries.include_seen:
            is_usable &= ~are_in_rows(items, histories.seen)
        items = np.where(is_usable, items, NO_ITEM)
        hits = find_hits(items, targets.wanted[rows])
        if thinning_seed is None:
            kept, offsets = np.argsort(~is_usable, kind="stable"), np.zeros(items.shape, np.float32)
        else:
            random = np.random.default_rng([thinning_seed, rows[0]])
            kept, offsets = _thinned(hits, is_usable, candidates.n_picked + model.n_new, random)
            is_taught = hits.any(1) & (known.liked.lengths > 0)
            rows, kept, items, values, offsets, hits, is_usable = (
                array[is_taught] for array in (rows, kept, items, values, offsets, hits, is_usable)
            )
        offsets = np.where(is_usable, offsets, -np.inf)
        by_place = [np.take_along_axis(array, kept, 1) for array in (items, offsets, hits.astype(np.float32))]
        items, offsets, hits = (
            _padded(array, filler) for array, filler in zip(by_place, (NO_ITEM, -np.inf, 0), strict=True)
        )
        return [items, _padded(np.take_along_axis(values, kept[:, None], 2), 0), offsets, hits, rows]

    def _padded(array: np.ndarray, filler: float) -> np.ndarray:
        n_missing = 0 if thinning_seed is None else THINNED_PLACES - array.shape[-1]
        return (
            np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, n_missing)], constant_values=filler)
            if n_missing
            else array
        )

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
