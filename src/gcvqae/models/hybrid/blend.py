"""A weighted sum of sources. It picks the unseen candidates, and orders the items that are not picked."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, Arrays, namespace, pick_in_rows, sorted_order
from gcvqae.kernels.screening import ScreenedTable
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import top_k
from gcvqae.models.hybrid.sources import Evidence, NetworkSource, Signals, Source
from gcvqae.scoring.weights import under
from gcvqae.support.forks import built_once

# What each source's score counts for.
SET_BLEND = {"network": 0.45, "smooth": 1.0}
ORDER_BLEND = {"network": 0.6, "smooth": 0.6, "after": 0.4, "trend": 0.6}
_POOL_SHARES = {"after": 1 / 3, "trend": 1 / 3}  # of the candidates; any other source nominates by its weight


def blend_arrays(weights: dict[str, float]) -> Arrays:
    return under("blend", {name: np.array(weight, np.float32) for name, weight in weights.items()})


def blended(weights: dict[str, float], signal_of: Callable[[str], Array]) -> Array:
    """The weighted sum of some candidates' scores by each source."""
    return reduce(add, (weight * signal_of(name) for name, weight in weights.items()))


class Blend:
    def __init__(
        self, sources: dict[str, Source], weights: dict[str, float], boosts: Array, item_counts: Array, count: int
    ) -> None:
        """It picks `count` items that someone likes. The `boosts` add to every item's merit."""
        self.sources, self.weights, self.count, self.item_counts = sources, weights, count, item_counts
        self.boosts = boosts + sources[next(iter(weights))].tie_break if len(weights) == 1 else boosts
        self.unliked = namespace(item_counts).nonzero(item_counts == 0)[0]

    def merits(self, evidence: Evidence) -> Array:
        """For every item."""
        return self._summed(evidence, self.weights, self.boosts)

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        """Those of its sources, and their sum under "blend"."""
        signals: Signals = {}
        for name in self.weights:
            signals |= self.sources[name].signals(evidence, items)
        return signals | {"blend": blended(self.weights, signals.__getitem__)}

    def best_of_all(self, merits: Array, likes: SparseRows, fills: bool) -> Array:
        """Best first. It overwrites `merits`. If it `fills`, unliked and then seen items take the spare places."""
        xp, seen = namespace(merits), (likes.rows, likes.columns)
        merits[seen] = -math.inf
        of_unliked = merits[:, self.unliked] if fills else None
        merits[:, self.unliked] = -math.inf
        items, _ = top_k(merits, self.count)
        if not fills or (items[:, -1] != NO_ITEM).all():
            return items
        merits[:] = -math.inf
        merits[:, self.unliked] = of_unliked
        unliked_items, _ = top_k(merits, self.count)
        merits[:] = -math.inf
        merits[seen] = 0
        in_turn = xp.concat([items, unliked_items, top_k(merits, self.count)[0]], axis=1)
        filled_first = sorted_order(xp.astype(in_turn == NO_ITEM, xp.int32))
        return pick_in_rows(in_turn, filled_first[:, : items.shape[1]])

    def best_of_pool(self, evidence: Evidence) -> tuple[np.ndarray, Signals]:
        """For a large catalogue, with their signals. What no source ranks high is not high in the blend."""
        pool = np.empty((len(evidence.likes), 0), np.int64)
        for name, weight in self.weights.items():
            share = _POOL_SHARES.get(name, weight / max(self.weights.values())) if len(self.weights) > 1 else 2
            nominated = self.sources[name].nominate(evidence, pool, math.ceil(share * self.count))
            pool = np.concatenate([pool, nominated], 1)
        signals = self.signals(evidence, pool)
        is_eligible = (pool != NO_ITEM) & (self.item_counts[pool] > 0)
        merits = np.where(is_eligible, signals["blend"] + self.boosts[pool], -np.inf)
        places, _ = top_k(merits, self.count)
        items = np.where(places == NO_ITEM, NO_ITEM, pick_in_rows(pool, places))
        return items, {name: pick_in_rows(values, places) for name, values in signals.items()}

    def can_screen(self, likes: SparseRows) -> bool:
        if len(likes) > 1 or not self.weights.keys() > {"network"}:
            return False
        return len(self.item_counts) - len(self.unliked) - len(likes.columns) >= self.count

    def best_by_screening(self, evidence: Evidence) -> np.ndarray:
        """The items of `best_of_all` for one history, sooner and in no order."""
        table, fixed_part = self._screen
        other_weights = {name: weight for name, weight in self.weights.items() if name != "network"}
        offsets = self._summed(evidence, other_weights, fixed_part)
        offsets.put(evidence.likes.columns, -math.inf)
        return table.best_rows(self.weights["network"] * evidence.query, offsets, self.count)

    @built_once
    def _screen(self) -> tuple[ScreenedTable, np.ndarray]:
        """The network's table, and the part of each item's merit that no history changes."""
        source = self.sources["network"]
        assert isinstance(source, NetworkSource)
        fixed_part = self.boosts + self.weights["network"] * source.part.prior
        fixed_part[self.unliked] = -math.inf
        return ScreenedTable(source.part.table), fixed_part

    def _summed(self, evidence: Evidence, weights: dict[str, float], total: Array) -> Array:
        for name, weight in weights.items():
            scores = self.sources[name].scores(evidence)
            scores *= weight
            scores += total
            total = scores
        return total
