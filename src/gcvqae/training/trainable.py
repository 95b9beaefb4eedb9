"""What the loop needs of a model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.kernels.shortlist import Shortlist
from gcvqae.kernels.sparse import SparseRows
from gcvqae.training.run import Run

# After each step of an epoch: the share of it that is done, and figures such as the loss.
Steps = Iterator[tuple[float, dict[str, Tensor]]]


class Learner(NamedTuple):
    """Runs an epoch. Besides the model's weights, `state` and `random` are all that one epoch leaves to the next."""

    epoch: Callable[[], Steps]
    state: Sequence[Tensor] = ()  # a checkpoint restores these in place
    random: torch.Generator | None = None


@dataclass(frozen=True)
class Schedule:
    max_epochs: int = 1
    patience: int = 1  # epochs without a worthwhile gain before stopping
    unvalidated_epochs: int = 1  # for a log that is too small to validate
    averaging: float = 0.0  # the share of the averaged weights that survives an epoch
    check_every: int = 1
    watched_users: int = 1000


class Trainable(nn.Module):
    """Maps a block of sparse histories to scores, and knows how to learn."""

    label: str
    schedule = Schedule()
    fits_to_score = False  # whether scoring takes gradients
    shares_work = False  # whether several ranks can share its training
    reads_recency = False  # if so, a history's values say how recent each like is; if not, they are ones

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def score(self, histories: SparseRows) -> Tensor:
        """A fresh rows x items block, which the caller may overwrite."""
        raise NotImplementedError

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        """The same for users who were in training."""
        return self.score(histories)

    @property
    def has_shortlists(self) -> bool:
        return False

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        """About `size` items for each row that hold its best, with the scores that `score` gives them."""
        raise NotImplementedError

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        """Prepare to learn from `matrix`, starting at the present weights."""
        raise NotImplementedError

    def settle(self) -> None:
        """Bring whatever scoring derives from the weights up to date."""
