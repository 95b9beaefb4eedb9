"""Which items, and which users, are alike."""

import math

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import NO_ITEM, Array, at_least, to_numpy
from gcvqae.kernels.dense import all_dots, dots_at
from gcvqae.kernels.products import dense_product
from gcvqae.kernels.rowwise import row_norms, with_length
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.index import DotIndex, uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.top_lists import Lists, row_blocks
from gcvqae.scoring.user_index import UserIndex, user_blocks

_LEAST_NEIGHBOURS, _NEIGHBOURS_PER_PLACE = 100, 3  # that the index finds, to be compared exactly
_PRIOR_USERS = 3  # an item that so many like keeps half its cosine, since its vector is mostly its few fans'


class ItemCosines(Scorer[None]):
    """Scores a history of one item by the cosine of the two items' vectors, less where few users like the other."""

    def __init__(self, model: Scorer, vectors: Array) -> None:
        super().__init__(None, model.weights)
        self.vectors, self.has_shortlists, self.is_described = vectors, uses_shortlists(self), model.is_described
        counts = at_least(self.item_counts, 1)
        self.scales = counts / (counts + _PRIOR_USERS) / row_norms(vectors)
        self.index = DotIndex(self, "likeness_index", vectors, scales=self.scales) if self.has_shortlists else None

    def score(self, inputs: SparseRows) -> Array:
        scores = all_dots(with_length(inputs.times(self.vectors)), self.vectors)
        scores *= self.scales
        return scores

    def shortlist(self, inputs: SparseRows, size: int) -> Shortlist:
        assert self.index
        queries = with_length(inputs.times(self.vectors))
        return self.index.shortlist(
            queries, inputs, size, lambda items: dots_at(queries, self.vectors, items) * self.scales[items]
        )


def item_similarity(scorer: WithFallback) -> WithFallback:
    """By the cosine of item vectors. A model that has none scores the item as a history of one."""
    vectors = scorer.model.item_vectors()
    if vectors is None:
        return scorer
    return WithFallback(ItemCosines(scorer.model, vectors), scorer.n_items, scorer.n_users)


def similar_users(
    scorer: WithFallback, everyone: Histories, index: UserIndex | None, users: np.ndarray, k: int
) -> Lists:
    """By the cosine of the model's user vectors or, if it has none, of the histories themselves."""

    def neighbours(rows: np.ndarray) -> Lists:
        wanted = scorer.known_part(everyone.take(users[rows]))
        if index is None:
            others, cosines = np.arange(len(everyone))[None], _cosines_with_everyone(scorer, everyone, wanted)
        else:
            others, cosines = _cosines_with_nearest(scorer, everyone, wanted, index, k)
        cosines[(others == users[rows, None]) | (wanted.liked.lengths == 0)[:, None]] = -math.inf
        places, best = top_k(cosines, k)
        found = np.take_along_axis(others, places, 1)
        return Lists(np.where(places == NO_ITEM, NO_ITEM, found), best, np.ones(len(rows), bool))

    if not len(users):
        return Lists(np.empty((0, 0), np.int64), np.empty((0, 0), np.float32), np.empty(0, bool))
    return Lists.stacked([neighbours(rows) for rows in row_blocks(len(users), len(everyone), None)])


def _unit_vectors(scorer: WithFallback, known: Histories) -> np.ndarray | None:
    vectors = scorer.model.user_vectors(known)
    return None if vectors is None else to_numpy(with_length(vectors))


def _cosines_with_everyone(scorer: WithFallback, everyone: Histories, wanted: Histories) -> np.ndarray:
    vectors = _unit_vectors(scorer, wanted)
    wanted_by_item = wanted.liked.unit_rows().transposed() if vectors is None else None

    def against(rows: np.ndarray) -> np.ndarray:
        others = scorer.known_part(everyone.take(rows))
        if wanted_by_item is None:
            cosines = np.inner(_unit_vectors(scorer, others), vectors)  # type: ignore[arg-type]
        else:
            cosines = dense_product(others.liked.unit_rows(), wanted_by_item)
        return np.where(others.liked.lengths[:, None] > 0, cosines, -math.inf)

    return np.concatenate(scorer.model.map_blocks(against, user_blocks(len(everyone)))).T


def _cosines_with_nearest(
    scorer: WithFallback, everyone: Histories, wanted: Histories, index: UserIndex, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The users whose codes are nearest to each wanted one, in their own order, and their exact cosines."""
    vectors = _unit_vectors(scorer, wanted)
    assert vectors is not None
    nearest, _ = top_k(index.cosines(vectors), max(_LEAST_NEIGHBOURS, _NEIGHBOURS_PER_PLACE * k))
    nearest.sort()
    distinct, places = np.unique(nearest, return_inverse=True)
    others = scorer.known_part(everyone.take(distinct))
    cosines = dots_at(vectors, _unit_vectors(scorer, others), places)
    return nearest, np.where(others.liked.lengths[places] > 0, cosines, -math.inf)


def codebook_use(codes: np.ndarray) -> dict[str, float]:
    """How many codes occur, and as how many equally likely ones they act."""
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return {"codes_used": len(shares), "perplexity": round(float(np.exp(-shares @ np.log(shares))), 1)}
