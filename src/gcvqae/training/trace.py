"""The record of one training."""

import math
from dataclasses import dataclass, field

from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.arrays import Arrays

_WORTHWHILE_GAIN = 1.001


@dataclass
class Trace:
    """One record per epoch, and the epoch whose weights were kept."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    out_of_time: bool = False
    ended: bool = False
    evaluations: dict[str, Evaluation] = field(default_factory=dict)  # what a model of several parts measured
    tasks: dict[str, Evaluation] = field(default_factory=dict)  # and how the whole did on each task of a future
    notes: list[str] = field(default_factory=list)

    def quality(self, epoch: int) -> float:
        return self.epochs[epoch - 1].get(DECIDING_METRIC, -math.inf) if epoch else -math.inf

    def epochs_since_gain(self) -> int:
        to_beat, last_gain = -math.inf, 0
        for epoch in range(1, len(self.epochs) + 1):
            if self.quality(epoch) > to_beat:
                to_beat, last_gain = self.quality(epoch) * _WORTHWHILE_GAIN, epoch
        return len(self.epochs) - last_gain


@dataclass(frozen=True)
class Fit:
    """What a trainer gives."""

    arrays: Arrays
    trace: Trace


def require_finite(sums: list[float], label: str, epoch: int) -> None:
    if not all(map(math.isfinite, sums)):
        raise GcvqaeError(
            f"Training {label} stopped in epoch {epoch}: its loss or weights became NaN or infinite, so no model was "
            "kept. Try a lower learning rate or stronger regularisation."
        )
