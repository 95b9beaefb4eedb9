"""The model being served, which follows its file."""

import logging
import threading
from pathlib import Path

from gcvqae.errors import GcvqaeError
from gcvqae.recommender import Recommender, load
from gcvqae.serving.metrics import Metrics

_POLL_SECONDS = 0.2
_FIRST_RETRY_POLLS, _LAST_RETRY_POLLS = 10, 1500
logger = logging.getLogger("gcvqae.serving")


def version_of(model: Recommender) -> str:
    return str(model.checksum)[:12]


class LiveModel:
    def __init__(self, path: Path, device: str | None, metrics: Metrics) -> None:
        self.path, self.device, self.metrics = path, device, metrics
        self.error: str | None = None
        self.stopped, self.stamp = threading.Event(), self._stamp()
        self._swap_in()

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _swap_in(self) -> None:
        model = load(self.path, self.device)
        model.warm_up()
        self.current = model
        self.metrics.model.clear()
        self.metrics.model.labels(model.options.name, version_of(model)).set(1)

    def watch(self) -> None:
        """Until stopped. A file is read once it has stayed the same for one poll, since a copy takes time."""
        previous = self.stamp
        polls, retry_at = 0, _FIRST_RETRY_POLLS
        while not self.stopped.wait(_POLL_SECONDS):
            stamp = self._stamp()
            polls += 1
            if stamp == previous != self.stamp:
                self.stamp = stamp
                polls, retry_at = 0, _FIRST_RETRY_POLLS
                self._reload(is_retry=False)
            elif self.error and stamp == self.stamp and polls >= retry_at:
                # The file may be sound, and the server short of memory or, in a flood of connections, of files.
                polls, retry_at = 0, min(2 * retry_at, _LAST_RETRY_POLLS)
                self._reload(is_retry=True)
            previous = stamp

    def _reload(self, is_retry: bool) -> None:
        try:
            self._swap_in()
        except Exception as error:  # whatever is wrong with the new file, the old model goes on
            reason = str(error) if isinstance(error, GcvqaeError) else type(error).__name__
            self.error = reason.replace(str(self.path), self.path.name)
            if not is_retry:
                logger.warning("Keeping model %s. %s", version_of(self.current), self.error)
                self.metrics.reloads.labels("refused").inc()
        else:
            self.error = None
            logger.info("Now serving model %s.", version_of(self.current))
            self.metrics.reloads.labels("swapped").inc()
