"""Which items, and which users, are alike."""

import math

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, at_least, to_numpy
from gcvqae.kernels.dense import all_dots, dots_at
from gcvqae.kernels.products import dense_product
from gcvqae.kernels.rowwise import row_norms, with_length
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.index import DotIndex, uses_shortlists
from gcvqae.scoring.scorer import Scorer, Shortlist
from gcvqae.scoring.top_lists import Lists, row_blocks

_BLOCK_USERS = 4096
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


def similar_users(scorer: WithFallback, everyone: Histories, users: np.ndarray, k: int) -> Lists:
    """By the cosine of the model's user vectors or, if it has none, of the histories themselves."""
    model = scorer.model

    def cosines(wanted: Histories) -> np.ndarray:
        vectors = model.user_vectors(wanted)
        wanted_by_item = wanted.liked.unit_rows().transposed() if vectors is None else None

        def against(rows: np.ndarray) -> np.ndarray:
            others = scorer.known_part(everyone.take(rows))
            if wanted_by_item is not None:
                found = dense_product(others.liked.unit_rows(), wanted_by_item)
            else:
                found = to_numpy(with_length(model.user_vectors(others)) @ with_length(vectors).T)
            found[others.liked.lengths == 0] = -math.inf
            return found

        found = np.concatenate(model.map_blocks(against, _user_blocks(everyone))).T
        found[wanted.liked.lengths == 0] = -math.inf
        return found

    def neighbours(rows: np.ndarray) -> Lists:
        found = cosines(scorer.known_part(everyone.take(users[rows])))
        found[np.arange(len(rows)), users[rows]] = -math.inf
        return Lists(*top_k(found, k), np.ones(len(rows), bool))

    if not len(users):
        return Lists(np.empty((0, 0), np.int64), np.empty((0, 0), np.float32), np.empty(0, bool))
    return Lists.stacked([neighbours(rows) for rows in row_blocks(len(users), len(everyone), None)])


def user_codes(scorer: WithFallback, histories: Histories) -> np.ndarray | None:
    """Users x groups, or None for a model that does not quantise."""

    def codes_of(rows: np.ndarray) -> np.ndarray | None:
        codes = scorer.model.codes(scorer.known_part(histories.take(rows)))
        return None if codes is None else to_numpy(codes).astype(np.int16)

    blocks = [block for block in scorer.model.map_blocks(codes_of, _user_blocks(histories)) if block is not None]
    return np.concatenate(blocks) if blocks else None


def codebook_use(codes: np.ndarray) -> dict[str, float]:
    """How many codes occur, and as how many equally likely ones they act."""
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return {"codes_used": len(shares), "perplexity": round(float(np.exp(-shares @ np.log(shares))), 1)}


def _user_blocks(histories: Histories) -> list[np.ndarray]:
    return np.array_split(np.arange(len(histories)), 1 + len(histories) // _BLOCK_USERS)
