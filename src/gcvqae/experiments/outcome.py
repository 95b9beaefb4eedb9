"""How one model did on a split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gcvqae.evaluation.metrics import Evaluation
from gcvqae.io.report import TrainingReport


@dataclass(frozen=True)
class Outcome:
    options: dict[str, Any]
    evaluation: Evaluation
    lists: np.ndarray  # item indices, a row for each of the holdout's users
    report: TrainingReport
    scoring_seconds: float
    code_counts: np.ndarray | None  # how often the test users' groups chose each code
