"""What a training run found, kept with the model."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class TrainingReport(BaseModel):
    model_config = ConfigDict(defer_build=True)

    seed: int = 0
    seconds: float = 0.0
    epochs: list[dict[str, float]] = []  # loss, validation metrics, codebook use and sigma
    best_epoch: int = 1
    validation: dict[str, dict[str, float]] = {}  # metrics of the model, its parts and popularity, by name
    notes: list[str] = []
    tuned: dict[str, Any] = {}  # the options that a search ended with
    interrupted: bool = False
    min_rating: float | None = None
    clock: list[float] = []  # the times by which each hundredth of the log had happened
