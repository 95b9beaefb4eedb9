"""Where candidates come from. Each source scores items on the scale of a logit."""

from typing import Any, NamedTuple

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, namespace, pick_in_rows, to_numpy
from gcvqae.kernels.products import dense_product, largest_cells, term_moments
from gcvqae.kernels.rowwise import signed_log
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import are_in_rows, top_k, unless_among
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.hybrid.past import MIXED, RECENT, WEIGHTINGS, Past
from gcvqae.scoring.weights import Weights, widened

Signals = dict[str, Array]  # by name, each rows x places
_SQUASH_SCALE = 100
_BEST_SELLERS = 1000
TRANSITIONS = "after", "beside"


class Evidence(NamedTuple):
    """What the sources know of some histories."""

    likes: SparseRows  # recent ones may weigh more. With a `past`, it has a zero for each dislike.
    query: Array  # the network's
    past: Past | None = None
    recent: SparseRows | None = None  # the same items, with little weight on any but the last few baskets


def squash(scores: Array) -> Array:
    """A linear model's scores span orders of magnitude. This puts them on the scale of a logit."""
    return signed_log(scores, _SQUASH_SCALE)


class Source:
    tie_break: Array | float = 0.0  # orders the items that the source cannot tell apart, if it is the only one

    def __init__(self, name: str) -> None:
        self.name = name

    def scores(self, evidence: Evidence) -> Array:
        """For every item."""
        raise NotImplementedError

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        """The same scores for some items, under the source's name, and whatever else it can say of them."""
        raise NotImplementedError

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        """On a large catalogue: its best unseen items, other than those `taken`. NO_ITEM pads."""
        return _unless_taken(top_k(self.scores(evidence), count + taken.shape[1])[0], taken, evidence)


def _unless_taken(items: np.ndarray, taken: np.ndarray, evidence: Evidence) -> np.ndarray:
    return np.where(are_in_rows(items, evidence.likes), NO_ITEM, unless_among(items, taken, evidence.likes.width))


class NetworkSource(Source):
    def __init__(self, name: str, part: Any) -> None:
        super().__init__(name)
        self.part = part

    def scores(self, evidence: Evidence) -> Array:
        return self.part.logits(evidence.query)

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        return {self.name: self.part.logits_at(evidence.query, items)}

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        """It goes first, so nothing is taken yet."""
        return self.part.index.search(evidence.query, evidence.likes, count)[0]


class SparseSource(Source):
    """A history times an items x items matrix."""

    weighting, n_weightings = MIXED, len(WEIGHTINGS)  # that of its scores, and how many the ranker may ask about

    def __init__(self, name: str, matrix: SparseRows, tie_break: Array | float = 0.0) -> None:
        super().__init__(name)
        self.matrix, self.tie_break = matrix, _SQUASH_SCALE * tie_break

    def history(self, evidence: Evidence) -> SparseRows:
        return evidence.likes

    def scores(self, evidence: Evidence) -> Array:
        return squash(dense_product(self.history(evidence), self.matrix))

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        """A score is a sum of terms, one for each history item that has a weight for the candidate."""
        count, total, squares = term_moments(self.history(evidence), self.matrix, items)
        return {self.name: squash(total), f"{self.name}_terms": count, f"{self.name}_squares": squares}

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        return largest_cells(self.history(evidence), self.matrix, taken, count)[0]


class TransitionSource(SparseSource):
    weighting, n_weightings = RECENT, 2

    def history(self, evidence: Evidence) -> SparseRows:
        assert evidence.recent is not None
        return evidence.recent


class DenseSource(Source):
    """Its part knows only the first items, which are those that have events."""

    def __init__(self, name: str, part: Any, n_items: int) -> None:
        super().__init__(name)
        self.part, self.n_new = part, n_items - part.n_items

    def _products(self, likes: SparseRows) -> Array:
        if not self.n_new:
            return self.part.score(likes)
        xp, is_known = namespace(likes.values), likes.columns < self.part.n_items
        known = type(likes)(likes.starts, likes.columns * is_known, likes.values * is_known, self.part.n_items)
        scores = self.part.score(known)
        return xp.concat([scores, xp.zeros((len(likes), self.n_new), dtype=scores.dtype, device=scores.device)], axis=1)

    def scores(self, evidence: Evidence) -> Array:
        return squash(self._products(evidence.likes))

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        return {self.name: squash(pick_in_rows(self._products(evidence.likes), items))}


class TrendSource(Source):
    """How much better each item sells now than over its life. It nominates the best sellers of the moment."""

    def __init__(self, name: str, trends: Array, popularity: Array) -> None:
        super().__init__(name)
        self.trends, self.best_sellers = trends, top_k(to_numpy(popularity)[None], _BEST_SELLERS)[0]

    def scores(self, evidence: Evidence) -> Array:
        return namespace(self.trends).tile(self.trends, (len(evidence.likes), 1))

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        return {self.name: self.trends[items]}

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        return _unless_taken(self.best_sellers[:, :count].repeat(len(taken), 0), taken, evidence)


def sources_of(options: Hybrid, parts: dict[str, Any], weights: Weights, n_items: int) -> dict[str, Source]:
    """Those that the model has. The network comes first."""
    sources: list[Source] = [NetworkSource("network", parts["network"])]
    for name in ("smooth", "sharp"):
        if name in parts:
            tie_break = parts[name].tie_break if parts[name].n_items == n_items else 0.0
            sources.append(SparseSource(name, widened(parts[name].matrix, n_items), tie_break))
    if "dense" in parts:
        sources.append(DenseSource("dense", parts["dense"], n_items))
    if options.order != "none":
        n_learnt = parts["smooth"].n_items
        for name in TRANSITIONS:
            if f"{name}.starts" in weights:
                sources.append(TransitionSource(name, widened(weights.sparse(name, n_learnt, n_learnt), n_items)))
        trends, popularity = (weights.array(name, n_items) for name in ("facts.trend", "popularity"))
        sources.append(TrendSource("trend", trends, popularity))
    return {source.name: source for source in sources}
