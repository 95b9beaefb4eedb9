"""Starting and stopping the service."""

import asyncio
import gc
import os
import re
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server.embed.asyncio import Server
from starlette.types import ASGIApp

from gcvqae.errors import GcvqaeError, GcvqaeWarning
from gcvqae.serving.app import create_app
from gcvqae.serving.gate import KEY_VARIABLE, is_loopback
from gcvqae.serving.metrics import Metrics
from gcvqae.serving.watching import LiveModel, logger, version_of
from gcvqae.support.places import Place
from gcvqae.support.threads import limit_threads

try:
    from uvloop import run as _run_loop
except ImportError:  # it has no build for Windows
    from asyncio import run as _run_loop

MAX_CONNECTIONS = 8192
MAX_HEAD_BYTES = 80 * 2**10  # the longest URL that Granian takes, and 16 KiB of headers
_SHUTDOWN_SECONDS = 30
_SWITCH_SECONDS = 0.0005  # a light request may wait this long for the GIL many times over; Python's default is 5 ms
_LOGGING = {
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "generic"}},
    "loggers": {
        "_granian": {"handlers": ["stderr"], "propagate": False},
        logger.name: {"handlers": ["stderr"], "level": "INFO", "propagate": False},
    },
}


def run_server(
    path: Place,
    host: str,
    port: int,
    *,
    root_path: str,
    cors_origins: Sequence[str],
    keep_alive: int,
    device: str | None,
    threads: int | None,
    deny: Place | None = None,
) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if not key and not is_loopback(host):
        raise GcvqaeError(
            f"Serving on {host!r} would show users' lists to the network. Set {KEY_VARIABLE} to a secret."
        )
    root_path = _checked_root_path(root_path)
    cors_origins = [_checked_origin(origin) for origin in cors_origins]
    if not key and "*" in cors_origins:
        raise GcvqaeError(f"The origin * would show users' lists to any web page. Set {KEY_VARIABLE} to a secret.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # while the model loads, there is nothing to finish
    warnings.simplefilter("ignore", GcvqaeWarning)  # a reply carries these as notes
    _set_file_limit()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # a full collection of all that was imported would stall every request
    gc.set_threshold(100_000)  # which bounds each pause, and the garbage between two
    with limit_threads(threads):
        metrics = Metrics()
        live = LiveModel(path, device, metrics, deny)
        app = create_app(live, metrics, key, root_path, cors_origins)
        address, port = _free_address(host, port)
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        greeting = f"Serving {live.current.options.name} model {version_of(live.current)} at {url}"
        server = _http_server(app, address, port, keep_alive)
        watcher = threading.Thread(target=live.watch)
        watcher.start()
        try:
            stopped_by = _run_loop(_serve_until_signalled(server, greeting))
        finally:
            live.stopped.set()
            watcher.join()
    if stopped_by == signal.SIGINT:
        raise KeyboardInterrupt


def _checked_root_path(given: str) -> str:
    root_path = given.rstrip("/")
    if not re.fullmatch(r"(/[\w.~-]+)*", root_path):
        raise GcvqaeError(f"{given!r} is not a root path. Write one like /shop/recommender.")
    return root_path


def _checked_origin(given: str) -> str:
    """As a browser spells it, since any other spelling would match nothing, in silence."""
    origin = re.sub(r"^(http://.+):80$|^(https://.+):443$", r"\1\2", given.lower().removesuffix("/"))
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/?#*,\s]+", origin):
        raise GcvqaeError(f"{given!r} is not an origin. Write one like https://shop.example.")
    return origin


def _set_file_limit() -> None:
    """Granian accepts connections up to the limit on open files, which is often 1,024 or else a million."""
    if sys.platform == "win32":
        return
    import resource

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    soft = MAX_CONNECTIONS if hard == resource.RLIM_INFINITY else min(MAX_CONNECTIONS, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _free_address(host: str, port: int) -> tuple[str, int]:
    """Granian would share a port with a server that is already there, and does not say which one 0 picked."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[:2]
    except OSError as error:
        raise GcvqaeError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error


def _http_server(app: ASGIApp, address: str, port: int, keep_alive: int) -> Server:
    """The embedded form runs in this process. It keeps no access log, whose paths would hold user ids."""
    return Server(
        app,
        address,
        port,
        interface=Interfaces.ASGINL,
        http=HTTPModes.http1,  # the limits below do not bind HTTP/2
        websockets=False,
        backlog=2048,
        backpressure=MAX_CONNECTIONS,  # never reached: it cannot tell who has the key, so the gate sheds load
        # One clock runs until a request's head is whole, so it ends silent, trickling and idle connections alike.
        http1_settings=HTTP1Settings(header_read_timeout=1000 * keep_alive, max_buffer_size=MAX_HEAD_BYTES),
        log_level=LogLevels.error,
        log_dictconfig=_LOGGING,
    )


async def _serve_until_signalled(server: Server, greeting: str) -> int:
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda caught, _: loop.call_soon_threadsafe(signals.put_nowait, caught))
    serving = asyncio.create_task(server.serve())
    while not serving.done() and not _is_listening(server):
        await asyncio.sleep(0.01)
    if not serving.done():
        print(greeting, file=sys.stderr)
    signalled = asyncio.create_task(signals.get())
    await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
    if serving.done():
        raise GcvqaeError(f"The HTTP server stopped: {serving.exception()}")

    server.stop()
    logger.info("Finishing the requests in flight.")
    signalled_again = asyncio.create_task(signals.get())
    await asyncio.wait([serving, signalled_again], timeout=_SHUTDOWN_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if not serving.done():
        logger.warning("Stopping with requests unanswered.")
        loop.set_exception_handler(lambda *_: None)  # Granian prints a traceback when it is cancelled
    return signalled.result()


def _is_listening(server: Server) -> bool:
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.bind_addr, server.bind_addr)
    with suppress(ConnectionRefusedError), socket.create_connection((address, server.bind_port)):
        return True
    return False
