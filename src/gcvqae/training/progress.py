"""Following a run, and a progress bar that does."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from gcvqae.evaluation.metrics import DECIDING_METRIC


class Observer:
    """Follows a run. This one shows nothing."""

    def begin(self, task: str, epochs: int) -> None:
        """A model starts on at most this many epochs."""

    def resume(self, figures: dict[str, float]) -> None:
        """A checkpoint has brought the model to the end of this epoch."""

    def advance(self, epochs_done: float) -> None:
        """A step has ended."""

    def record(self, figures: dict[str, float]) -> None:
        """An epoch has ended."""

    def end(self) -> None:
        """The model has stopped, for whatever reason."""


class ProgressBar(Observer):
    """A live bar with the time left, on standard error if that is a terminal. Elsewhere, one line as each task ends."""

    def begin(self, task: str, epochs: int) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(20), TimeElapsedColumn()
        left = TextColumn("at most"), TimeRemainingColumn(), TextColumn("left")
        self.console = Console(stderr=True, markup=False, highlight=False)
        self.bar = Progress(*columns, *left, console=self.console, transient=True, redirect_stdout=False)
        self.name = self.status = task
        self.task = self.bar.add_task(task, total=epochs)
        if self.console.is_terminal:
            self.bar.start()

    def resume(self, figures: dict[str, float]) -> None:
        self.console.print(f"{self.name}: resuming from the checkpoint of epoch {figures['epoch']:.0f}", style="dim")
        self.record(figures)

    def advance(self, epochs_done: float) -> None:
        self.bar.update(self.task, completed=epochs_done)

    def record(self, figures: dict[str, float]) -> None:
        shown = [f"{name} {figures[name]:.4f}" for name in ("loss", DECIDING_METRIC) if name in figures]
        self.status = ", ".join([f"{self.name}: epoch {figures['epoch']:.0f}", *shown])
        self.bar.update(self.task, description=self.status)

    def end(self) -> None:
        if self.console.is_terminal:
            self.bar.stop()
        self.console.print(f"{self.status} ({self.bar.tasks[0].elapsed:.1f} s)", style="dim", soft_wrap=True)
