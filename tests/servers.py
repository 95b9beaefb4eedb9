"""A real server process on loopback, and ways to talk to it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
from prometheus_client.parser import text_string_to_metric_families


@contextmanager
def serving(path, *options, key=None, before=""):
    """`before` is Python for the server's process to run first. The client sends the key."""
    program = f"{before}\nfrom gcvqae.cli import main\nmain()"
    command = [sys.executable, "-c", program, "serve", path, "--port", "0", *options]
    environment = os.environ | {"GCVQAE_API_KEY": key or ""}
    headers = {"X-API-Key": key.encode()} if key else {}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "server.log")
        with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process:
            try:
                wait_until(lambda: "http://" in log.read_text() or process.poll() is not None)
                assert process.poll() is None, log.read_text()
                url = "http://" + log.read_text().split("http://")[1].split()[0]
                # A server that is slow to get a core may close an idle connection just as it is used again.
                limits = httpx.Limits(keepalive_expiry=0.5)
                with httpx.Client(base_url=url, headers=headers, timeout=60, limits=limits, trust_env=False) as client:
                    yield SimpleNamespace(
                        url=url, process=process, log=log, client=client, get=client.get, post=client.post
                    )
            finally:
                process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=30)


def post_head(length, *headers):
    lines = ["POST /recommendations HTTP/1.1", "Host: localhost", "Content-Type: application/json", *headers]
    return "\r\n".join([*lines, f"Content-Length: {length}", "", ""]).encode()


def metric(server, name):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def ids(reply):
    found = reply if isinstance(reply, dict) else reply.raise_for_status().json()
    return [item["item_id"] for item in found["items"]]
