"""The service under wrk, on loopback."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import psutil
from harness import HERE, WORK, Split, header, peer_python, row, run_peer
from speed import ALS

import gcvqae

LOAD_SECONDS, SWAP_SECONDS, SWAPS = 15, 300, 20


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


def _start_wrk(port: int, histories: list[list[Any]], seconds: int) -> subprocess.Popen[str]:
    """32 connections, each asking for the top 10 of one history after another."""
    bodies = ",".join(f"[==[{json.dumps({'history': items, 'k': 10})}]==]" for items in histories)
    (script := WORK / "load.lua").write_text(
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


def _id_histories(split: Split) -> list[list[Any]]:
    return [split.train.items.values.take(codes).to_pylist() for codes in split.history_codes(2000)]


def throughput(split: Split) -> None:
    header("server", "requests a second", "median", "99th percentile", "failed")
    if not (split.arrays / "als.npz").exists():
        run_peer("implicit", split, "fit", **ALS[split.name])
    port, script = free_port(), HERE / "peers/run_implicit.py"
    with _server(port, peer_python("implicit"), script, split.arrays, "serve", json.dumps({"port": port})):
        row("implicit ALS", *_figures(_start_wrk(port, split.history_codes(2000), LOAD_SECONDS)))
    with our_server(port := free_port(), split.model_file("hybrid")):
        row("hybrid", *_figures(_start_wrk(port, _id_histories(split), LOAD_SECONDS)))


def swaps(split: Split) -> None:
    """Every fourth new file is cut short or altered. Half are renamed into place, and half written over the old."""
    first, second, live = split.model_file("hybrid"), WORK / "other.gcvqae", WORK / "live.gcvqae"
    gcvqae.load(first).save(second, histories=False)
    shutil.copyfile(first, live)
    with our_server(port := free_port(), live) as server:
        wrk, memory, started = _start_wrk(port, _id_histories(split), SWAP_SECONDS), [], time.monotonic()
        for swap in range(SWAPS):
            content = bytearray((second if swap % 2 else first).read_bytes())
            if swap % 4 == 2:
                content[-1000] ^= 1
                content = content[: None if swap % 8 == 2 else len(content) // 2]
            (target := live if swap % 4 < 2 else WORK / "next").write_bytes(content)
            target.replace(live)
            time.sleep(max(0, started + (swap + 0.95) * SWAP_SECONDS / SWAPS - time.monotonic()))
            memory.append(round(psutil.Process(server.pid).memory_info().rss / 1e6))
        header("requests a second", "median", "99th percentile", "failed", "reloads", "MB after each swap")
        figures = _figures(wrk)
        with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
            row(*figures, re.findall(r'reloads_total\{result="(\w+)"\} (\d+)', reply.read().decode()), memory)
