"""What each step learns from: windows on the stream of all users' baskets, laid end to end so that none is padded."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcvqae.data.baskets import Baskets
from gcvqae.kernels.arrays import sorted_order
from gcvqae.kernels.tensor_rows import TensorRows, offsets
from gcvqae.training.batches import Shard, cut_into_shards, shuffled

_LONGEST_WINDOW, _SHORTEST_WINDOW = 48, 8
_WINDOWS_PER_STEP = 8  # or more, so that a step meets many users


class Stream(NamedTuple):
    baskets: TensorRows
    users: Tensor  # whose each basket is

    @classmethod
    def of(cls, baskets: Baskets, device: torch.device) -> Stream:
        return cls(TensorRows.on(device, baskets.matrix), torch.from_numpy(baskets.users).to(device))

    def halved(self, chance: float, random: torch.Generator) -> Stream:
        """Some baskets cut in two at random, which teaches the network to finish a basket as well as to start one."""
        baskets, device = self.baskets, self.users.device
        if len(baskets) == len(baskets.columns):
            return self
        is_cut = torch.rand(len(baskets), generator=random, device=device) < chance
        is_late = torch.rand(len(baskets.columns), generator=random, device=device) < 0.5
        halves = 2 * baskets.rows + (is_late & is_cut[baskets.rows])
        order = sorted_order(halves)
        kept, lengths = halves[order].unique_consecutive(return_counts=True)
        rows = TensorRows(offsets(lengths), baskets.columns[order], baskets.values, baskets.width)
        return Stream(rows, self.users[kept // 2])

    def batches(self, events_per_step: int, n_shards: int, random: torch.Generator) -> list[list[Shard]]:
        """A shard's `users` are windows x baskets. Each window ends on the basket that the next one starts with."""
        n_baskets, device = len(self.baskets), self.users.device
        baskets_per_step = events_per_step * n_baskets // len(self.baskets.columns)
        length = min(max(baskets_per_step // _WINDOWS_PER_STEP, _SHORTEST_WINDOW), _LONGEST_WINDOW, n_baskets)
        offset = torch.randint(length, (), generator=random, device=device)
        firsts = shuffled(torch.arange(0, n_baskets, length, device=device) + offset, random)
        windows = (firsts[:, None] + torch.arange(length + 1, device=device)) % n_baskets
        n_steps = max(1, len(windows) // max(baskets_per_step // length, n_shards))
        return cut_into_shards(windows.tensor_split(n_steps), n_shards, self.baskets)
