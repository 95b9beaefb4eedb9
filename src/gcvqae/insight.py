"""Looking into any model, in codes: what is alike, and why an item was recommended."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from gcvqae.data.matrix import keep_entries, matrix_of_rows, take_rows, with_values
from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.shortlist import DotIndex, Shortlist, uses_shortlists
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map
from gcvqae.models.base import Model
from gcvqae.policy import WithFallback
from gcvqae.ranking import Lists, Queries, best_of, block_spans, score_block

MOST_REASONS = 256  # history items that an explanation tries leaving out
_BLOCK_USERS = 4096
Found = TypeVar("Found")


class ItemLikeness:
    """Scores a one-item history by the cosine of item vectors or, for a model with none, as the model would."""

    reads_recency = False

    def __init__(self, scorer: WithFallback) -> None:
        self.scorer, self.device, self.fits_to_score = scorer, scorer.device, scorer.fits_to_score
        vectors = scorer.model.item_vectors()
        self.vectors = None if vectors is None else normalize(vectors.detach())
        self.index = None if self.vectors is None else DotIndex(self.vectors, torch.zeros_like(scorer.popularity))
        self.has_shortlists = scorer.has_shortlists if vectors is None else uses_shortlists(vectors)

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        if self.index is None:
            return self.scorer.shortlist(histories, size)
        return self.scorer.without_unliked(self.index.shortlist(histories.times(self.index.table), histories, size))

    def score(self, histories: SparseRows) -> Tensor:
        if self.vectors is None:
            return self.scorer.score(histories)
        scores = all_dots(histories.times(self.vectors), self.vectors).index_fill_(1, self.scorer.unliked, -torch.inf)
        scores[histories.lengths == 0] = -torch.inf
        return scores

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        return self.score(histories)


def _by_blocks(function: Callable[[SparseRows], Found], histories: csr_array, device: torch.device) -> list[Found]:
    starts = range(0, max(histories.shape[0], 1), _BLOCK_USERS)
    with torch.no_grad():
        return parallel_map(lambda at: function(SparseRows.of(histories[at : at + _BLOCK_USERS], device)), starts)


def codes(model: Model, histories: csr_array) -> np.ndarray | None:
    def compact(block: SparseRows) -> np.ndarray | None:
        found = model.codes(block)
        return None if found is None else found.cpu().numpy().astype(np.int16)

    blocks = [block for block in _by_blocks(compact, with_values(histories), model.device) if block is not None]
    return np.concatenate(blocks) if blocks else None


def codebook_use(codes: np.ndarray) -> dict[str, float]:
    """How many codes occur, and as how many equally likely ones they act."""
    shares = np.unique(codes, return_counts=True)[1] / codes.size
    return {"codes_used": len(shares), "perplexity": round(float(np.exp(-shares @ np.log(shares))), 1)}


def similar_users(model: Model, histories: csr_array, users: np.ndarray, k: int) -> Lists:
    """By the cosine of the model's user vectors or, if it has none, of the histories themselves."""

    def cosines(wanted: SparseRows) -> Tensor:
        vectors = model.user_vectors(wanted)
        columns = wanted.unit_rows().transposed() if vectors is None else wanted

        def against(block: SparseRows) -> Tensor:
            if vectors is not None and (others := model.user_vectors(block)) is not None:
                found = normalize(others) @ normalize(vectors).T
            else:
                found = block.unit_rows().add_product(columns, block.values.new_zeros(len(block), len(wanted)))
            return found.masked_fill_((block.lengths == 0)[:, None] | (wanted.lengths == 0), -torch.inf)

        return torch.cat(_by_blocks(against, histories, model.device)).T.contiguous()

    def neighbours(block: np.ndarray) -> Lists:
        themselves = matrix_of_rows(list(block[:, None]), histories.shape[0])
        with torch.no_grad():
            return best_of(cosines(SparseRows.of(histories[block], model.device)), Queries(themselves, themselves), k)

    blocks = block_spans(len(users), histories.shape[0], model.device)
    return Lists(*map(np.concatenate, zip(*(neighbours(users[a:b]) for a, b in blocks), strict=True)))


def reasons(scorer: WithFallback, history: csr_array, items: np.ndarray, k: int) -> Lists:
    """For each of `items`, the history items whose removal lowers its score most, and by how much."""
    tried, width = np.arange(history.nnz), history.shape[1]
    if history.nnz > MOST_REASONS:  # the likeliest reasons are what the items themselves point back to
        pointed = score_block(scorer, Queries(matrix_of_rows([items], width)))[0].cpu().numpy()
        tried = np.sort(np.argsort(-pointed[history.indices], kind="stable")[:MOST_REASONS])
    left_out = np.append(-1, tried)

    def scores_without(span: tuple[int, int]) -> Tensor:
        places = left_out[slice(*span)]
        copies = take_rows(history, np.zeros_like(places))
        histories = keep_entries(copies, (np.arange(history.nnz) != places[:, None]).ravel())
        # The model's own scores: popularity, which stands in for an empty history, is on another scale.
        return score_block(scorer.model, Queries(histories))[:, items]

    scores = torch.cat(parallel_map(scores_without, block_spans(len(left_out), width, scorer.device)))
    losses = (scores[:1] - scores[1:]).T
    contributions = losses.new_full((len(items), width), -torch.inf)
    contributions[:, history.indices[tried]] = losses.masked_fill(losses <= 0, -torch.inf)
    return best_of(contributions, Queries(history), k)
