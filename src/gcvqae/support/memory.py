"""Refusing a job that cannot fit, before it starts."""

from pathlib import Path

import psutil

from gcvqae.errors import GcvqaeError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_bytes() -> int:
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    used = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(int(text) - used for text in texts if text.isdecimal())]))


def require_memory(needed: float, job: str, advice: str, free: int | None = None) -> None:
    """`free` is given for a GPU."""
    if needed > (free := free_bytes() if free is None else free):
        raise GcvqaeError(f"{job} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free. {advice}")
