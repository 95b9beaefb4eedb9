"""Following a run: in the log, by a callback, and with a progress bar."""

import logging
import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from gcvqae.evaluation.metrics import DECIDING_METRIC

Callback = Callable[[dict[str, Any]], object]
logger = logging.getLogger("gcvqae.training")


class OutOfTimeError(Exception):
    pass


class Observer:
    """Follows a run. This one shows nothing: it logs, and calls any callback."""

    def __init__(self, callback: Callback | None = None) -> None:
        self.callback = callback
        self.deadline: float | None = None  # on the monotonic clock

    def check_time(self) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise OutOfTimeError

    def begin(self, model: str, stage: str, epochs: int) -> None:
        """A model starts "validating" or "fitting", for at most this many epochs."""
        self.check_time()
        self.model, self.stage, self.name = model, stage, f"{model} ({stage})"
        logger.debug("%s: starting on at most %d epochs", self.name, epochs)

    def resume(self, figures: dict[str, float]) -> None:
        """A checkpoint has brought the model to the end of this epoch."""
        logger.info("%s: resuming from the checkpoint of epoch %d", self.name, figures["epoch"])

    def advance(self, epochs_done: float) -> None:
        """A step has ended."""
        self.check_time()

    def record(self, figures: dict[str, float]) -> None:
        """An epoch has ended."""
        epoch = {"model": self.model, "stage": self.stage, **figures}
        logger.info("%s (%.1f s)", self.status_after(figures), figures["epoch_seconds"], extra={"figures": epoch})
        if self.callback:
            self.callback(epoch)

    def end(self) -> None:
        """The model has stopped, for whatever reason."""

    def status_after(self, figures: dict[str, float]) -> str:
        shown = [f"{name} {figures[name]:.4f}" for name in ("loss", DECIDING_METRIC) if name in figures]
        return ", ".join([f"{self.name}: epoch {figures['epoch']:.0f}", *shown])


class ProgressBar(Observer):
    """A live bar with the time left, on standard error if that is a terminal. Elsewhere, one line as each task ends."""

    def begin(self, model: str, stage: str, epochs: int) -> None:
        super().begin(model, stage, epochs)
        columns = TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn()
        left = TextColumn("at most"), TimeRemainingColumn(), TextColumn("left")
        self.console = Console(stderr=True, markup=False, highlight=False)
        self.bar = Progress(*columns, *left, console=self.console, transient=True, redirect_stdout=False)
        self.status = self.name
        self.task = self.bar.add_task(self.name, total=epochs)
        if self.console.is_terminal:
            self.bar.start()

    def resume(self, figures: dict[str, float]) -> None:
        super().resume(figures)
        self.console.print(f"{self.name}: resuming from the checkpoint of epoch {figures['epoch']:.0f}", style="dim")
        self._show(figures)

    def advance(self, epochs_done: float) -> None:
        super().advance(epochs_done)
        self.bar.update(self.task, completed=epochs_done)

    def record(self, figures: dict[str, float]) -> None:
        self._show(figures)
        super().record(figures)

    def _show(self, figures: dict[str, float]) -> None:
        self.status = self.status_after(figures)
        self.bar.update(self.task, description=self.status)

    def end(self) -> None:
        if self.console.is_terminal:
            self.bar.stop()
        self.console.print(f"{self.status} ({self.bar.tasks[0].elapsed:.1f} s)", style="dim", soft_wrap=True)
