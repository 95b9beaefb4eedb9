"""What the sparse item-item models share: each item is regressed on its neighbours, and scores are x B."""

from collections.abc import Iterator
from typing import Generic

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import column_lengths, keep_entries, row_lengths
from gcvqae.kernels.clusters import closest, cluster_centres
from gcvqae.kernels.dense import scratch
from gcvqae.kernels.products import largest_cells, term_moments
from gcvqae.kernels.regression import SOLUTION, Problem, Regressions
from gcvqae.kernels.shortlist import Shortlist, rising
from gcvqae.kernels.sparse import SparseRows, sorted_order
from gcvqae.kernels.team import Team, Tensors
from gcvqae.kernels.threads import thread_count
from gcvqae.models.base import Model, OptionsType
from gcvqae.nn.sparse_weights import SparseWeights
from gcvqae.nn.spectral import spectral_vectors
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Steps

LONGEST_HISTORY = 2000
_TIE_BREAK = 1e-7
_LIKES_PER_ROUND, _TASKS_PER_THREAD = 2_000_000, 8
_ROUND_PARTS = "items", *SOLUTION
_TASTES, _TASTE_WIDTH = 1000, 32


def shortened(matrix: csr_array, seed: int) -> csr_array:
    """Very long histories thinned at random, because counting pairs takes the square of a history's length."""
    lengths = row_lengths(matrix)
    if lengths.max() <= LONGEST_HISTORY:
        return matrix
    draws = np.random.default_rng(seed).random(matrix.nnz, np.float32)
    return keep_entries(matrix, draws * lengths.astype(np.float32).repeat(lengths) < LONGEST_HISTORY)


def by_taste(matrix: csr_array, team: Team) -> tuple[csr_array, np.ndarray]:
    """The matrix with similar items side by side, and so their users, for the cache's sake; and each column's item."""

    def item_order() -> Tensors:
        counts, random = torch.from_numpy(column_lengths(matrix)), torch.Generator().manual_seed(0)
        start = torch.randn(len(counts), _TASTE_WIDTH, generator=random)
        vectors = spectral_vectors(SparseRows.of(matrix), counts, start, rounds=3, team=Team())
        sample = vectors[torch.randperm(len(vectors), generator=random)[: 200 * _TASTES]]
        return {"": sorted_order(closest(vectors, cluster_centres(sample, 1 + len(sample) // 200, rounds=3)))}

    items = team.from_lead(item_order)[""].numpy()
    matrix = csr_array((matrix.data, items.argsort().astype(np.int32)[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()  # the values are all one, so it is harmless that they are shared
    middle_items = matrix.indices.take(matrix.indptr[:-1] + row_lengths(matrix) // 2, mode="clip")
    return matrix[middle_items.argsort(kind="stable")], items


def neighbour_budgets(matrix: csr_array, neighbours: int) -> np.ndarray:
    """A cap on the work for each item that keeps a fit linear in the log, even if hits neighbour everything."""
    return neighbours * (256 + 8 * np.bincount(matrix.indices, minlength=matrix.shape[1]))


def _weight_matrix(parts: Iterator[np.ndarray]) -> csr_array:
    """Items x items, where column j predicts item j. The parts come one by one, so that each is freed once used."""
    items, counts, sources, weights = parts
    starts = np.append(0, counts.cumsum()).astype(np.int32 if len(weights) < 2**31 else np.int64)
    by_target = csr_array((weights, sources, starts), shape=(len(items), len(items)))
    del weights, sources
    by_target = by_target[items.argsort()]
    return by_target.T.tocsr()


class NeighbourModel(Model[OptionsType], Generic[OptionsType]):
    """B is sparse. Popularity orders the items that a history has no weight for."""

    advice_when_too_big = "Set a smaller number of neighbours."
    shares_work = can_shortlist = True
    neighbours: int

    def __init__(self, options: OptionsType, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.weights = SparseWeights(n_items, n_items)

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 28.0 * self.n_items * min(self.neighbours, self.n_items)

    def problem(self, matrix: csr_array) -> Problem:
        raise NotImplementedError

    def rescale(self, weights: csr_array) -> None:
        """Change B, in place, once it is solved."""

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        return Learner(lambda: self.solve(shortened(matrix, run.seed), run))

    def solve(self, matrix: csr_array, run: Run) -> Steps:
        """The columns are solved in rounds, between which a checkpoint can be saved."""
        n_rounds, n_tasks = 1 + matrix.nnz // _LIKES_PER_ROUND, _TASKS_PER_THREAD * run.team.fewest(thread_count())
        matrix, items = by_taste(matrix, run.team) if n_rounds > 1 else (matrix, np.arange(self.n_items))
        regressions, solved = Regressions(matrix, self.problem(matrix)), run.checkpoints.load("columns")
        for number, columns in enumerate(np.array_split(np.arange(self.n_items), n_rounds)):
            if f"{number} items" not in solved:
                tasks = np.array_split(columns, n_tasks * run.team.size)
                found = run.team.map(regressions.solve, tasks)
                counts, sources, weights = (torch.cat([part[name] for part in found]) for name in SOLUTION)
                arrays = (
                    torch.from_numpy(items[columns]),
                    counts,
                    torch.from_numpy(items[sources.numpy()]).int(),
                    weights,
                )
                solved |= {f"{number} {name}": array for name, array in zip(_ROUND_PARTS, arrays, strict=True)}
                run.checkpoints.save_if_due("columns", solved.copy)
            yield (number + 1) / n_rounds, {}
        del regressions, matrix
        whole = (np.concatenate([solved.pop(f"{at} {name}") for at in range(n_rounds)]) for name in _ROUND_PARTS)
        self.rescale(weights := _weight_matrix(whole))
        self.weights.set(weights)

    def settle(self) -> None:
        self.tie_break = self.item_counts * (_TIE_BREAK / self.item_counts.max().clamp(min=1))

    def score(self, histories: SparseRows) -> Tensor:
        scores = scratch((len(histories), self.n_items), self.device).copy_(self.tie_break)
        return histories.add_product(self.weights.rows, scores)

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        nothing = torch.empty(len(histories), 0, dtype=torch.int64)
        items, bounds = largest_cells(histories, self.weights.rows, nothing, size)
        items = rising(items)
        scores = term_moments(histories, self.weights.rows, items)[..., 1] + self.tie_break.take(items)
        return Shortlist(items, scores, (bounds[:, None] + 2 * _TIE_BREAK, torch.tensor(1e-12)))
