"""What a training run found, kept with the model."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from gcvqae.io.html import html_paragraphs, html_tables
from gcvqae.io.text import TextTable, with_error

_HEADLINE_METRICS = ("ndcg@20", "ndcg@100", "recall@20")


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

    def with_note(self, note: str) -> TrainingReport:
        return self if note in self.notes else self.model_copy(update={"notes": [*self.notes, note]})

    def tables(self) -> list[TextTable]:
        """One for each task of the validation."""
        tables = []
        for task, by_model in ({self.task: self.validation} | self.other_tasks).items():
            if by_model:
                n_users, finding = next(iter(by_model.values()))["users"], f", finding {task}" if task else ""
                caption = f"On {n_users:,.0f} validation users{finding} (± one standard error)"
                rows = [
                    [model, *(with_error(figures, metric) for metric in _HEADLINE_METRICS)]
                    for model, figures in by_model.items()
                ]
                tables.append(TextTable(caption, ["model", *_HEADLINE_METRICS], rows))
        return tables

    def _repr_html_(self) -> str:
        return html_tables(self.tables()) + html_paragraphs(self.notes)
