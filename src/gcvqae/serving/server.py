"""Starting and stopping the service."""

import gc
import os
import signal
import socket
import sys
import threading
from pathlib import Path

import uvicorn

from gcvqae.errors import GcvqaeError
from gcvqae.serving.app import create_app
from gcvqae.serving.gate import KEY_VARIABLE, is_loopback
from gcvqae.serving.metrics import Metrics
from gcvqae.serving.watching import LiveModel, version_of
from gcvqae.support.threads import limit_threads

_SHUTDOWN_SECONDS = 30


def run_server(path: Path, host: str, port: int, device: str | None, threads: int | None) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if not key and not is_loopback(host):
        raise GcvqaeError(
            f"Serving on {host!r} would show users' lists to the network. Set {KEY_VARIABLE} to a secret."
        )
    # uvicorn finishes the requests in flight, then sends the signal again to whichever handler it found.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    gc.freeze()  # a full collection of PyTorch's own objects would stall every request
    with limit_threads(threads):
        metrics = Metrics()
        live = LiveModel(path, device, metrics)
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            raise GcvqaeError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
        # No access log: paths hold user ids.
        config = uvicorn.Config(
            create_app(live, metrics, key), access_log=False, ws="none", timeout_graceful_shutdown=_SHUTDOWN_SECONDS
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {live.current.options.name} model {version_of(live.current)} at {address}", file=sys.stderr)
        (watcher := threading.Thread(target=live.watch)).start()
        try:
            uvicorn.Server(config).run([listener])
        finally:
            live.stopped.set()
            watcher.join()
