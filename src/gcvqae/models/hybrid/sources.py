"""Where candidates come from. Each source wraps one part, and scores items on the scale of a logit."""

from typing import Any, NamedTuple

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, pick_in_rows
from gcvqae.kernels.products import dense_product, largest_cells, term_moments
from gcvqae.kernels.rowwise import signed_log
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import are_in_rows, top_k

Signals = dict[str, Array]  # by name, each rows x places
_SQUASH_SCALE = 100


class Evidence(NamedTuple):
    """What the sources know of some histories."""

    likes: SparseRows  # recent ones may weigh more
    query: Array  # the network's


def squash(scores: Array) -> Array:
    """A linear model's scores span orders of magnitude. This puts them on the scale of a logit."""
    return signed_log(scores, _SQUASH_SCALE)


class Source:
    tie_break: Array | float = 0.0  # orders the items that the source cannot tell apart, if it is the only one

    def __init__(self, name: str, part: Any) -> None:
        self.name, self.part = name, part

    def scores(self, evidence: Evidence) -> Array:
        """For every item."""
        raise NotImplementedError

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        """The same scores for some items, under the source's name, and whatever else it can say of them."""
        raise NotImplementedError

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        """On a large catalogue: its best unseen items, other than those `taken`. NO_ITEM pads."""
        items, _ = top_k(self.scores(evidence), count + taken.shape[1])
        is_taken = (items[:, :, None] == taken[:, None]).any(2)
        return np.where(is_taken | are_in_rows(items, evidence.likes), NO_ITEM, items)


class NetworkSource(Source):
    def scores(self, evidence: Evidence) -> Array:
        return self.part.logits(evidence.query)

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        return {self.name: self.part.logits_at(evidence.query, items)}

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        """It goes first, so nothing is taken yet."""
        return self.part.index.search(evidence.query, evidence.likes, count)[0]


class SparseSource(Source):
    def __init__(self, name: str, part: Any) -> None:
        super().__init__(name, part)
        self.tie_break = _SQUASH_SCALE * part.tie_break

    def scores(self, evidence: Evidence) -> Array:
        return squash(dense_product(evidence.likes, self.part.matrix))

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        """A score is a sum of terms, one for each history item that has a weight for the candidate."""
        count, total, squares = term_moments(evidence.likes, self.part.matrix, items)
        return {self.name: squash(total), f"{self.name}_terms": count, f"{self.name}_squares": squares}

    def nominate(self, evidence: Evidence, taken: np.ndarray, count: int) -> np.ndarray:
        return largest_cells(evidence.likes, self.part.matrix, taken, count)[0]


class DenseSource(Source):
    def scores(self, evidence: Evidence) -> Array:
        return squash(self.part.score(evidence.likes))

    def signals(self, evidence: Evidence, items: Array) -> Signals:
        return {self.name: squash(pick_in_rows(self.part.score(evidence.likes), items))}


SOURCES: dict[str, type[Source]] = {
    "network": NetworkSource,
    "smooth": SparseSource,
    "sharp": SparseSource,
    "dense": DenseSource,
}
USUAL_BLEND = {"network": 0.45, "smooth": 1.0}  # what each source's score counts for in picking candidates
