"""Which users each step learns from."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gcvqae.kernels.clusters import closest, cluster_centres
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.kernels.torch_threads import by_blocks, pool_only
from gcvqae.support.threads import thread_count
from gcvqae.training.distributed import ProcessGroup, Tensors

GROUP_USERS = 128
_POOL_GROUPS = 256  # users are grouped within random pools, which keeps the cost linear


class Shard(NamedTuple):
    """Users of one step. Their likes are counted ahead, so that a step need not wait for a GPU to count them."""

    users: Tensor
    n_likes: int

    def histories(self, log: TensorRows) -> TensorRows:
        return log.take(self.users.flatten(), self.n_likes)


def closest_in_blocks(vectors: Tensor, centres: Tensor) -> Tensor:
    return by_blocks(lambda block: closest(block, centres), vectors)


def shard_count(device: torch.device, processes: ProcessGroup) -> int:
    """One for each thread of each rank, or for each GPU."""
    return processes.size * processes.fewest(thread_count() if device.type == "cpu" else 1)


def cut_into_shards(batches: tuple[Tensor, ...], count: int, log: TensorRows) -> list[list[Shard]]:
    parts = [batch.tensor_split(min(count, len(batch))) for batch in batches]
    like_counts = torch.stack([log.lengths.take(users).sum() for shards in parts for users in shards])
    sizes = iter(like_counts.tolist())
    return [[Shard(users, next(sizes)) for users in shards] for shards in parts]


def shuffled(members: Tensor, random: torch.Generator) -> Tensor:
    return members[torch.randperm(len(members), generator=random, device=members.device)]


def shuffled_batches(log: TensorRows, size: int, random: torch.Generator, shards: int = 1) -> list[list[Shard]]:
    """Batches of nearly equal size, so that none is a noisy remnant."""
    users = shuffled(log.filled_rows(), random)
    n_batches = -(-len(users) // size)
    return cut_into_shards(users.tensor_split(n_batches), shards if users.is_cpu else 1, log)


@pool_only()
def groups_of_similar(
    users: Tensor, vectors_of: Callable[[Tensor], Tensor], random: torch.Generator, processes: ProcessGroup
) -> Tensor:
    """Groups x users, in random order, from one round of k-means. A few users come twice, to make groups equal."""
    n_groups = -(-len(users) // GROUP_USERS)
    users = shuffled(users, random)
    n_repeated = -len(users) % n_groups
    groups = torch.cat([users, users[:n_repeated]]).view(n_groups, -1)

    def regrouped(pool: Tensor) -> Tensors:
        vectors = by_blocks(vectors_of, pool.flatten())
        centres = cluster_centres(vectors, len(pool), 1, closest_in_blocks)
        order = closest_in_blocks(vectors, centres).argsort(stable=True)
        return {"users": pool.take(order).view_as(pool)}

    pools_per_rank = -(-n_groups // (_POOL_GROUPS * processes.size))
    pools = groups.tensor_split(min(n_groups, processes.size * pools_per_rank))
    similar = [found["users"].to(users.device) for found in processes.map(regrouped, pools)]
    return shuffled(torch.cat(similar), random)
