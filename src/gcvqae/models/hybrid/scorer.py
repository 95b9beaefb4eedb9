"""A blend of sources picks the candidates, and the ranker reorders them. With no ranker, the blend is the score."""

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import (
    NO_ITEM,
    Array,
    Arrays,
    at_least,
    beside,
    namespace,
    pick,
    pick_in_rows,
    row_minima,
)
from gcvqae.kernels.rowwise import below_zero
from gcvqae.kernels.top_k import are_in_rows, places_in_rows, top_entries, unless_among
from gcvqae.models.hybrid.blend import Blend
from gcvqae.models.hybrid.candidates import Candidates, ItemTables
from gcvqae.models.hybrid.features import feature_values, features_for
from gcvqae.models.hybrid.fixed_recency import FixedRecency
from gcvqae.models.hybrid.new_items import NewItems
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.hybrid.past import ALL, MIXED, OWN, RECENT, Past, PastReader
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.models.hybrid.reasons import trend_contributions
from gcvqae.models.hybrid.shared import shareable_arrays
from gcvqae.models.hybrid.sources import Evidence, Signals, sources_of
from gcvqae.scoring.index import is_large, uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.sharing import Sharing
from gcvqae.scoring.weights import Weights, rows_on
from gcvqae.support.forks import built_once
from gcvqae.support.settings import given

_MOST_ALLOWED = 30_000  # items of one row that are scored by themselves. The kernels number them in 16 bits.
_GAP = 1e-3  # between the last candidate's score and the next item's
_OWN_MERIT = OWN.index("own_in_many_baskets")  # which picks the candidates among a user's own items


