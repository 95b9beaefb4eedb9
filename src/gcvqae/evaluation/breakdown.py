"""Accuracy for parts of the users and of the catalogue."""

from collections.abc import Mapping

import numpy as np

from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, find_hits, user_metrics

Breakdown = tuple[list[str], dict[str, list[float]]]


def _quarters(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The top of each of up to four ranges with about as many values each, and their labels."""
    tops = np.unique(np.quantile(values, [0.25, 0.5, 0.75, 1], method="lower"))
    bottoms = [values.min(), *(tops[:-1] + 1)]
    return tops, [f"{a:,}" if a == b else f"{a:,} to {b:,}" for a, b in zip(bottoms, tops, strict=True)]


def by_history_length(holdout: Holdout, lists: Mapping[str, np.ndarray]) -> Breakdown:
    """NDCG@100 of each model's lists."""
    tops, labels = _quarters(lengths := row_lengths(holdout.queries.histories))
    groups, found = np.searchsorted(tops, lengths), {}
    for name, items in lists.items():
        scores = user_metrics(find_hits(items, holdout.targets), row_lengths(holdout.targets), 100)[DECIDING_METRIC]
        found[name] = (np.bincount(groups, scores) / np.bincount(groups)).tolist()
    return labels, found


def by_item_popularity(holdout: Holdout, lists: Mapping[str, np.ndarray]) -> Breakdown:
    """The share of the targets that each model's lists hold."""
    tops, labels = _quarters(counts := holdout.item_counts[holdout.targets.indices])
    wanted, found = np.bincount(np.searchsorted(tops, counts)), {}
    for name, items in lists.items():
        groups = np.searchsorted(tops, holdout.item_counts[items[find_hits(items, holdout.targets)]])
        found[name] = (np.bincount(groups, minlength=len(tops)) / wanted).tolist()
    return labels, found
