"""A sample of the catalogue that a group of users shares in place of all the items they did not like."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcvqae.kernels.sparse import SparseRows
from gcvqae.nn.step import Step


class Negatives(NamedTuple):
    items: Tensor
    chances: Tensor  # of each being drawn; dividing by it makes a sum over the sample unbiased
    own: tuple[Tensor, Tensor]  # the (user, position) cells where a user's own item was drawn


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

    def draw(self, histories: SparseRows, step: Step) -> Negatives:
        """Costs nothing that grows with the catalogue: it takes evenly spaced points along the summed chances."""
        places = torch.searchsorted(self.edges, self.ticks + step.uniform(1).double().clamp(1e-6, 1 - 1e-6))
        wide = self.order.index_select(0, places.clamp_(max=len(self.order) - 1))
        # Each entry of the histories nominates its item with one small chance.
        chance = min(self.n_own / max(len(histories.columns), 1), 0.999)
        nominated = (step.uniform(len(histories.columns)) < chance).nonzero().squeeze(1)
        items, counts, entries, positions = find_entries(
            histories.columns, torch.cat([wide, histories.columns.index_select(0, nominated)])
        )
        chances = 1 - (1 - self.chances.index_select(0, items)) * (1 - chance) ** counts
        return Negatives(items, chances, (histories.rows.index_select(0, entries), positions))


def find_entries(columns: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct wanted items, how often `columns` has each, and those entries with their item's position."""
    items = wanted.unique()
    positions = torch.searchsorted(items, columns).clamp_(max=len(items) - 1)
    entries = (items.index_select(0, positions) == columns).nonzero().squeeze(1)
    positions = positions.index_select(0, entries)
    return items, torch.bincount(positions, minlength=len(items)), entries, positions
