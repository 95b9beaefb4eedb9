"""Why an item was recommended: what its score loses without each item of the history."""

from dataclasses import replace

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import NO_ITEM, beside, to_numpy
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import Lists, row_blocks

MOST_REASONS = 256  # history items that an explanation tries leaving out
_CELLS_PER_EVENT = 16  # a copy of an event, with its sorting, takes the memory of this many scores


def reasons(scorer: WithFallback, history: Histories, items: np.ndarray, k: int) -> Lists:
    """For each of `items`, the history items whose removal lowers its score most, and by how much."""
    model = scorer.model
    history = replace(scorer.known_part(history), users=None)
    distinct, places = np.unique(items, return_inverse=True)
    learnt = distinct[scorer.is_liked[distinct]]
    tried = _worth_trying(scorer, history, learnt)
    left_out = np.append(NO_ITEM, tried)

    def scores_without(rows: np.ndarray) -> np.ndarray:
        copies = history.take(np.zeros_like(rows))
        copies = copies.select(copies.item_indices != left_out[rows][copies.event_rows])
        # The model's own scores: popularity, which stands in for an empty history, is on another scale.
        scores = model.score(model.inputs(copies))
        return to_numpy(scores[:, beside(scores, learnt)])

    blocks = row_blocks(len(left_out), model.n_items + _CELLS_PER_EVENT * len(history.item_indices), model.device)
    scores = np.concatenate(model.map_blocks(scores_without, blocks))
    losses = np.full((len(distinct), len(left_out)), -np.inf, np.float32)
    losses[scorer.is_liked[distinct]] = (scores[:1] - scores).T
    losses[losses <= 0] = -np.inf
    best, contributions = top_k(losses, k)
    causes = np.where(best == NO_ITEM, NO_ITEM, left_out[best])
    return Lists(causes[places], contributions[places], np.ones(len(items), bool))


def _worth_trying(scorer: WithFallback, history: Histories, items: np.ndarray) -> np.ndarray:
    """In a long history, the likeliest reasons are what the items themselves point back to."""
    liked = history.liked.columns
    if len(liked) <= MOST_REASONS:
        return liked
    pointed_to = to_numpy(scorer.score(Histories.of_items([items], scorer.model.n_items)))[0]
    return np.sort(liked[np.argsort(-pointed_to[liked], kind="stable")[:MOST_REASONS]])
