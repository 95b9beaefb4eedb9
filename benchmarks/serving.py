"""The service under load, on loopback."""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

import numpy as np
import psutil
from harness import HERE, WORK, Split, header, peer_python, row, run_peer, timed
from speed import ALS

import gcvqae
from gcvqae.serving import schemas

LOAD_SECONDS, SWAP_SECONDS, SWAPS = 10, 300, 20
HEAVY_SECONDS, HEAVY_CONNECTIONS = 5, 2


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def _server(port: int, *command: Any) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/openapi.json"):
                    break
                time.sleep(0.1)
            yield process
        finally:
            process.terminate()


def our_server(port: int, path: Path) -> Any:
    return _server(port, sys.executable, "-m", "gcvqae", "serve", path, "--port", port)


def _start_wrk(port: int, people: list[dict[str, Any]], seconds: int) -> subprocess.Popen[str]:
    """32 connections, each asking for the top 10 of one history or user after another."""
    bodies = ",".join(f"[==[{json.dumps(person | {'k': 10})}]==]" for person in people)
    script = WORK / "load.lua"
    script.write_text(
        f"local bodies, n = {{{bodies}}}, 0\nfunction request() n = n % #bodies + 1\n"
        'return wrk.format("POST", "/recommendations", {["Content-Type"] = "application/json"}, bodies[n]) end'
    )
    command = [
        "wrk",
        "-t1",
        "-c32",
        f"-d{seconds}s",
        "--latency",
        "--timeout=5s",
        "-s",
        script,
        f"http://127.0.0.1:{port}",
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def _figures(wrk: subprocess.Popen[str]) -> list[Any]:
    output = wrk.communicate()[0]
    failed = sum(map(int, re.findall(r"(?:connect|read|write|timeout|responses:) (\d+)", output)))
    return [*(re.findall(rf"{label}\s+(\S+)", output)[-1] for label in ("Requests/sec:", "50%", " 99%")), failed]


def _id_histories(split: Split) -> list[dict[str, Any]]:
    return [{"history": split.train.items.values.take(codes).to_pylist()} for codes in split.history_codes(2000)]


def throughput(split: Split) -> None:
    header(
        "server", "asked with", "requests a second", "median", "99th percentile", "failed", "MB at first", "MB after"
    )
    if not (split.arrays / "als.npz").exists():
        run_peer("implicit", split, "fit", **ALS[split.name])
    users, script = list(range(0, len(split.train.users), 10)), HERE / "peers/run_implicit.py"
    for name, index in (("implicit ALS", False), ("implicit ALS, with an index", True)):
        settings = {"port": free_port(), "index": index}
        with _server(
            settings["port"], peer_python("implicit"), script, split.arrays, "serve", json.dumps(settings)
        ) as server:
            _load_rows(
                name, server, settings["port"], [{"history": items} for items in split.history_codes(2000)], users
            )
    for name in ("hybrid", "sparse-ease"):
        port = free_port()
        with our_server(port, split.model_file(name)) as server:
            _load_rows(name, server, port, _id_histories(split), split.train.users.values.take(users).to_pylist())


def _load_rows(
    name: str, server: subprocess.Popen[bytes], port: int, histories: list[dict[str, Any]], users: Any
) -> None:
    for kind, people in (("a history", histories), ("a stored user", [{"user_id": user} for user in users])):
        at_first = _megabytes(server)
        row(name, kind, *_figures(_start_wrk(port, people, LOAD_SECONDS)), at_first, _megabytes(server))


def _megabytes(server: subprocess.Popen[bytes]) -> int:
    return round(psutil.Process(server.pid).memory_info().rss / 1e6)


def swaps(split: Split) -> None:
    """Every fourth new file is cut short or altered. Half are renamed into place, and half written over the old."""
    first, second, live = split.model_file("hybrid"), WORK / "other.gcvqae", WORK / "live.gcvqae"
    gcvqae.load(first).save(second, histories=False)
    shutil.copyfile(first, live)
    port = free_port()
    with our_server(port, live) as server:
        wrk, memory, started = _start_wrk(port, _id_histories(split), SWAP_SECONDS), [], time.monotonic()
        for swap in range(SWAPS):
            content = bytearray((second if swap % 2 else first).read_bytes())
            if swap % 4 == 2:
                content[-1000] ^= 1
                content = content[: None if swap % 8 == 2 else len(content) // 2]
            target = live if swap % 4 < 2 else WORK / "next"
            target.write_bytes(content)
            target.replace(live)
            time.sleep(max(0, started + (swap + 0.95) * SWAP_SECONDS / SWAPS - time.monotonic()))
            memory.append(_megabytes(server))
        header("requests a second", "median", "99th percentile", "failed", "reloads", "MB after each swap")
        figures = _figures(wrk)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            row(*figures, re.findall(r'reloads_total\{result="(\w+)"\} (\d+)', reply.read().decode()), memory)


Call = tuple[str, bytes | None]  # a path, and a body to post


def _post(path: str, body: Any) -> Call:
    return path, json.dumps(body, separators=(",", ":")).encode()


def _status(connection: HTTPConnection, call: Call) -> int:
    path, body = call
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    while response.read(2**16):
        pass
    return response.status


def _heavy_calls(items: list[Any]) -> dict[str, Call]:
    """Each is at a limit of the service, or has as many bytes as a body may."""

    def ids(count: int, start: int = 0) -> list[str]:
        return [str(item) for item in islice(cycle(items), start, start + count)]

    def batch(requests: Any) -> Call:
        return _post("/recommendations/batch", {"requests": list(requests)})

    room = schemas.MAX_BODY_BYTES - 100
    places = range(schemas.MAX_BATCH)
    share = (room // len(places) - 50) // (max(len(str(item)) for item in items) + 3)
    longest = {"history": ids(schemas.MAX_HISTORY), "k": schemas.MAX_K}
    filters = {"allow": ids(schemas.MAX_FILTER), "deny": ids(100) * (schemas.MAX_FILTER // 100)}
    return {
        "batch of invalid ids": batch({"history": [None] * (room // len(places) // 5 - 10)} for _ in places),
        "body of empty arrays": batch([[]] * (room // 3)),
        "batch of numbers": batch({"deny": [1] * schemas.MAX_FILTER, "k": 0} for _ in range(20)),
        "body of short strings": _post("/recommendations", {"history": ["ab"] * (room // 5)}),
        "body of unknown keys": _post("/recommendations", dict.fromkeys(range(room // 11), 0)),
        "query of unknown names": ("/users/1/recommendations?" + "&".join(map(str, range(12_000))), None),
        "query of denied ids": ("/users/1/recommendations?" + "deny=1&" * 9000, None),
        "full batch, long histories": batch({"history": ids(share, at), "k": schemas.MAX_K} for at in places),
        "full batch, long filters": batch(
            {"history": ids(1), "deny": ids(share - 2, at), "k": schemas.MAX_K} for at in places
        ),
        "longest history and filters": _post("/recommendations", longest | filters),
        "longest explanation": _post("/recommendations", longest | {"explain": True}),
    }


def _repeat(port: int, call: Call, stop: threading.Event) -> list[int]:
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        statuses = []
        while not stop.is_set():
            statuses.append(_status(connection, call))
        return statuses


def _waits_beside(port: int, cheap: list[Call], heavy: list[Call]) -> tuple[list[float], list[int]]:
    """The cheap requests' milliseconds, until every heavy one is answered, and the heavy ones' statuses."""
    stop, waits = threading.Event(), []
    deadline = time.monotonic() + HEAVY_SECONDS
    with ThreadPoolExecutor() as pool, closing(HTTPConnection("127.0.0.1", port)) as connection:
        senders = [pool.submit(_repeat, port, call, stop) for call in heavy]
        try:
            for call in cycle(cheap):
                status, seconds = timed(_status, connection, call)
                assert status == 200, status
                waits.append(1000 * seconds)
                time.sleep(0.01)
                if time.monotonic() > deadline:
                    stop.set()
                    if all(sender.done() for sender in senders):
                        break
        finally:
            stop.set()
    return waits, [status for sender in senders for status in sender.result()]


def fairness(split: Split) -> None:
    """How long a cheap request takes while another client sends the heaviest that the limits allow."""
    items = split.train.items.values.to_pylist()
    cheap = [_post("/recommendations", {"history": person["history"][:50]}) for person in _id_histories(split)[:3]]
    cheap.append((f"/items/{quote(str(items[0]), safe='')}/similar", None))
    loads = {"nothing": []} | {name: [call] * HEAVY_CONNECTIONS for name, call in _heavy_calls(items).items()}
    header("beside", "answered", "status", "cheap: median ms", "99th percentile", "longest", "server's MB")
    port = free_port()
    with our_server(port, split.model_file("hybrid")) as server:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            _status(connection, cheap[-1])  # the first such query builds an index
        for name, heavy in loads.items():
            waits, statuses = _waits_beside(port, cheap, heavy)
            figures = (round(wait) for wait in np.percentile(waits, [50, 99, 100]))
            row(name, len(statuses), ", ".join(map(str, set(statuses))), *figures, _megabytes(server))
