"""The settings of a run, which are not options of a model."""

import os
from dataclasses import dataclass, field

import torch

from gcvqae.errors import GcvqaeError
from gcvqae.kernels.team import Team
from gcvqae.training.checkpoints import Checkpoints


def choose_device(name: str | None = None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    if name is None:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        place = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))  # torchrun's ranks each take their own
        return torch.device("cuda", place % torch.cuda.device_count())
    kind, colon, number = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not number.isdecimal())):
        raise GcvqaeError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if kind == "cuda" and int(number or 0) >= torch.cuda.device_count():
        raise GcvqaeError(f"PyTorch finds no GPU {name!r} on this machine. Use the device cpu.")
    return torch.device(name)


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


@dataclass
class Run:
    seed: int = 0
    device: torch.device = field(default_factory=choose_device)
    observer: Observer = field(default_factory=Observer)
    seconds: float | None = None  # a model stops after the epoch that passes this budget
    team: Team = field(default_factory=Team)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    interrupted: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise GcvqaeError(f"The seed must be between 0 and {2**32 - 1}.")

    def random(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(self.seed)
