"""Refusing a job that cannot fit, before it starts."""

import sys

import psutil

from gcvqae.errors import GcvqaeError
from gcvqae.support import cgroups


def free_bytes() -> int:
    """The least that the machine, a container, systemd, Slurm or `ulimit` leaves to this process."""
    rooms = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        process = psutil.Process()
        memory = process.memory_info()
        for kind, used in ((psutil.RLIMIT_AS, memory.vms), (psutil.RLIMIT_DATA, memory.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                rooms.append(limit - used)
        rooms += cgroups.room_under_limits()
    return max(0, int(min(rooms)))


def require_memory(needed: float, job: str, advice: str, free: int | None = None) -> None:
    """`free` is given for a GPU."""
    if free is None:
        free = free_bytes()
    if needed > free:
        raise GcvqaeError(f"{job} needs about {in_units(needed)}, and {in_units(free)} is free. {advice}")


def in_units(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"
