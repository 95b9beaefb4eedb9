"""What NeuMF, CMN and NGCF share: they score a user's own vector against an item, and learn from sampled pairs.

As published they know only the users they were trained on. Fitting a vector for a new user is our extension.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import softplus

from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.baselines.scorer import ScoringNetwork
from gcvqae.training.layers import Embedding
from gcvqae.training.optimiser import Adam
from gcvqae.training.step import Step

NEGATIVES = 4
USERS_PER_GROUP = 4
_NEW_USER_STEPS = 30
_NEW_USER_LIKES = 16
_NEW_USER_NEGATIVES = 64
_FEWEST_STEPS = 6  # in an epoch, or a small log would end its epochs with little learnt
_STRIDE = 1_000_003  # a prime, so that stepping by it visits all of a history


class Pairs(NamedTuple):
    """Groups of users who share one liked item, and are each set against the same few random items."""

    users: Tensor  # groups x USERS_PER_GROUP
    items: Tensor  # groups x (1 + NEGATIVES), the liked one first
    usable: Tensor  # groups x USERS_PER_GROUP x NEGATIVES; false where the user likes the random item too


class PairSampler:
    """Every like in the log is equally likely to be drawn. Grouping lets an item's share of the work be done once."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.fans = TensorRows.on(device, matrix.T.tocsr())
        self.cells = self.fans.cells
        self.catalogue = self.fans.filled_rows()

    def batches(self, batch_size: int, shards: int) -> list[list[int]]:
        """The number of groups in each shard of each step, for as many likes as the log has."""
        if not self.cells.is_cpu:
            shards = 1
        n_likes = len(self.cells)
        batch_size = min(batch_size, -(-n_likes // _FEWEST_STEPS))
        n_steps = -(-n_likes // batch_size)
        groups = -(-batch_size // (USERS_PER_GROUP * shards))
        return [[groups] * shards] * n_steps

    def draw(self, groups: int, step: Step) -> Pairs:
        fans = self.fans
        liked = fans.rows[step.integers(len(self.cells), groups, 1)]
        places = step.integers(2**62, groups, USERS_PER_GROUP) % fans.lengths[liked]
        users = fans.columns[fans.starts[liked] + places]
        others = self.catalogue[step.integers(len(self.catalogue), groups, NEGATIVES)]
        also_liked = among(self.cells, others[:, None] * fans.width + users[..., None])
        return Pairs(users.long(), torch.cat([liked, others], 1), ~also_liked)


def among(rising: Tensor, wanted: Tensor) -> Tensor:
    places = torch.searchsorted(rising, wanted).clamp_(max=len(rising) - 1)
    return rising[places] == wanted


def ranking_loss(liked: Tensor, others: Tensor, usable: Tensor) -> Tensor:
    """BPR for each user: every liked score against every usable other."""
    losses = softplus(others[..., None, :] - liked[..., None])
    return (losses * usable[..., None, :]).mean((-1, -2))


def squared_size(users: Tensor, items: Tensor) -> Tensor:
    """What the L2 penalty weighs."""
    return users.square().sum(-1).mean() + items.square().sum(-1).mean()


class PairwiseNetwork[OptionsType](ScoringNetwork[OptionsType]):
    new_user_rate: float
    new_user_l2: float
    block_pairs = 2**13  # user-item pairs scored at once, to stay in cache

    def known_vectors(self, users: Tensor) -> Tensor:
        raise NotImplementedError

    def new_user_start(self, histories: TensorRows) -> Tensor:
        raise NotImplementedError

    def pair_scores(self, users: Tensor, items: Tensor, numbers: Tensor | None = None) -> Tensor:
        """groups x users x items scores, from groups x users vectors and groups x items item numbers.

        `numbers` says which users they are, if they were in training.
        """
        raise NotImplementedError

    def pair_loss(self, liked: Tensor, others: Tensor, usable: Tensor) -> Tensor:
        return ranking_loss(liked, others, usable)

    def completer(self, histories: TensorRows) -> Callable[[Tensor], Tensor]:
        """What makes a new user's whole vector from the part that is fitted."""
        return lambda own: own

    def user_vectors(self, histories: TensorRows) -> Tensor:
        """Fit each user's own vector with all else frozen. A user's draws depend on their history alone."""
        start = self.new_user_start(histories)
        complete = self.completer(histories)
        if not len(histories.columns):
            return complete(start)
        own = start.clone().requires_grad_()
        random = torch.Generator().manual_seed(0)
        adam = Adam([own], self.new_user_rate)
        cells = histories.cells
        lengths = histories.lengths[:, None]
        has_likes = histories.lengths > 0
        rows = torch.arange(len(histories), device=self.device)[:, None]
        draws = torch.arange(_NEW_USER_STEPS * _NEW_USER_LIKES, device=self.device) * _STRIDE
        for number, places in enumerate(draws.split(_NEW_USER_LIKES)):
            entries = histories.starts[:-1, None] + places % lengths.clamp(min=1)
            liked = histories.columns[entries.clamp_(max=len(histories.columns) - 1)].long()
            others = torch.randint(self.n_items, (1, _NEW_USER_NEGATIVES), generator=random, device="cpu")
            others = others.to(self.device)
            usable = ~among(cells, rows * self.n_items + others)
            with torch.enable_grad():
                vectors = complete(own)
                of_liked = self.pair_scores(vectors[:, None], liked)[:, 0]
                of_others = self.pair_scores(vectors[None], others)[0]
                misfit = self.pair_loss(of_liked, of_others, usable) * has_likes
                pull = self.new_user_l2 * (own - start).square() / lengths.clamp(min=1)
                (gradient,) = torch.autograd.grad(misfit.sum() + pull.sum(), own)
            adam.rate = self.new_user_rate * (1 - number / _NEW_USER_STEPS)
            adam.step({own: gradient})
        return complete(own.detach())

    def all_scores(self, vectors: Tensor, users: Tensor | None = None) -> Tensor:
        numbers = None if users is None else users[None]
        block_items = max(1, self.block_pairs // len(vectors))
        blocks = torch.arange(self.n_items, device=self.device).split(block_items)
        return torch.cat([self.pair_scores(vectors[None], items[None], numbers)[0] for items in blocks], 1)

    def score(self, histories: TensorRows) -> Tensor:
        return self.all_scores(self.user_vectors(histories))

    def score_known(self, histories: TensorRows, users: Tensor) -> Tensor:
        return self.all_scores(self.known_vectors(users), users)


class UserTableNetwork[OptionsType](PairwiseNetwork[OptionsType]):
    """A known user's vector is a row of `users`, and a new user's starts from their mean."""

    users: Embedding
    items: Embedding

    def drawn(self, sampler: PairSampler, groups: int, step: Step) -> tuple[Pairs, Tensor, Tensor]:
        """Some pairs, with their users' and their items' vectors."""
        pairs = sampler.draw(groups, step)
        return pairs, self.users.gather(pairs.users, step), self.items.gather(pairs.items, step)

    def item_vectors(self) -> Tensor:
        return self.items.weight

    def prepare_to_score(self) -> None:
        self.mean_user = self.users.mean_of_trained()

    def known_vectors(self, users: Tensor) -> Tensor:
        return self.users.gather(users)

    def new_user_start(self, histories: TensorRows) -> Tensor:
        return self.mean_user.repeat(len(histories), 1)
