"""A sample of the catalogue that a group of users shares in place of all the items they did not like."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcvqae.kernels.arrays import compiled_for, sorted_order
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.training.step import Step

_MASKED = -1e4  # finite, so that a user who has every sampled item gets no NaN
_SHUFFLE_BITS = 22


class Negatives(NamedTuple):
    """The samples of some equal groups of users. Every shape follows from the batch's, so a GPU never stops."""

    items: Tensor  # groups x places
    chances: Tensor  # of each being drawn, so dividing by it unbiases a sum over the sample; infinite at an empty place
    own: Tensor  # for each like, its cell in users x places, or the one after the last if it was not drawn

    def without_own(self, bias: Tensor, n_users: int) -> Tensor:
        """Groups x users x places: the groups x places `bias`, and a very low one at each user's own items."""
        cells = bias.new_empty(n_users * bias.shape[1] + 1)
        result = cells[:-1].view(len(bias), -1, bias.shape[1]).copy_(bias[:, None])
        cells.index_fill_(0, self.own, _MASKED)
        return result


def capped_chances(weights: Tensor, size: int) -> Tensor:
    """Chances in proportion to `weights`, none above one, that add up to `size` if there are that many."""
    size = min(size, int(weights.count_nonzero()))
    if not size:
        return torch.zeros_like(weights)
    rest = weights.sort().values.cumsum(0)[-size:]
    # With the c heaviest certain, the others share size - c draws. The right c gives the largest scale.
    scales = torch.arange(1, size + 1, device=weights.device) / rest
    return (weights * scales.max()).clamp(max=1)


class NegativeSampler:
    """Draws from the whole catalogue by the root of each item's count, and from the group's own histories.

    What similar users like is what a user's softmax is hardest to tell from their own items, and carries its mass.
    """

    def __init__(self, item_counts: Tensor, size: int, own_share: float, random: torch.Generator) -> None:
        everything = size >= item_counts.count_nonzero()
        self.n_own = 0 if everything else int(size * own_share)
        chances = capped_chances(item_counts.double().sqrt(), size - self.n_own)
        self.chances = chances.float()
        self.random = random
        self.ticks = torch.arange(round(float(chances.sum())), device=chances.device)
        self._exact_chances = chances
        self.shuffle()

    def shuffle(self) -> None:
        """Change which items tend to be drawn together."""
        self.order = torch.randperm(len(self.chances), generator=self.random, device=self.chances.device).int()
        self.edges = self._exact_chances[self.order].cumsum(0)

    def draw(self, histories: TensorRows, n_groups: int, step: Step) -> Negatives:
        """Costs nothing that grows with the catalogue: it takes evenly spaced points along the summed chances."""
        width = histories.width
        group_size = len(histories) // n_groups
        phases = step.uniform(n_groups, 1).double().clamp_(1e-6, 1 - 1e-6)
        wide = self.order[torch.searchsorted(self.edges, self.ticks + phases).clamp_(max=width - 1)]

        # Some of each group's likes, taken at random, nominate their items.
        bounds = histories.starts[::group_size, None]
        groups = histories.rows // group_size
        n_likes = bounds.diff(dim=0)
        shuffle_keys = step.integers(2**_SHUFFLE_BITS, len(groups)).add_(groups << _SHUFFLE_BITS)
        mixed = sorted_order(shuffle_keys)
        turns = torch.arange(self.n_own, device=histories.device).minimum(n_likes - 1)
        nominated = histories.columns[mixed[bounds[:-1] + turns]]
        drawn = _distinct(torch.cat([wide, nominated], 1), width)

        # With a range of keys for each group, one search finds every like in its own group's sample.
        keys = drawn + (width + 1) * torch.arange(n_groups, device=histories.device)[:, None]
        wanted = histories.columns.add(groups, alpha=width + 1)
        places = torch.searchsorted(keys.flatten(), wanted).clamp_(max=keys.numel() - 1)
        is_drawn = keys.take(places) == wanted
        counts = torch.zeros_like(keys).view(-1).scatter_add_(0, places, is_drawn.long()).view_as(keys)
        items = drawn.clamp(max=width - 1).long()
        missed_by_wide = 1 - self.chances.take(items)
        missed_by_likes = (1 - self.n_own / n_likes).clamp(min=0) ** counts
        chances = 1 - missed_by_wide * missed_by_likes
        own = places.add_(histories.rows - groups, alpha=keys.shape[1])
        own = own.masked_fill_(~is_drawn, len(histories) * keys.shape[1])
        return Negatives(items, chances.masked_fill_(drawn == width, torch.inf), own)


def _distinct(numbers: Tensor, filler: int) -> Tensor:
    """Each row's distinct numbers, rising, and then `filler`. A CPU drops the columns that hold nothing else."""
    numbers = numbers.gather(1, sorted_order(numbers))
    numbers[:, 1:].masked_fill_(numbers.diff() == 0, filler)
    numbers = numbers.gather(1, sorted_order(numbers))
    if not compiled_for(numbers):
        return numbers
    most_distinct = int((numbers < filler).sum(1).max())
    return numbers[:, :most_distinct]
