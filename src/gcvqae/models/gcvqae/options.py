import math
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option

_BATCH_SIZES = (8000, 256), (200_000, 1024), (1_000_000, 2048), (math.inf, 8192)  # by the most users that each suits


def require_whole_groups(width: int, group_size: int) -> None:
    if width % group_size:
        raise ValueError(f"group_size={group_size} must divide the {width} latent dimensions.")


class LatentOptions(Options):
    """What both networks have: item vectors, and a noisy, quantised user."""

    width: int | None = option(None, "Latent dimensions, M.", Search(choices=(128, 256, 512)), ge=2, le=4096)
    group_size: int = option(2, "Dimensions in a quantised group, K.", ge=1)
    codes: int = option(256, "Vectors in the codebook.", ge=2, le=32768)
    quantise: bool = option(True, "Whether users are quantised.")
    copula: bool = option(True, "Whether the training noise is correlated by the copula, or independent.")
    sigma: float = option(0.2, "Standard deviation of that noise.", Search(0, 0.6), ge=0, le=10)
    temperature: float | None = option(None, "tau: divides each cosine.", Search(0.05, 0.16, log=True), ge=0.02, le=10)
    popularity: float | None = option(None, "Weight of log(an item's users) in its logit.", Search(0, 0.8), ge=-2, le=2)
    negatives: int | None = option(None, "Items sampled for each group's softmax.", ge=1, le=2**20)
    spectral_rounds: int | None = option(
        None, "Rounds of smoothing over the log that item vectors start from.", ge=0, le=50
    )
    learning_rate: float | None = option(
        None, "Adagrad's step size for item vectors.", Search(0.003, 0.1, log=True), gt=0
    )
    batch_size: int | None = option(
        None, "Users in a step of each rank, in groups of 128; or events, where order counts.", ge=128, le=65536
    )

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        require_whole_groups(self.width or self.group_size, self.group_size)
        return self


class SetOptions(LatentOptions):
    """The options of the network that takes a history as a set, which `hybrid` has too."""

    hidden_share: float | None = option(
        None, "Share of a history that is hidden and predicted.", Search(0.2, 0.7), gt=0, lt=1
    )
    input_damping: float | None = option(None, "a: an item counts as (its users)^-a.", Search(0, 0.5), ge=-1, le=2)
    length_damping: float | None = option(None, "c: a user counts as (history length)^-c.", Search(0, 0.8), ge=0, le=2)

    def suited_to_sets(self, log: Any) -> dict[str, Any]:
        matrix = log.liked
        n_users, n_items = np.count_nonzero(np.diff(matrix.indptr)), matrix.shape[1]
        counts = np.bincount(matrix.indices).astype(float)
        overlap = counts @ counts / (matrix.nnz * n_users)  # the chance that another user shares a given like
        niche = float(np.interp(math.log(overlap), np.log([0.003, 0.04]), [1, 0]))
        # Short histories of niche items are thin evidence, which wants softer scores and a smoother start.
        thin = niche * float(np.interp(matrix.nnz / n_users, [10, 25], [1, 0]))
        sharpness = math.log(max(n_items, 100))  # more items take sharper scores to tell apart
        return {
            "width": 256,
            "temperature": round((0.78 + 0.2 * thin) / sharpness, 3),
            "hidden_share": round(0.4 + 0.1 * thin, 2),
            "input_damping": round(0.03 + 0.2 * (niche - thin), 2),
            "length_damping": round(0.3 * (1 - thin), 2),
            "popularity": round(0.5 - 0.17 * niche, 2),
            "spectral_rounds": round(4 - 2 * (niche - thin)),
            "learning_rate": round(0.012 + 0.008 * thin, 3),
            "negatives": 768 if n_users > 8000 else 2048,
            "batch_size": next(size for most, size in _BATCH_SIZES if n_users <= most),
        }


class GCVQAE(SetOptions):
    """GC-VQAE with tied unit vectors, a denoising loss and a sampled softmax."""

    name: ClassVar[str] = "gcvqae"
    trainer = f"{__package__}.trainer.GCVQAETrainer"
    scorer = f"{__package__}.scorer.GCVQAEScorer"

    def suited_to(self, log: Any) -> dict[str, Any]:
        return self.suited_to_sets(log)