class HybridScorer(Scorer[Hybrid]):
    def __init__(self, options: Hybrid, weights: Weights) -> None:
        super().__init__(options, weights)
        xp = namespace(self.item_counts)
        self.parts = {name: part.build_scorer(weights.part(name)) for name, part in options.parts().items()}
        self.network, n_learnt = self.parts["network"], self.parts["smooth"].n_items
        sizes_fit = all(part is self.network or part.n_items == n_learnt for part in self.parts.values())
        if not sizes_fit or not n_learnt <= self.network.n_items == self.n_items:
            raise ValueError("its parts do not fit together")
        self.quantisation, self.item_clusters = self.network.quantisation, self.network.item_clusters
        sources = sources_of(options, self.parts, weights, self.n_items)
        facts = {name: weights.array(f"facts.{name}", self.n_items) for name in weights.part("facts").names()}
        self.new_items = NewItems(weights, self.n_items) if "borrowed.starts" in weights else None
        if self.new_items:
            sources["borrowed"] = self.new_items.source
            self.is_described = self.new_items.is_new
        attributes = self.new_items.attributes if self.new_items else None
        reads_past = "new" in facts  # which is counted for every log that has more to say than who likes what
        self.past_reader = PastReader(given(options.order), given(options.baskets), weights) if reads_past else None
        if self.past_reader and options.order == "times":
            self.end = self.past_reader.end
        if options.order != "none":
            self.popularity = weights.array("popularity", self.n_items)

        self.fixed_recency = FixedRecency(weights) if "trends" in weights else None
        boosts = weights.array("trends", self.n_items) if self.fixed_recency else xp.zeros_like(self.item_counts)
        blend = {name: float(weights.on_host(f"blend.{name}")) for name in sources if f"blend.{name}" in weights}
        if not blend or min(blend.values()) <= 0:
            raise ValueError("its blend has no source, or one with no weight")
        self.tables = ItemTables(sources, blend, xp.log(at_least(self.item_counts, 1)), facts, attributes)
        self.blend = Blend(sources, blend, boosts, self.item_counts, options.candidates)
        self.ranker = Ranker.of(weights.part("ranker")) if "ranker.output" in weights else None
        if self.ranker and not set(self.ranker.features) <= set(self.features):
            raise ValueError("its ranker needs a feature that this version of gcvqae does not have")

        # Places for a user's own items and for new ones, where the ranker has been taught about such.
        self.ranks_seen = reads_past and "places.own" in weights
        self.n_own = weights.count("places.own", most=5000) if self.ranks_seen else 0
        self.n_new = self.new_items.n_places if self.new_items else 0
        # One source's own best say little of the best after trends.
        self.pools = uses_shortlists(self) and (len(blend) > 1 or not self.fixed_recency)
        is_small = self.device is None and not is_large(self)
        self.has_shortlists = self.pools or (is_small and self.ranker is not None)

    @property
    def features(self) -> list[str]:
        """All that a ranker could use."""
        has = {
            "past": self.past_reader is not None,
            "order": self.options.order != "none",
            "no order": self.options.order == "none",
            "timed sequences": self.options.order == "times" and not self.options.baskets,
            "kinds": "kinds" in self.weights,
            "attributes": self.tables.attributes is not None,
        }
        return features_for({*self.tables.sources, *self.tables.facts, *(name for name in has if has[name])})

    def inputs(self, histories: Histories) -> Evidence:
        if self.past_reader is None:
            likes = rows_on(self.device, self.fixed_recency.likes(histories) if self.fixed_recency else histories.liked)
            return Evidence(likes, self.network.query(likes))
        past, query = self.past_reader.read(histories), self.network.query(self.network.inputs(histories))
        likes, recent = (rows_on(self.device, past.weighted(weighting)) for weighting in (MIXED, RECENT))
        return Evidence(likes, query, past, recent)

    def score(self, evidence: Evidence) -> Array:
        """The candidates lead. The other items follow in the blend's order, so that any k or filter works."""
        merits = self.blend.merits(evidence)
        if self.new_items and len(self.new_items.items):
            merits[:, self.new_items.items] += self.new_items.likeness(evidence)
        if self.ranker is None:
            return merits
        xp, seen = namespace(merits), (evidence.likes.rows, evidence.likes.columns)
        candidates = self.candidates(evidence, include_seen=True, merits=xp.asarray(merits, copy=True))
        items, ranked = candidates.items, self.ranked(candidates)
        lead = ranked[:, 0] - pick_in_rows(merits, at_least(items[:, :1], 0))[:, 0]
        of_seen = merits[seen] + lead[evidence.likes.rows]
        scores = self._below_candidates(merits, candidates, ranked)
        if not self.ranks_seen:  # seen items stand where they did against the blend's best candidate
            scores[seen] = of_seen
        rows, places = xp.nonzero(items != NO_ITEM)
        scores[rows, items[rows, places]] = ranked[rows, places]
        return scores

    def scores_at(self, evidence: Evidence, items: np.ndarray) -> np.ndarray:
        """On a large catalogue, no item is scored but these and the candidates."""
        if not self.pools or items.shape[1] > _MOST_ALLOWED:
            return super().scores_at(evidence, items)
        merits = self._merits_at(evidence, items)
        if self.ranker is None:
            return merits
        candidates = self.candidates(evidence, include_seen=True)
        ranked = self.ranked(candidates)
        of_seen = merits + ranked[:, :1] - self._merits_at(evidence, candidates.items[:, :1].copy())
        scores = self._below_candidates(merits, candidates, ranked)
        if not self.ranks_seen:
            scores = np.where(are_in_rows(items, evidence.likes), of_seen, scores)
        places = places_in_rows(items, candidates.items)
        np.copyto(scores, pick_in_rows(ranked, places), where=places != NO_ITEM)
        return scores

    def _merits_at(self, evidence: Evidence, items: np.ndarray) -> np.ndarray:
        merits = self.blend.signals(evidence, items)["blend"] + self.blend.boosts[items]
        if self.new_items:
            rows, places = np.nonzero(self.new_items.is_new[items] & (items != NO_ITEM))
            if len(rows):
                new, columns = np.unique(items[rows, places], return_inverse=True)
                merits[rows, places] += self.new_items.likeness(evidence, new)[rows, columns]
        return merits

    def _below_candidates(self, merits: Array, candidates: Candidates, ranked: Array) -> Array:
        """Scores in the order of `merits`. No filter changes them, since they depend on no other such item."""
        unseen = slice(candidates.n_picked + self.n_new)
        lowest = row_minima(ranked[:, unseen] * (candidates.items[:, unseen] != NO_ITEM))
        merits -= candidates.best(candidates.signal("blend"))
        return below_zero(merits) + (lowest - _GAP)

    def shortlist_sizes(self, wanted: list[int], k: int) -> list[int]:
        """The candidates are the same whatever is asked, so a short list is always the start of a long one."""
        return [self.options.candidates] if k <= self.options.candidates else []

    def shortlist_for(self, evidence: Evidence, size: int, include_seen: bool, allowed: np.ndarray | None) -> Shortlist:
        """Few allowed items may well not be among the candidates, so those all join them."""
        candidates = self.candidates(evidence, include_seen, in_any_order=True)
        items, ranked = candidates.items, self.ranked(candidates)
        others = self._few_allowed(allowed)
        if others is None:
            return Shortlist(items, ranked)
        others = others[None].repeat(len(items), 0)
        merits = self._merits_at(evidence, others)
        scores = merits if self.ranker is None else self._below_candidates(merits, candidates, ranked)
        return Shortlist(np.hstack([items, unless_among(others, items, self.n_items)]), np.hstack([ranked, scores]))

    def _few_allowed(self, allowed: np.ndarray | None) -> np.ndarray | None:
        if allowed is None or np.count_nonzero(allowed) > min(_MOST_ALLOWED, self.n_items // 4):
            return None
        items = np.flatnonzero(allowed[: self.n_items])
        return items if len(items) else None

    def candidates(
        self, evidence: Evidence, include_seen: bool, merits: Array | None = None, in_any_order: bool = False
    ) -> Candidates:
        """It may overwrite the blend's `merits`."""
        signals: Signals = {}
        if self.pools:
            picked, signals = self.blend.best_of_pool(evidence)
        elif in_any_order and self.blend.can_screen(evidence.likes):
            picked = self.blend.best_by_screening(evidence)
        else:
            merits = self.blend.merits(evidence) if merits is None else merits
            picked = self.blend.best_of_all(merits, evidence.likes, fills=evidence.past is None)
        items, own_entries = picked, None
        if evidence.past and (self.n_new or (include_seen and self.n_own)):
            others, own_entries = self._other_candidates(evidence.past, include_seen)
            items, signals = namespace(picked).concat([picked, beside(picked, others)], axis=1), {}
        return Candidates(self.tables, evidence, items, signals, picked.shape[1], own_entries)

    def _other_candidates(self, past: Past, include_seen: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The new items that borrow most and then the user's own, with the entries that those have in the past."""
        new = np.empty((len(past.seen), 0), np.int64)
        if self.new_items:
            new = self.new_items.candidates(past.weighted(MIXED))
        if not (include_seen and self.n_own and len(past.seen.columns)):
            return new, None
        merits = np.where(past.weightings[:, ALL] > 0, past.own[:, _OWN_MERIT], -np.inf)
        entries = top_entries(past.seen.with_values(merits), self.n_own)
        return np.hstack([new, np.where(entries == NO_ITEM, NO_ITEM, past.seen.columns[entries])]), entries

    def ranked(self, candidates: Candidates) -> Array:
        boosts = self.blend.boosts[candidates.items]
        if self.ranker is None:
            return candidates.signal("blend") + boosts
        ranker = self._ranker_of_unseen if candidates.own_entries is None else self.ranker
        scores = ranker.scores(feature_values(candidates, ranker.features))
        if self.new_items and self.n_new:
            scores[:, candidates.n_picked : candidates.n_picked + self.n_new] += self.new_items.offset
        if self.new_items and len(self.new_items.items):
            # The ranker has met no history of new items alone, and the blend orders their lists better.
            likes = candidates.evidence.likes
            is_all_new = likes.row_sums(likes.values * pick(self.item_counts, likes.columns)) == 0
            scores = namespace(scores).where(is_all_new[:, None], candidates.signal("blend"), scores)
        return candidates.log_shares(scores) + boosts

    @built_once
    def _ranker_of_unseen(self) -> Ranker:
        """The same scores sooner, where every feature of a user's past with the item is zero."""
        assert self.ranker
        return self.ranker.without(OWN)

    def trend_contributions(self, histories: Histories, items: np.ndarray) -> np.ndarray:
        if "trend" not in self.tables.facts:
            return super().trend_contributions(histories, items)
        candidates = self.candidates(self.inputs(histories), include_seen=True)
        return trend_contributions(candidates, self.ranker, self.blend.weights.get("trend", 0), items)

    def item_vectors(self) -> Array:
        return self.network.item_vectors()

    def user_vectors(self, histories: Histories) -> Array:
        return self.network.user_vectors(histories)

    def codes(self, histories: Histories) -> Array | None:
        return self.network.codes(histories)

    def shareable(self, sharing: Sharing) -> Arrays:
        arrays = shareable_arrays(self.weights, self.parts, self.blend.weights, self.ranker, sharing)
        return arrays | (self.fixed_recency.shareable() if self.fixed_recency else {})
