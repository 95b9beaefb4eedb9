"""What a long run saves as it goes.

A run is a fixed sequence of stages. Resuming replays it, and each stage starts from what it saved, if anything.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from gcvqae.errors import GcvqaeError
from gcvqae.io import tensor_file
from gcvqae.io.files import FilePath
from gcvqae.kernels.team import Team, Tensors

SECONDS_APART = 5.0
_WORK_PER_WRITE = 25  # a large checkpoint is written more rarely, to keep its cost at this share
_ENDING = ".resume"


class Checkpoints:
    """Only the lead rank touches the disk, so hosts need no shared folder. With no folder, nothing is saved."""

    def __init__(self, folder: FilePath | None = None, job: str = "", team: Team | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.job, self.team, self.stage = job[:16], team or Team(), 0
        self.due, self.failed = time.monotonic() + SECONDS_APART, False
        if self.folder and self.team.leads and self.folder.exists() and not self.folder.is_dir():
            raise GcvqaeError(f"{self.folder} is not a folder, so checkpoints cannot go there.")

    def _path(self, folder: Path, part: str) -> Path:
        return folder / f"{self.job}-{self.stage}-{part}{_ENDING}"

    def load(self, part: str) -> Tensors:
        """What the present stage saved under this name. A damaged file counts as none."""

        def read() -> Tensors:
            if self.folder:
                with suppress(GcvqaeError):
                    arrays, _ = tensor_file.read(self._path(self.folder, part))
                    return {name: torch.from_numpy(array) for name, array in arrays.items()}
            return {}

        return self.team.from_lead(read)

    def save_if_due(self, part: str, state: Callable[[], Tensors]) -> None:
        """A failure, such as a full disk, leaves the last checkpoint whole, and the run goes on."""
        if not self.folder or not self.team.leads or (started := time.monotonic()) < self.due:
            return
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            _remove(self.folder, but=self.job)
            arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state().items()}
            tensor_file.write(self._path(self.folder, part), arrays, {})
        except (GcvqaeError, OSError) as error:
            if not self.failed:
                print(f"No checkpoint was saved, and training goes on. {error}", file=sys.stderr)
            self.failed = True
        self.due = (now := time.monotonic()) + max(SECONDS_APART, _WORK_PER_WRITE * (now - started))


def _remove(folder: Path, but: str | None = None) -> None:
    for path in folder.glob(f"*{_ENDING}"):
        if but is None or not path.name.startswith(but):
            path.unlink()


def discard(folder: Path) -> None:
    """Remove the checkpoints in a folder, and the folder too if it held nothing else."""
    with suppress(OSError):
        _remove(folder)
        folder.rmdir()
