"""Starting item vectors that already place items with the same users close together."""

import torch
from torch import Tensor

from gcvqae.kernels.sparse import SparseRows


def spectral_vectors(log: SparseRows, item_counts: Tensor, start: Tensor, rounds: int) -> Tensor:
    """A few rounds of subspace iteration on the degree-normalised item graph, from random unit rows.

    It stops well short of convergence on purpose: the leading eigenvectors alone lose the small neighbourhoods.
    """
    graph = log.scaled(item_counts.clamp(min=1).rsqrt())
    graph = graph.with_values(graph.values * log.lengths.float().rsqrt()[log.rows])
    back, vectors = graph.transposed(), start
    for left in reversed(range(rounds)):
        vectors = back.times(graph.times(vectors))
        if not left:
            vectors = torch.nn.functional.normalize(vectors, out=vectors)
            vectors -= vectors.sum(0) / item_counts.count_nonzero()
        spread, axes = torch.linalg.eigh((vectors.T @ vectors).double())
        vectors = vectors @ ((axes * spread.clamp(min=1e-6 * spread[-1] + 1e-12).rsqrt()) @ axes.T).float()
    # A trace of the random start keeps rows apart, and off zero, where the graph has too few users to do so.
    vectors = torch.nn.functional.normalize(vectors, out=vectors).add_(start, alpha=0.01)
    return torch.nn.functional.normalize(vectors, out=vectors)
