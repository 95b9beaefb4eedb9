"""The settings of a run, which are not options of a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from gcvqae.errors import GcvqaeError
from gcvqae.kernels.torch_threads import limit_torch_threads
from gcvqae.support.devices import training_device
from gcvqae.training.checkpoints import Checkpoints
from gcvqae.training.distributed import ProcessGroup
from gcvqae.training.progress import Callback, Observer, ProgressBar


@dataclass
class Run:
    seed: int = 0
    device: torch.device = field(default_factory=training_device)
    observer: Observer = field(default_factory=Observer)
    seconds: float | None = None  # a model stops after the epoch that passes this budget
    processes: ProcessGroup = field(default_factory=ProcessGroup)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    interrupted: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise GcvqaeError(f"The seed must be between 0 and {2**32 - 1}.")

    @property
    def scoring_device(self) -> torch.device | None:
        """On a CPU, scoring is in NumPy."""
        return None if self.device.type == "cpu" else self.device

    def random(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(self.seed)


@contextmanager
def running(
    seed: int,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    distributed: bool = False,
    callback: Callback | None = None,
) -> Iterator[Run]:
    if threads is not None and not 1 <= threads <= 1024:
        raise GcvqaeError("threads must be between 1 and 1024.")
    processes = ProcessGroup.of_torchrun() if distributed else ProcessGroup()
    observer = ProgressBar(callback) if progress and processes.leads else Observer(callback)
    with limit_torch_threads(threads), processes.connected():
        yield Run(seed, training_device(device), observer, processes=processes)
