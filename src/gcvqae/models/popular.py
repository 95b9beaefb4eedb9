"""The most liked items, the same for everyone: the baseline to beat."""

from typing import ClassVar

from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, Options
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner


class Popular(Options):
    """Items by how many users liked them."""

    name: ClassVar[str] = "popular"

    def build(self, n_users: int, n_items: int) -> "PopularModel":
        return PopularModel(self, n_users, n_items)


class PopularModel(Model[Popular]):
    shares_work = True

    @property
    def is_personal(self) -> bool:
        return False

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        return Learner(lambda: iter(()))  # every model starts by counting its items

    def score(self, histories: SparseRows) -> Tensor:
        return self.item_counts.repeat(len(histories), 1)
