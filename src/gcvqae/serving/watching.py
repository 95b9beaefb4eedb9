"""The model being served and its standing deny list, which follow their files."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from gcvqae.data.ids import UNKNOWN
from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.recommender import Recommender, load
from gcvqae.scoring.filters import read_filter
from gcvqae.serving.metrics import Metrics
from gcvqae.support.places import BucketPath, Place

_POLL_SECONDS = 0.2
_POLLS_PER_REQUEST = 10  # a bucket charges for each
_FIRST_RETRY_POLLS, _LAST_RETRY_POLLS = 10, 1500
logger = logging.getLogger("gcvqae.serving")


def version_of(model: Recommender) -> str:
    return str(model.checksum)[:12]


class _WatchedFile:
    """It is read once it has stayed the same for one poll, since a copy takes time."""

    def __init__(self, path: Place, read: Callable[[], None], on_change: Callable[[str | None], None]) -> None:
        """`on_change` is told why a changed file was refused, or None if it was taken."""
        self.path, self.read, self.on_change = path, read, on_change
        self.error: str | None = None
        self.stamp = self.previous = self._stamp()
        self.polls, self.retry_at = 0, _FIRST_RETRY_POLLS
        read()

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            if isinstance(self.path, BucketPath):
                return self.path.stat()
            status = self.path.stat()
        except OSError, GcvqaeError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def poll(self) -> None:
        self.polls += 1
        if isinstance(self.path, BucketPath) and self.polls % _POLLS_PER_REQUEST:
            return
        stamp = self._stamp()
        if stamp == self.previous != self.stamp:
            self.stamp = stamp
            self.polls, self.retry_at = 0, _FIRST_RETRY_POLLS
            self._reread(is_retry=False)
        elif self.error and stamp == self.stamp and self.polls >= self.retry_at:
            # The file may be sound, and the server short of memory or, in a flood of connections, of files.
            self.polls, self.retry_at = 0, min(2 * self.retry_at, _LAST_RETRY_POLLS)
            self._reread(is_retry=True)
        self.previous = stamp

    def _reread(self, is_retry: bool) -> None:
        try:
            self.read()
            self.error = None
        except Exception as error:  # whatever is wrong with the new file, what the old one held goes on
            reason = str(error) if isinstance(error, GcvqaeError) else type(error).__name__
            self.error = reason.replace(str(self.path), self.path.name)
        if not (self.error and is_retry):
            self.on_change(self.error)


class LiveModel:
    def __init__(self, path: Place, device: str | None, metrics: Metrics, deny: Place | None = None) -> None:
        self.path, self.device, self.metrics = path, device, metrics
        self.stopped = threading.Event()
        self._denied: Any = None  # kept as ids, for the models to come
        self._files = [_WatchedFile(path, self._swap_in, self._report_swap)]
        if deny is not None:
            self._files.append(_WatchedFile(deny, lambda: self._read_denied(deny), self._report_denied))

    @property
    def error(self) -> str | None:
        return " ".join(file.error for file in self._files if file.error) or None

    def watch(self) -> None:
        """Until stopped."""
        while not self.stopped.wait(_POLL_SECONDS):
            for file in self._files:
                file.poll()

    def _swap_in(self) -> None:
        model = load(self.path, self.device)
        model.warm_up()
        self.current = model if self._denied is None else model.denying(self._denied)
        self.metrics.model.clear()
        self.metrics.model.labels(model.options.name, version_of(model)).set(1)

    def _read_denied(self, path: Place) -> None:
        denied = read_filter(path, self.current.resolver)
        self.current, self._denied = self.current.denying(denied), denied
        items = denied.items if isinstance(denied, Log) else denied.to_pylist()
        if len(items) and (self.current.catalogue.ids.find(items) == UNKNOWN).all():
            logger.warning("The model knows none of the items in %s, so none is denied.", path.name)

    def _report_swap(self, error: str | None) -> None:
        if error:
            logger.warning("Keeping model %s. %s", version_of(self.current), error)
        else:
            logger.info("Now serving model %s.", version_of(self.current))
        self.metrics.reloads.labels("refused" if error else "swapped").inc()

    def _report_denied(self, error: str | None) -> None:
        if error:
            logger.warning("Keeping the deny list as it was. %s", error)
        else:
            logger.info("Now using the changed deny list.")
