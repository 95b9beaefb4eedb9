"""What a training run found, kept with the model."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class TrainingReport(BaseModel):
    model_config = ConfigDict(defer_build=True)

    seed: int = 0
    seconds: float = 0.0
    epochs: list[dict[str, float]] = []  # loss, validation metrics, codebook use and sigma
    best_epoch: int = 1
    task: str = ""  # what the validation's lists had to find, in words
    validation: dict[str, dict[str, float]] = {}  # metrics of the model, its parts and the plain rules, by name
    other_tasks: dict[str, dict[str, dict[str, float]]] = {}  # the same for other kinds of query, by their words
    notes: list[str] = []
    tuned: dict[str, Any] = {}  # the options that a search ended with
    by_the_log: list[str] = []  # the options that followed the log's statistics, as they will after an update
    too_small_to_validate: bool = False
    interrupted: bool = False

    def with_note(self, note: str) -> "TrainingReport":
        return self if note in self.notes else self.model_copy(update={"notes": [*self.notes, note]})
