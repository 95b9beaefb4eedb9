"""A sample of the catalogue that a group of users shares in place of all the items they did not like."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from gcvqae.kernels.sparse import SparseRows
from gcvqae.nn.step import Step


class Negatives(NamedTuple):
    """The samples of some groups of users, one after another."""

    items: Tensor
    sizes: list[int]  # of each group's sample
    chances: Tensor  # of each being drawn; dividing by it makes a sum over the sample unbiased
    own: list[tuple[Tensor, Tensor]]  # in each group, the (user, position) cells where a user's own item was drawn


def capped_chances(weights: Tensor, size: int) -> Tensor:
    """Chances in proportion to `weights`, none above one, that add up to `size` if there are that many."""
    size = min(size, int(weights.count_nonzero()))
    if not size:
        return torch.zeros_like(weights)
    rest = weights.sort().values.cumsum(0)[-size:]
    # With the c heaviest certain, the others share size - c draws. The right c gives the largest scale.
    return (weights * (torch.arange(1, size + 1, device=weights.device) / rest).max()).clamp(max=1)


class NegativeSampler:
    """Draws from the whole catalogue by the root of each item's count, and from the group's own histories.

    What similar users like is what a user's softmax is hardest to tell from their own items, and carries its mass.
    """

    def __init__(self, item_counts: Tensor, size: int, own_share: float, random: torch.Generator) -> None:
        everything = size >= item_counts.count_nonzero()
        self.n_own = 0 if everything else int(size * own_share)
        chances = capped_chances(item_counts.double().sqrt(), size - self.n_own)
        self.chances, self.random = chances.float(), random
        self.ticks = torch.arange(round(float(chances.sum())), device=chances.device)
        self._exact_chances = chances
        self.shuffle()

    def shuffle(self) -> None:
        """Change which items tend to be drawn together."""
        self.order = torch.randperm(len(self.chances), generator=self.random, device=self.chances.device).int()
        self.edges = self._exact_chances[self.order].cumsum(0)

    def draw(self, histories: SparseRows, group_sizes: Sequence[int], step: Step) -> Negatives:
        """Costs nothing that grows with the catalogue: it takes evenly spaced points along the summed chances."""
        n_groups, width, device = len(group_sizes), histories.width, histories.device
        phases = step.uniform(n_groups, 1).double().clamp_(1e-6, 1 - 1e-6)
        wide = self.order[torch.searchsorted(self.edges, self.ticks + phases).clamp_(max=width - 1)]
        # Each entry of a group's histories nominates its item with one small chance.
        first_rows = torch.tensor([0, *accumulate(group_sizes)], device=device)
        n_entries = histories.starts[first_rows].diff()
        groups, chance = torch.repeat_interleave(n_entries), (self.n_own / n_entries.clamp(min=1)).clamp_(max=0.999)
        cells = histories.columns.add(groups, alpha=width)
        nominated = cells[step.uniform(len(cells)) < chance.index_select(0, groups)]
        bounds = torch.arange(n_groups + 1, device=device) * width
        drawn, counts, entries, places = find_cells(cells, torch.cat([(wide + bounds[:-1, None]).flatten(), nominated]))

        items, first_places, groups = drawn % width, torch.searchsorted(drawn, bounds), groups.index_select(0, entries)
        chances = 1 - (1 - self.chances.index_select(0, items)) * (1 - chance).index_select(0, drawn // width) ** counts
        own = histories.rows.index_select(0, entries) - first_rows[groups], places - first_places[groups]
        n_own = torch.bincount(groups, minlength=n_groups).tolist()
        by_group = list(zip(own[0].split(n_own), own[1].split(n_own), strict=True))
        return Negatives(items, first_places.diff().tolist(), chances, by_group)


def find_cells(cells: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct wanted numbers, how often `cells` has each, and those entries with their number's place."""
    drawn = wanted.unique()
    places = torch.searchsorted(drawn, cells).clamp_(max=len(drawn) - 1)
    entries = (drawn.index_select(0, places) == cells).nonzero().squeeze(1)
    places = places.index_select(0, entries)
    return drawn, torch.bincount(places, minlength=len(drawn)), entries, places
