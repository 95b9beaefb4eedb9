from typing import Any, ClassVar

import numpy as np

from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option


class Ridge(Options):
    """EASE (Steck, 2019), with the dropout of EDLAE and the degree scaling of DAN."""

    l2: float = option(20.0, "Added to the diagonal of the Gram matrix.", Search(1, 500, log=True), gt=0)
    dropout: float = option(0.6, "p: adds G_ii p / (1 - p) to that diagonal.", Search(0, 0.85), ge=0, lt=1)
    user_damping: float = option(0.3, "b: a user counts as (history length)^-b.", Search(0, 0.8), ge=0, le=2)
    item_damping: float = option(0.1, "a: scales B_ij by (d_i / d_j)^a.", Search(0, 0.3), ge=-1, le=1)

    def penalties(self, matrix: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each user's weight, and each item's ridge."""
        user_weights = (np.maximum(np.diff(matrix.indptr), 1) ** -self.user_damping).astype(np.float32)
        ridge = self.l2 + (matrix.T @ user_weights) * self.dropout / (1 - self.dropout)
        return user_weights, ridge.astype(np.float32)

    def item_scales(self, item_counts: np.ndarray) -> np.ndarray:
        return np.maximum(item_counts, 1).astype(np.float32) ** self.item_damping


class EASE(Ridge):
    """A dense linear autoencoder, solved exactly."""

    name: ClassVar[str] = "ease"
    trainer = f"{__package__}.dense_trainer.EASETrainer"
    scorer = f"{__package__}.scorers.ease_scorer"


class SparseEASE(Ridge):
    """A sparse linear autoencoder, with time and memory near-linear in the log."""

    name: ClassVar[str] = "sparse-ease"
    trainer = f"{__package__}.sparse_trainers.SparseEASETrainer"
    scorer = f"{__package__}.scorers.SparseScorer"

    neighbours: int = option(200, "Most weights for an item.", Search(choices=(100, 200, 400)), ge=1, le=5000)
    sweeps: int = option(8, "Most passes of coordinate descent over an item's weights.", ge=1, le=10000)
    tolerance: float = option(0.02, "Stop once no weight moves by this share of the largest.", ge=0, le=1)


class SLIM(Options):
    """Sparse, non-negative item-item weights."""

    name: ClassVar[str] = "slim"
    trainer = f"{__package__}.sparse_trainers.SLIMTrainer"
    scorer = f"{__package__}.scorers.SparseScorer"

    l2: float | None = option(None, "The loss has l2 |w|^2 / 2.", Search(10, 1000, log=True), ge=0)
    l1: float = option(0.5, "The loss has l1 |w|.", Search(0.05, 5, log=True), ge=0)
    neighbours: int = option(300, "Candidate items for each item, by cosine, as in the paper's fsSLIM.", ge=1, le=10**5)
    sweeps: int = option(13, "Most passes of coordinate descent over an item's weights.", ge=1, le=10000)
    tolerance: float = option(0.05, "Stop once no weight moves by this share of the largest.", ge=0, le=1)

    def suited_to(self, log: Any) -> dict[str, Any]:
        matrix = log.liked
        n_users = np.count_nonzero(np.diff(matrix.indptr))
        return {"l2": round(min(150, 0.04 * n_users), 1)}
