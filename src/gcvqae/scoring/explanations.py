"""Why an item was recommended: what its score loses without each item of the history, or without its trend."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import NO_ITEM, beside, to_numpy
from gcvqae.kernels.top_k import top_k
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import row_blocks
from gcvqae.scoring.wording import SELLING_FAST, own_past_in_words

MOST_REASONS = 256  # history items that an explanation tries leaving out
_CELLS_PER_EVENT = 16  # a copy of an event, with its sorting, takes the memory of this many scores


class Reasons(NamedTuple):
    """One entry for each reason."""

    items: np.ndarray  # that it explains
    causes: np.ndarray  # an item of the history, or NO_ITEM for selling fast
    contributions: np.ndarray
    ranks: np.ndarray
    words: list[str | None]


def reasons(scorer: WithFallback, history: Histories, items: np.ndarray, k: int) -> Reasons:
    """For each of `items`, the `k` causes whose removal lowers its score most."""
    model = scorer.model
    history = replace(scorer.known_part(history), users=None)
    distinct, places = np.unique(items, return_inverse=True)
    learnt = distinct[scorer.is_known[distinct]]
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
    scores[1:] = scores[0] - scores[1:]
    scores[0] = model.trend_contributions(history, learnt)
    losses[scorer.is_known[distinct]] = scores.T
    losses[losses <= 0] = -np.inf
    best, contributions = (found[places] for found in top_k(losses, k))
    rows, ranks = np.nonzero(best != NO_ITEM)
    explained, causes = items[rows], left_out[best[rows, ranks]]
    words = [
        SELLING_FAST if cause == NO_ITEM else own_past_in_words(history, item, model.end) if cause == item else None
        for item, cause in zip(explained.tolist(), causes.tolist(), strict=True)
    ]
    return Reasons(explained, causes, contributions[rows, ranks], ranks + 1, words)


def _worth_trying(scorer: WithFallback, history: Histories, items: np.ndarray) -> np.ndarray:
    """In a long history, the likeliest reasons are the items themselves, and what they point back to."""
    liked = history.liked.columns
    if len(liked) <= MOST_REASONS:
        return liked
    pointed_to = to_numpy(scorer.score(Histories.of_items([items], scorer.model.n_items)))[0]
    pointed_to[items] = np.inf
    return np.sort(liked[np.argsort(-pointed_to[liked], kind="stable")[:MOST_REASONS]])
