"""Ranking metrics, all from one matrix of hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.matrix import has_cells, row_lengths
from gcvqae.io.html import html_tables
from gcvqae.io.text import TextTable, with_error
from gcvqae.kernels.arrays import NO_ITEM

CUTOFFS = (10, 20, 50, 100)
DECIDING_METRIC = "ndcg@100"


def find_hits(items: np.ndarray, targets: csr_array) -> np.ndarray:
    """Whether each listed item is one of its row's targets."""
    return has_cells(targets, np.arange(len(items))[:, None], items) & (items != NO_ITEM)


def ideal_gain(n_targets: np.ndarray, k: int) -> np.ndarray:
    """The discounted gain of a perfect list."""
    possible = np.minimum(n_targets, k)
    return np.cumsum(1 / np.log2(np.arange(possible.max(initial=1)) + 2))[possible - 1]


def user_metrics(hits: np.ndarray, n_targets: np.ndarray, k: int) -> dict[str, np.ndarray]:
    hits = hits[:, :k]
    ranks = np.arange(1, hits.shape[1] + 1)
    found, possible = hits.sum(1), np.minimum(n_targets, k)
    return {
        f"ndcg@{k}": (hits / np.log2(ranks + 1)).sum(1) / ideal_gain(n_targets, k),
        f"recall@{k}": found / n_targets,
        f"capped_recall@{k}": found / possible,
        f"precision@{k}": found / k,
        f"map@{k}": (hits * hits.cumsum(1) / ranks).sum(1) / n_targets,
        f"mrr@{k}": (hits / ranks).max(1, initial=0),
        f"hit_rate@{k}": (found > 0).astype(float),
    }


def standard_error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5) if len(values) > 1 else 0.0


@dataclass(frozen=True)
class Evaluation:
    """Each accuracy metric and novelty for every user, and the coverage of their lists together.

    `evaluation["ndcg@20"]` is a mean over the users.
    """

    per_user: dict[str, np.ndarray]
    coverage: dict[str, float]

    @property
    def n_users(self) -> int:
        return len(next(iter(self.per_user.values())))

    @property
    def cutoffs(self) -> list[int]:
        return sorted(int(name.partition("@")[2]) for name in self.coverage)

    def __getitem__(self, metric: str) -> float:
        return self.coverage[metric] if metric in self.coverage else float(self.per_user[metric].mean())

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={self[name]:.4f}" for name in self.per_user if name.startswith(("ndcg", "recall")))
        return f"<Evaluation of {self.n_users:,} users: {shown}>"

    def _repr_html_(self) -> str:
        return html_tables(self.tables())

    def tables(self) -> list[TextTable]:
        figures = self.figures()
        names = dict.fromkeys(name.partition("@")[0] for name in figures if "@" in name)
        rows = [[name, *(with_error(figures, f"{name}@{k}") for k in self.cutoffs)] for name in names]
        header = ["metric", *(f"@{k}" for k in self.cutoffs)]
        return [TextTable(f"On {self.n_users:,} users (± one standard error)", header, rows)]

    def by_user(self, users: np.ndarray) -> Evaluation:
        """Each user's lists averaged, in order of the users' numbers: only users are independent of each other."""
        _, places, counts = np.unique(users, return_inverse=True, return_counts=True)
        per_user = {name: np.bincount(places, values) / counts for name, values in self.per_user.items()}
        return Evaluation(per_user, self.coverage)

    def to_dict(self) -> dict[str, Any]:
        """Means, each with its standard error under the same name plus `_se`.

        A backtest adds its `folds`, and with `include_seen` the same figures for `new` and `repeated` targets.
        """
        return self.figures()

    def figures(self) -> dict[str, float]:
        """Only the numbers of `to_dict`, as a tracker of experiments takes them."""
        summary: dict[str, float] = {"users": self.n_users}
        for name, values in self.per_user.items():
            summary[name], summary[f"{name}_se"] = self[name], standard_error(values)
        return summary | self.coverage


class Scorecard:
    """Adds up lists a chunk at a time, so that they need not all be held."""

    def __init__(self, item_counts: np.ndarray, n_users: int, n_listable: int, cutoffs: Sequence[int]) -> None:
        self.n_listable = max(n_listable, 1)
        self.surprise = -np.log2(np.maximum(item_counts, 1) / max(n_users, 1))
        self.listed = {k: np.zeros(len(item_counts), bool) for k in cutoffs}
        self.parts: list[dict[str, np.ndarray]] = []

    def add(self, items: np.ndarray, targets: csr_array) -> None:
        hits, n_targets = find_hits(items, targets), row_lengths(targets)
        part: dict[str, np.ndarray] = {}
        for k, listed in self.listed.items():
            top, filled = items[:, :k], items[:, :k] != NO_ITEM
            listed[top[filled]] = True
            part |= user_metrics(hits, n_targets, k)
            part[f"novelty@{k}"] = (self.surprise[top] * filled).sum(1) / np.maximum(filled.sum(1), 1)
        self.parts.append(part)

    def result(self) -> Evaluation:
        per_user = {name: np.concatenate([part[name] for part in self.parts]) for name in self.parts[0]}
        coverage = {f"coverage@{k}": float(listed.sum() / self.n_listable) for k, listed in self.listed.items()}
        return Evaluation(per_user, coverage)
