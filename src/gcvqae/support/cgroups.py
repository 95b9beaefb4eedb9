"""The memory limits that Linux control groups put on this process: those of containers, systemd and Slurm."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS = Path("/proc/self")


def room_under_limits() -> Iterator[int]:
    """Bytes left under each limit. A group's use includes its other processes, but not cache that can be dropped."""
    for folder in _groups():
        statistics = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
        used = _read(folder / "memory.current")
        if used:  # version 2. Beyond memory.high, a process is slowed until it all but stops.
            limits = [_read(folder / "memory.max"), _read(folder / "memory.high")]
            reclaimable = ["active_file", "inactive_file", "slab_reclaimable"]
        else:
            used = _read(folder / "memory.usage_in_bytes") or "0"
            limits = [_read(folder / "memory.limit_in_bytes"), statistics.get("hierarchical_memory_limit", "")]
            reclaimable = ["total_active_file", "total_inactive_file"]
        held = max(0, int(used) - sum(int(statistics.get(name, 0)) for name in reclaimable))
        yield from (int(limit) - held for limit in limits if limit.isdecimal())


def _groups() -> Iterator[Path]:
    """The folder of this process's group, and of each one above it that can be seen."""
    own: dict[str, PurePosixPath] = {}
    for line in _read(PROCESS / "cgroup").split("\n"):
        controllers, _, path = line.partition(":")[2].partition(":")
        own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))  # version 2 names no controller
    for line in _read(PROCESS / "mountinfo").split("\n"):
        if " - cgroup" not in line:
            continue
        place, _, system = line.partition(" - ")
        controller = "" if system.startswith("cgroup2") else "memory"
        if controller not in own or (controller and controller not in system.split()[-1].split(",")):
            continue
        root, mount = map(_unescaped, place.split()[3:5])
        group = own[controller]
        inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        yield from (Path(mount, level) for level in (inner, *inner.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:  # each version has its own files, and the top group has no limits
        return ""
