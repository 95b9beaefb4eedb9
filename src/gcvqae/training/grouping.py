"""An order of users in which short runs have similar tastes."""

from collections.abc import Callable

import torch
from torch import Tensor

from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map, pool_only

GROUP_USERS = 128
_POOL_USERS = 2**15  # users are grouped within random pools, which keeps the cost linear


def _closest(vectors: Tensor, centres: Tensor) -> Tensor:
    return torch.cat(parallel_map(lambda block: (block @ centres.T).max(1).indices, vectors.split(2048)))


@pool_only()
def groups_of_similar(users: Tensor, vectors_of: Callable[[Tensor], Tensor], random: torch.Generator) -> list[Tensor]:
    """Groups of about GROUP_USERS, in random order, from one round of k-means with fresh random centres."""
    groups: list[Tensor] = []
    shuffled = users[torch.randperm(len(users), generator=random, device=users.device)]
    for pool in shuffled.tensor_split(-(-len(users) // _POOL_USERS)):
        vectors, count = torch.cat(parallel_map(vectors_of, pool.split(2048))), -(-len(pool) // GROUP_USERS)
        nearest = SparseRows.ones_at(_closest(vectors, vectors[:count])[:, None], count)
        centres = torch.nn.functional.normalize(nearest.transposed().times(vectors))
        groups += pool[_closest(vectors, centres).argsort(stable=True)].tensor_split(count)
    return [groups[place] for place in torch.randperm(len(groups), generator=random, device=users.device).tolist()]
