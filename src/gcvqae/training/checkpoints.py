"""What a long run saves as it goes.

A run is a fixed sequence of stages. Resuming replays it, and each stage starts from what it saved, if anything.
"""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from gcvqae.errors import GcvqaeError
from gcvqae.io import tensor_file
from gcvqae.io.files import FilePath
from gcvqae.io.text import printable
from gcvqae.io.working_files import job_folder
from gcvqae.support.places import path_on_disk
from gcvqae.training.distributed import ProcessGroup, Tensors
from gcvqae.training.progress import logger

SECONDS_APART = 5.0
_WORK_PER_WRITE = 25  # a large checkpoint is written more rarely, to keep its cost at this share


class Checkpoints:
    """Only the lead rank touches the disk, so hosts need no shared folder. With no folder, nothing is saved.

    The folder may be shared, so a job keeps to a private folder of its own within it.
    """

    def __init__(self, folder: FilePath | None = None, job: str = "", processes: ProcessGroup | None = None) -> None:
        self.folder = None if folder is None else path_on_disk(folder)
        self.job, self.processes, self.stage = job, processes or ProcessGroup(), 0
        self.due, self.failed = time.monotonic() + SECONDS_APART, False
        if self.folder and self.processes.leads and self.folder.exists() and not self.folder.is_dir():
            raise GcvqaeError(f"{self.folder} is not a folder, so checkpoints cannot go there.")

    def _path(self, folder: Path, part: str) -> Path:
        return job_folder(folder, self.job) / f"{self.stage}-{part}.resume"

    def load(self, part: str) -> Tensors:
        """What the present stage saved under this name. A damaged file counts as none."""

        def read() -> Tensors:
            if self.folder:
                with suppress(GcvqaeError):
                    arrays, _ = tensor_file.read(self._path(self.folder, part))
                    return {name: torch.from_numpy(array) for name, array in arrays.items()}
            return {}

        return self.processes.from_lead(read)

    def save_if_due(self, part: str, state: Callable[[], Tensors]) -> None:
        """A failure, such as a full disk, leaves the last checkpoint whole, and the run goes on."""
        started = time.monotonic()
        if not self.folder or not self.processes.leads or started < self.due:
            return
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            job_folder(self.folder, self.job).mkdir(mode=0o700, exist_ok=True)
            arrays = {name: tensor.detach().cpu().numpy() for name, tensor in state().items()}
            tensor_file.write(self._path(self.folder, part), arrays, {})
        except (GcvqaeError, OSError) as error:
            if not self.failed:
                logger.warning("No checkpoint was saved, and training goes on. %s", printable(error))
            self.failed = True
        now = time.monotonic()
        self.due = now + max(SECONDS_APART, _WORK_PER_WRITE * (now - started))


def discard(folder: Path, job: str) -> None:
    """Remove one job's checkpoints, and the folder too if it held nothing else."""
    shutil.rmtree(job_folder(folder, job), ignore_errors=True)
    with suppress(OSError):
        folder.rmdir()
