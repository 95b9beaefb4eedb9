"""Solving every item's regression: in rounds that can be saved, shared among threads and ranks."""

from collections.abc import Callable, Generator, Iterator

import numpy as np
import torch
from scipy.sparse import csr_array

from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.kernels.clusters import closest, cluster_centres
from gcvqae.kernels.regression import Problem, Regressions
from gcvqae.kernels.sparse import SparseRows, sorted_order
from gcvqae.kernels.team import Team, Tensors
from gcvqae.kernels.threads import thread_count
from gcvqae.nn.spectral import spectral_vectors
from gcvqae.training.run import Run

_LIKES_PER_ROUND, _TASKS_PER_THREAD = 2_000_000, 8
_MOST_TASTES, _ITEMS_PER_TASTE, _TASTE_WIDTH = 1000, 200, 32
_PARTS = "counts", "sources", "weights"


def solve_columns(
    matrix: csr_array, problem_of: Callable[[csr_array], Problem], run: Run
) -> Generator[tuple[float, Tensors], None, csr_array]:
    """Yields the share that is done. Returns items x items weights, where column j predicts item j."""
    n_rounds, solved = 1 + matrix.nnz // _LIKES_PER_ROUND, run.checkpoints.load("columns")
    n_tasks, items = _TASKS_PER_THREAD * run.team.size * run.team.fewest(thread_count()), np.arange(matrix.shape[1])
    if n_rounds > 1:  # side by side, one item's regression finds the last one's data in cache
        solved = solved or run.team.from_lead(lambda: {"order": _by_taste(matrix)})
        matrix = _reordered(matrix, items := solved["order"].numpy())
    regressions = Regressions(matrix, problem_of(matrix))
    for number, columns in enumerate(np.array_split(np.arange(len(items)), n_rounds)):
        if f"{number} counts" not in solved:
            found = run.team.map(regressions.solve, np.array_split(columns, n_tasks))
            solved |= {f"{number} {name}": torch.cat([part[name] for part in found]) for name in _PARTS}
            run.checkpoints.save_if_due("columns", solved.copy)
        yield (number + 1) / n_rounds, {}
    del regressions
    whole = (np.concatenate([solved.pop(f"{number} {name}") for number in range(n_rounds)]) for name in _PARTS)
    return _weight_matrix(whole, items)


def _by_taste(matrix: csr_array) -> torch.Tensor:
    counts, random = torch.from_numpy(column_lengths(matrix)), torch.Generator().manual_seed(0)
    start = torch.randn(len(counts), _TASTE_WIDTH, generator=random)
    vectors = spectral_vectors(SparseRows.of(matrix), counts, start, rounds=3, team=Team())
    sample = vectors[torch.randperm(len(vectors), generator=random)[: _ITEMS_PER_TASTE * _MOST_TASTES]]
    return sorted_order(closest(vectors, cluster_centres(sample, 1 + len(sample) // _ITEMS_PER_TASTE, rounds=3)))


def _reordered(matrix: csr_array, items: np.ndarray) -> csr_array:
    """The columns in the order of `items`, and each user placed by their middle item."""
    matrix = csr_array((matrix.data, items.argsort().astype(np.int32)[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()  # the values are all one, so it is harmless that they are shared
    middle_items = matrix.indices.take(matrix.indptr[:-1] + row_lengths(matrix) // 2, mode="clip")
    return matrix[middle_items.argsort(kind="stable")]


def _weight_matrix(parts: Iterator[np.ndarray], items: np.ndarray) -> csr_array:
    """The parts come one by one, so that each is freed once used."""
    counts, sources, weights = parts
    starts = np.append(0, counts.cumsum()).astype(np.int32 if len(weights) < 2**31 else np.int64)
    by_target = csr_array((weights, items.astype(np.int32)[sources], starts), shape=(len(items), len(items)))
    del weights, sources
    by_target = by_target[items.argsort()]
    return by_target.T.tocsr()
