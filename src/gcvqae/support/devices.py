"""Which device a job runs on. Naming the CPU imports no PyTorch."""

import os
from typing import Any

from gcvqae.errors import GcvqaeError


def scoring_device(name: str | None) -> Any:
    """None, for NumPy on the CPU, unless a GPU is named, since merely looking for one takes seconds."""
    return None if name in (None, "cpu") else training_device(name)


def training_device(name: str | None = None) -> Any:
    """The named torch.device, or else a GPU if there is one."""
    import torch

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


def torchrun_place() -> tuple[int, int]:
    """This process's rank and the number of ranks. Outside torchrun it is the only one."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return 0, 1
    return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
