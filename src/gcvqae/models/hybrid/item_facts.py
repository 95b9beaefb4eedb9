"""What a log says of each item, whoever is asking. Each fact is on the scale of a logarithm."""

import numpy as np

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths
from gcvqae.data.order import Order, opens_basket
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.hybrid.fact_names import HALF_LIVES
from gcvqae.models.hybrid.past import KINDS, kind_places, named_kinds
from gcvqae.models.rules.trainers import decayed_counts
from gcvqae.scoring.weights import Weights

_PRIOR_EVENTS = 1.0
_PRIOR_USERS = 5.0


def timeless_facts(log: Log, recipe: Weights) -> Arrays:
    """Those that the log can tell with no order."""
    histories, n_items = log.histories, len(log.items)
    items, n_users = histories.item_indices, column_lengths(log.seen)
    facts = {"new": n_users == 0}
    if log.likes is not None:
        facts["disliked"] = _against_mean(n_users - column_lengths(log.liked), n_users)
    if histories.ratings is not None:
        is_rated = ~np.isnan(histories.ratings)
        leads = histories.ratings[is_rated] - histories.ratings[is_rated].sum() / max(is_rated.sum(), 1)
        n_ratings = np.bincount(items[is_rated], minlength=n_items)
        facts["rating"] = np.bincount(items[is_rated], leads, n_items) / (n_ratings + _PRIOR_USERS)
    if "kinds" in recipe:
        places = kind_places(histories, named_kinds(recipe))
        for place, name in enumerate(KINDS):
            facts[name] = _against_mean(np.bincount(items[places == place], minlength=n_items), n_users)
    return _as_floats(facts)


def facts_over_time(log: Log, order: Order, event_ages: np.ndarray) -> Arrays:
    histories, n_items = log.histories, len(log.items)
    items = histories.item_indices
    is_like = np.ones(len(items), bool) if histories.likes is None else histories.likes
    liked_items, liked_ages = items[is_like], event_ages[is_like]
    counts = np.bincount(liked_items, minlength=n_items)
    facts = {}
    for name, half_life in HALF_LIVES.items():
        recent = decayed_counts(liked_items, liked_ages, half_life, n_items)
        expected = counts * recent.sum() / max(counts.sum(), 1)  # had its lifetime share held
        facts[name] = np.log((recent + _PRIOR_EVENTS) / (expected + _PRIOR_EVENTS))
    by_item = histories.by_item
    baskets, rows = opens_basket(histories, order).cumsum()[by_item], histories.event_rows[by_item]
    is_again = (np.diff(items[by_item]) == 0) & (np.diff(rows) == 0) & (np.diff(baskets) != 0)
    repeats = np.bincount(items[by_item[1:][is_again]], minlength=n_items)
    return _as_floats(facts | {"repeated": _against_mean(repeats, column_lengths(log.seen))})


def _as_floats(facts: Arrays) -> Arrays:
    return {name: values.astype(np.float32) for name, values in facts.items()}


def _against_mean(counts: np.ndarray, n_users: np.ndarray) -> np.ndarray:
    """The log of each item's count per user over the catalogue's, shrunk towards zero where users are few."""
    mean = counts.sum() / max(n_users.sum(), 1)
    if not mean:
        return np.zeros(len(counts))
    return np.log((counts / mean + _PRIOR_USERS) / (n_users + _PRIOR_USERS))
