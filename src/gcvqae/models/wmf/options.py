import math
from typing import Any, ClassVar

import numpy as np

from gcvqae.models.options import Options
from gcvqae.support.settings import Search, option


class WMF(Options):
    """Alternating least squares on implicit feedback."""

    name: ClassVar[str] = "wmf"
    trainer = f"{__package__}.trainer.WMFTrainer"
    scorer = f"{__package__}.scorer.WMFScorer"

    factors: int | None = option(None, "Dimensions of a vector.", Search(choices=(32, 64, 128, 256)), ge=1, le=4096)
    unobserved_weight: float | None = option(
        None, "a0: weight of every cell's square.", Search(0.01, 1, log=True), gt=0
    )
    l2: float | None = option(None, "Regularisation, scaled by each row's weight.", Search(1e-3, 0.05, log=True), gt=0)

    def suited_to(self, log: Any) -> dict[str, Any]:
        matrix = log.liked
        n_users, n_items = np.count_nonzero(np.diff(matrix.indptr)), matrix.shape[1]
        density = matrix.nnz / n_users / n_items
        return {
            "factors": min(256, 2 ** round(math.log2(n_items) / 2 + 0.1)),
            "unobserved_weight": float(f"{1.3 * density**0.5:.2g}"),
            "l2": float(f"{0.062 * density**0.47:.2g}"),
        }
