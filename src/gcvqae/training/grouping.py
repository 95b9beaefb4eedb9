"""An order of users in which short runs have similar tastes."""

from collections.abc import Callable

import torch
from torch import Tensor

GROUP_USERS = 128
_POOL_USERS = 2**15  # users are grouped within random pools, which keeps the cost linear


def groups_of_similar(users: Tensor, vectors_of: Callable[[Tensor], Tensor], random: torch.Generator) -> list[Tensor]:
    """Groups of about GROUP_USERS, in random order, from one round of k-means with fresh random centres."""
    groups: list[Tensor] = []
    shuffled = users[torch.randperm(len(users), generator=random, device=users.device)]
    for pool in shuffled.tensor_split(-(-len(users) // _POOL_USERS)):
        vectors, count = vectors_of(pool), -(-len(pool) // GROUP_USERS)
        nearest = (vectors @ vectors[:count].T).argmax(1)
        centres = torch.nn.functional.normalize(torch.zeros_like(vectors[:count]).index_add_(0, nearest, vectors))
        groups += pool[(vectors @ centres.T).argmax(1).argsort(stable=True)].tensor_split(count)
    return [groups[place] for place in torch.randperm(len(groups), generator=random, device=users.device).tolist()]
