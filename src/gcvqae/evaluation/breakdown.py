"""Accuracy for parts of the users and of the catalogue."""

from collections.abc import Mapping

import numpy as np

from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import find_hits, user_metrics

Breakdown = tuple[list[str], dict[str, list[float]]]


def _quarters(values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The top of each of up to four ranges with about as many values each, and their labels."""
    tops = np.unique(np.quantile(values, [0.25, 0.5, 0.75, 1], method="lower"))
    bottoms = [values.min(), *(tops[:-1] + 1)]
    return tops, [f"{a:,}" if a == b else f"{a:,} to {b:,}" for a, b in zip(bottoms, tops, strict=True)]


def by_history_length(holdout: Holdout, lists: Mapping[str, np.ndarray], k: int) -> Breakdown:
    """NDCG@k of each model's lists."""
    lengths = holdout.queries.histories.liked.lengths
    tops, labels = _quarters(lengths)
    groups, means = np.searchsorted(tops, lengths), {}
    for name, items in lists.items():
        scores = user_metrics(find_hits(items, holdout.wanted), row_lengths(holdout.wanted), k)[f"ndcg@{k}"]
        means[name] = (np.bincount(groups, scores) / np.bincount(groups)).tolist()
    return labels, means


def by_item_popularity(holdout: Holdout, item_counts: np.ndarray, lists: Mapping[str, np.ndarray]) -> Breakdown:
    """The share of the targets that each model's lists hold."""
    target_counts = item_counts[holdout.wanted.indices]
    tops, labels = _quarters(target_counts)
    n_wanted, shares = np.bincount(np.searchsorted(tops, target_counts)), {}
    for name, items in lists.items():
        groups = np.searchsorted(tops, item_counts[items[find_hits(items, holdout.wanted)]])
        shares[name] = (np.bincount(groups, minlength=len(tops)) / n_wanted).tolist()
    return labels, shares
