"""A blend of sources picks the candidates, and the ranker reorders them. With no ranker, the blend is the score."""

import math

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import (
    NO_ITEM,
    Array,
    Arrays,
    at_least,
    namespace,
    pick_in_rows,
    row_maxima,
    row_minima,
    sorted_order,
)
from gcvqae.kernels.rowwise import log_softmax
from gcvqae.kernels.screening import ScreenedTable
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import top_k
from gcvqae.models.hybrid.features import Candidates, feature_values, features_for
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.hybrid.ranker import Ranker, standing_in
from gcvqae.models.hybrid.sources import SOURCES, USUAL_BLEND, Evidence, Signals
from gcvqae.models.hybrid.timing import coarsened, favouring_recent
from gcvqae.scoring.index import is_large, uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights, rows_on, under
from gcvqae.support.forks import built_once

_POOL_PER_CANDIDATE = 2
_GAP = 1e-3  # between the last candidate's score and the next item's


def blend_arrays(blend: dict[str, float]) -> Arrays:
    return under("blend", {name: np.array(weight, np.float32) for name, weight in blend.items()})


class HybridScorer(Scorer[Hybrid]):
    def __init__(self, options: Hybrid, weights: Weights) -> None:
        super().__init__(options, weights)
        xp = namespace(self.item_counts)
        parts = {name: part.build_scorer(weights.part(name)) for name, part in options.parts().items()}
        self.network = parts["network"]
        self.sources = {name: SOURCES[name](name, part) for name, part in parts.items()}
        blend = weights.part("blend")
        self.blend = {name: float(blend.on_host(name)) for name in self.sources if name in blend}
        self.ranker = Ranker.of(weights.part("ranker")) if "ranker.output" in weights else None
        if any(part.n_items != self.n_items for part in parts.values()) or not self.blend:
            raise ValueError("its parts do not fit together")
        if self.ranker and not set(self.ranker.features) <= set(features_for(list(self.sources))):
            raise ValueError("its ranker needs a feature that this version of gcvqae does not have")

        self.log_counts = xp.log(at_least(self.item_counts, 1))
        self.unliked = xp.nonzero(self.item_counts == 0)[0]
        self.time_quantiles, self.boosts = None, xp.zeros_like(self.item_counts)  # boosts add to every score
        if "trends" in weights:
            self.time_quantiles = weights.on_host("time_quantiles", None, dtype=np.float64)
            self.boosts = weights.array("trends", self.n_items)
            if not len(self.time_quantiles) or (np.diff(self.time_quantiles) < 0).any():
                raise ValueError("its times do not run forwards")
        # One source's own best say little of the best after trends.
        self.pools = uses_shortlists(self) and (len(self.blend) > 1 or "trends" not in weights)
        if len(self.blend) == 1:
            self.boosts = self.boosts + self.sources[next(iter(self.blend))].tie_break
        is_small = self.device is None and not is_large(self)
        self.has_shortlists = self.pools or (is_small and self.ranker is not None)

    def inputs(self, histories: Histories) -> Evidence:
        if histories.times is None or self.time_quantiles is None:
            likes = rows_on(self.device, histories.liked)
        else:
            likes = rows_on(self.device, favouring_recent(histories, self.time_quantiles, self.options.recency))
        return Evidence(likes, self.network.query(likes))

    def score(self, evidence: Evidence) -> Array:
        """The candidates lead. The other items follow in the blend's order, so that any k or filter works."""
        scores = self._boosted_blend(evidence)
        if self.ranker is None:
            return scores
        xp, seen = namespace(scores), (evidence.likes.rows, evidence.likes.columns)
        of_seen = scores[seen]
        candidates = self.candidates(evidence, xp.asarray(scores, copy=True))
        items, ranked = candidates.items, self._ranked(candidates)
        # Seen items stand where they did against the blend's best candidate, for callers who list them too.
        of_seen += (ranked[:, 0] - pick_in_rows(scores, at_least(items[:, :1], 0))[:, 0])[evidence.likes.rows]

        rows, places = xp.nonzero(items != NO_ITEM)
        scores[seen] = scores[rows, items[rows, places]] = -math.inf
        best_other = row_maxima(scores)
        scores += xp.where(best_other > -math.inf, row_minima(ranked) - _GAP - best_other, 0)
        scores[seen] = of_seen
        scores[rows, items[rows, places]] = ranked[rows, places]
        return scores

    def shortlist_sizes(self, wanted: list[int]) -> list[int]:
        """The candidates are the same whatever is asked, so a short list is always the start of a long one."""
        return [self.options.candidates] if wanted else []

    def shortlist(self, evidence: Evidence, size: int) -> Shortlist:
        if self._can_screen(evidence.likes):
            items = self._best_by_screening(evidence)
            candidates = self._described(evidence, items, self._blend_signals(evidence, items))
        else:
            candidates = self.candidates(evidence)
        return Shortlist(candidates.items, self._ranked(candidates))

    def candidates(self, evidence: Evidence, boosted_blend: Array | None = None) -> Candidates:
        """The best items by the blend and the boosts, best first. It may overwrite `boosted_blend`."""
        if self.pools:
            items, signals = self._best_of_pool(evidence)
        else:
            merits = self._boosted_blend(evidence) if boosted_blend is None else boosted_blend
            items = self._best_of_all(merits, evidence.likes)
            signals = self._blend_signals(evidence, items)
        return self._described(evidence, items, signals)

    def _described(self, evidence: Evidence, items: Array, signals: Signals) -> Candidates:
        """The `signals` are those of the blend. The other sources add theirs."""
        for name, source in self.sources.items():
            if name not in self.blend:
                signals |= source.signals(evidence, items)
        return Candidates(evidence.likes, items, signals, self.log_counts)

    def _ranked(self, candidates: Candidates) -> Array:
        if self.ranker is None:
            return candidates.signals["blend"] + self.boosts[candidates.items]
        scores = self.ranker.scores(feature_values(candidates, self.ranker.features))
        return log_softmax(scores) + self.boosts[candidates.items]

    def _boosted_blend(self, evidence: Evidence) -> Array:
        return self._blended(evidence, self.blend, self.boosts)

    def _blended(self, evidence: Evidence, weights: dict[str, float], total: Array) -> Array:
        for name, weight in weights.items():
            scores = self.sources[name].scores(evidence)
            scores *= weight
            scores += total
            total = scores
        return total

    def _blend_signals(self, evidence: Evidence, items: Array) -> Signals:
        signals: Signals = {}
        for name, weight in self.blend.items():
            signals |= self.sources[name].signals(evidence, items)
            weighted = signals[name] if weight == 1 else weight * signals[name]
            signals["blend"] = signals["blend"] + weighted if "blend" in signals else weighted
        return signals

    def _best_of_pool(self, evidence: Evidence) -> tuple[np.ndarray, Signals]:
        """What no source of the blend ranks high is not high in the blend."""
        pool = np.empty((len(evidence.likes), 0), np.int64)
        count = _POOL_PER_CANDIDATE * self.options.candidates // len(self.blend)
        for name in self.blend:
            pool = np.concatenate([pool, self.sources[name].nominate(evidence, pool, count)], 1)
        signals = self._blend_signals(evidence, pool)
        is_eligible = (pool != NO_ITEM) & (self.item_counts[pool] > 0)
        merits = np.where(is_eligible, signals["blend"] + self.boosts[pool], -np.inf)
        places, _ = top_k(merits, self.options.candidates)
        items = np.where(places == NO_ITEM, NO_ITEM, pick_in_rows(pool, places))
        return items, {name: pick_in_rows(values, places) for name, values in signals.items()}

    def _can_screen(self, likes: SparseRows) -> bool:
        if self.pools or len(likes) > 1 or not self.blend.keys() > {"network"}:
            return False
        return self.n_items - len(self.unliked) - len(likes.columns) >= self.options.candidates

    def _best_by_screening(self, evidence: Evidence) -> np.ndarray:
        """The items of `_best_of_all` for one history, sooner and in no order."""
        table, fixed_part = self._screen
        other_weights = {name: weight for name, weight in self.blend.items() if name != "network"}
        offsets = self._blended(evidence, other_weights, fixed_part)
        offsets.put(evidence.likes.columns, -math.inf)
        return table.best_rows(self.blend["network"] * evidence.query, offsets, self.options.candidates)

    @built_once
    def _screen(self) -> tuple[ScreenedTable, np.ndarray]:
        """The network's table, and the part of each item's merit that no history changes."""
        fixed_part = self.boosts + self.blend["network"] * self.network.prior
        fixed_part[self.unliked] = -math.inf
        return ScreenedTable(self.network.table), fixed_part

    def _best_of_all(self, merits: Array, likes: SparseRows) -> Array:
        """Where too few items are left, those that nobody likes fill the places, and then the seen ones."""
        xp, count, seen = namespace(merits), self.options.candidates, (likes.rows, likes.columns)
        merits[seen] = -math.inf
        of_unliked = merits[:, self.unliked]
        merits[:, self.unliked] = -math.inf
        items, _ = top_k(merits, count)
        if (items[:, -1] != NO_ITEM).all():
            return items
        merits[:] = -math.inf
        merits[:, self.unliked] = of_unliked
        unliked_items, _ = top_k(merits, count)
        merits[:] = -math.inf
        merits[seen] = 0
        in_turn = xp.concat([items, unliked_items, top_k(merits, count)[0]], axis=1)
        filled_first = sorted_order(xp.astype(in_turn == NO_ITEM, xp.int32))
        return pick_in_rows(in_turn, filled_first[:, : items.shape[1]])

    def item_vectors(self) -> Array:
        return self.network.item_vectors()

    def user_vectors(self, histories: Histories) -> Array:
        return self.network.user_vectors(histories)

    def codes(self, histories: Histories) -> Array | None:
        return self.network.codes(histories)

    def shareable(self, sharing: Sharing) -> Arrays:
        arrays = blend_arrays(USUAL_BLEND if "dense" in self.blend else self.blend)
        for name, source in self.sources.items():
            if name != "dense":
                arrays |= under(
                    name, source.part.shareable(sharing) | {"item_counts": sharing.per_item(self.item_counts)}
                )
        if "dense" in self.sources:
            sharing.left_out.append("the dense regression, whose matrix inverts")
            sharing.changed_options["dense"] = False
        if self.ranker:
            arrays |= under("ranker", standing_in(self.ranker.arrays(), "dense", "smooth"))
        if self.time_quantiles is not None:
            arrays["time_quantiles"] = coarsened(self.time_quantiles)
            arrays["trends"] = sharing.per_item(self.weights.on_host("trends", self.n_items))
        return arrays
