"""One writer of a file at a time."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gcvqae.errors import GcvqaeError
from gcvqae.io.text import say
from gcvqae.support.places import BucketPath, place_of


def companion(target: Path, kind: str) -> Path:
    """A hidden name that is ours and belongs to `target`. It is short enough however long that name is."""
    digest = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:8]
    return target.with_name(f".{target.name[:40]}.{digest}.gcvqae-{kind}")


@contextmanager
def locked(path: str | os.PathLike[str] | BucketPath) -> Iterator[None]:
    """Wait for any other writer of `path`. A thread may nest this, and a process that dies lets go."""
    from filelock import FileLock, Timeout

    path = place_of(path)
    if isinstance(path, BucketPath):  # it has no locks
        yield
        return
    lock_file = companion(path.resolve(), "lock")
    lock = FileLock(lock_file, mode=0o666, is_singleton=True)  # whoever may replace the file must be able to wait
    try:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            say(f"Waiting for another job that is writing {path}.")
            lock.acquire()
    except OSError as error:
        raise GcvqaeError(f"Cannot lock {path}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                lock_file.unlink()  # safe while held: filelock starts again if the file that it locked has gone
        lock.release()
