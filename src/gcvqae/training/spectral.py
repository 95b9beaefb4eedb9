"""Starting item vectors that already place items with the same users close together."""

import torch
from torch import Tensor

from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.training.distributed import ProcessGroup, Tensors

USER_FLOATS = 2**29


def spectral_vectors(
    log: TensorRows, item_counts: Tensor, start: Tensor, rounds: int, processes: ProcessGroup
) -> Tensor:
    """A few rounds of subspace iteration on the degree-normalised item graph, from random unit rows.

    It stops well short of convergence on purpose: the leading eigenvectors alone lose the small neighbourhoods.
    """
    user_scales = log.lengths.clamp(min=1).float().reciprocal()
    item_scales = item_counts.clamp(min=1).rsqrt()[:, None]
    back = log.transposed().scaled(user_scales)
    n_turns = -(-len(log) * start.shape[1] // (USER_FLOATS * processes.size))  # so that many users' vectors still fit

    def smoothed(block: Tensor) -> Tensors:
        user_vectors = log.times(block * item_scales)
        return {"vectors": back.times(user_vectors).mul_(item_scales)}

    vectors = start
    for rounds_left in reversed(range(rounds)):
        turns = [turn.chunk(processes.size, 1) for turn in vectors.chunk(n_turns, 1)]
        parts = [found["vectors"].to(log.device) for blocks in turns for found in processes.map(smoothed, blocks)]
        vectors = torch.cat(parts, 1)
        del turns, parts  # each is as large as the vectors
        if not rounds_left:
            vectors = torch.nn.functional.normalize(vectors, out=vectors)
            vectors -= vectors.sum(0) / item_counts.count_nonzero()
        spread, axes = torch.linalg.eigh((vectors.T @ vectors).double())
        spread = spread.clamp(min=1e-6 * spread[-1] + 1e-12)
        whitening = (axes * spread.rsqrt()) @ axes.T
        vectors = vectors @ whitening.float()
    # A trace of the random start keeps rows apart, and off zero, where the graph has too few users to do so.
    vectors = torch.nn.functional.normalize(vectors, out=vectors).add_(start, alpha=0.01)
    return torch.nn.functional.normalize(vectors, out=vectors)
