"""Solving every item's regression: in rounds that can be saved, shared among threads and ranks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.sparse import csr_array

from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.kernels.arrays import sorted_order
from gcvqae.kernels.clusters import cluster_centres
from gcvqae.kernels.regression import Problem, Regressions
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.support.threads import thread_count
from gcvqae.training.batches import closest_in_blocks
from gcvqae.training.distributed import ProcessGroup, Tensors
from gcvqae.training.run import Run
from gcvqae.training.spectral import spectral_vectors

_LIKES_PER_ROUND = 2_000_000
_TASKS_PER_THREAD = 8
_MOST_TASTES = 1000
_ITEMS_PER_TASTE = 200
_TASTE_WIDTH = 32
_PARTS = "counts", "sources", "weights"


def solve_columns(matrix: csr_array, problem_of: Callable[[csr_array], Problem], run: Run) -> csr_array:
    """Items x items weights, where column j predicts item j."""
    n_rounds = 1 + matrix.nnz // _LIKES_PER_ROUND
    n_tasks = _TASKS_PER_THREAD * run.processes.size * run.processes.fewest(thread_count())
    solved = run.checkpoints.load("columns")
    items = np.arange(matrix.shape[1])
    if n_rounds > 1:  # side by side, one item's regression finds the last one's data in cache
        solved = solved or run.processes.from_lead(lambda: {"order": _by_taste(matrix)})
        items = solved["order"].numpy()
        matrix = _reordered(matrix, items)
    regressions = Regressions(matrix, problem_of(matrix))

    def solve(columns: np.ndarray) -> Tensors:
        return {name: torch.from_numpy(part) for name, part in regressions.solve(columns).items()}

    for number, columns in enumerate(np.array_split(np.arange(len(items)), n_rounds)):
        if f"{number} counts" not in solved:
            found = run.processes.map(solve, np.array_split(columns, n_tasks))
            solved |= {f"{number} {name}": torch.cat([part[name] for part in found]) for name in _PARTS}
            run.checkpoints.save_if_due("columns", solved.copy)
        run.observer.advance((number + 1) / n_rounds)
    regressions.patterns.clear()  # they are as large as the log, and the weights need the room
    whole = (np.concatenate([solved.pop(f"{number} {name}") for number in range(n_rounds)]) for name in _PARTS)
    return _weight_matrix(whole, items)


def _by_taste(matrix: csr_array) -> torch.Tensor:
    counts = torch.from_numpy(column_lengths(matrix))
    random = torch.Generator().manual_seed(0)
    start = torch.randn(len(counts), _TASTE_WIDTH, generator=random)
    vectors = spectral_vectors(TensorRows.on("cpu", matrix), counts, start, rounds=3, processes=ProcessGroup())
    sampled_items = torch.randperm(len(vectors), generator=random)[: _ITEMS_PER_TASTE * _MOST_TASTES]
    n_tastes = 1 + len(sampled_items) // _ITEMS_PER_TASTE
    centres = cluster_centres(vectors[sampled_items], n_tastes, 3, closest_in_blocks)
    return sorted_order(closest_in_blocks(vectors, centres))


def _reordered(matrix: csr_array, items: np.ndarray) -> csr_array:
    """The columns in the order of `items`, and each user placed by their middle item."""
    new_places = items.argsort().astype(np.int32)
    matrix = csr_array((matrix.data, new_places[matrix.indices], matrix.indptr), matrix.shape)
    matrix.sort_indices()  # the values are all one, so it is harmless that they are shared
    middle_items = matrix.indices.take(matrix.indptr[:-1] + row_lengths(matrix) // 2, mode="clip")
    return matrix[middle_items.argsort(kind="stable")]


def _weight_matrix(parts: Iterator[np.ndarray], items: np.ndarray) -> csr_array:
    """The parts come one by one, so that each is freed once used."""
    counts, sources, weights = parts
    index_type = np.int32 if len(weights) < 2**31 else np.int64
    starts = np.append(0, counts.cumsum()).astype(index_type)
    by_target = csr_array((weights, items.astype(np.int32)[sources], starts), shape=(len(items), len(items)))
    del weights, sources
    by_target = by_target[items.argsort()]
    return by_target.T.tocsr()
