"""Refusing a job that cannot fit, before it starts."""

from pathlib import Path

import psutil
import torch

from gcvqae.errors import GcvqaeError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    used = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(int(text) - used for text in texts if text.isdecimal())]))


def require_memory(needed: float, device: torch.device, job: str, advice: str) -> None:
    if needed > (free := free_bytes(device)):
        raise GcvqaeError(f"{job} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {advice}")
