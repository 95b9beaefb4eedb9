"""k-means by cosine."""

from torch import Tensor
from torch.nn.functional import normalize

from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import by_blocks


def closest(vectors: Tensor, centres: Tensor) -> Tensor:
    return by_blocks(lambda block: (block @ centres.T).max(1).indices, vectors)


def cluster_centres(shuffled: Tensor, count: int, rounds: int) -> Tensor:
    """Unit centres, which start from the first vectors."""
    centres = normalize(shuffled[:count])
    for _ in range(rounds):
        members = SparseRows.ones_at(closest(shuffled, centres)[:, None], count).transposed()
        centres = normalize(members.times(shuffled))
    return centres
