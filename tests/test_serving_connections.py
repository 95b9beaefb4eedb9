"""What a client with no key can do to a server that has one."""

import resource
import selectors
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest
from logs import planted_log
from servers import connect, post_head, serving, wait_until

import gcvqae
from gcvqae.serving import server as service

LIST = "/users/u1/recommendations"
HARD_FILE_LIMIT = 1200


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "m.gcvqae"
    gcvqae.train(planted_log(), "popular").save(path)
    return path


@pytest.fixture(scope="module")
def server(model_file):
    limit_files = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (1024, {HARD_FILE_LIMIT}))"
    hurry = "from gcvqae.serving import requests; requests.BODY_SECONDS = 0.5"
    with serving(model_file, "--keep-alive", "2", key="sesame", before=f"{limit_files}; {hurry}") as server:
        yield server


@pytest.fixture
def crowd(server):
    """Opens connections that send the same bytes, and then nothing."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with ExitStack() as stack:

        def gather(count, sent=b""):
            connections = [stack.enter_context(connect(server)) for _ in range(count)]
            for connection in connections:
                connection.sendall(sent)
            return connections

        yield gather


def read_to_end(connection):
    received = b""
    with suppress(ConnectionError):
        for piece in iter(lambda: connection.recv(2**16), b""):
            received += piece
    return received


def fresh_get(server, path):
    return httpx.get(server.url + path, headers=server.client.headers, timeout=30, trust_env=False)


def test_silent_connections_past_the_usual_file_limit_keep_nobody_out(server, crowd):
    silent = crowd(1030)
    assert fresh_get(server, LIST).status_code == 200
    if psutil.LINUX:
        assert psutil.Process(server.process.pid).rlimit(psutil.RLIMIT_NOFILE)[0] == HARD_FILE_LIMIT
    assert {read_to_end(connection) for connection in silent} == {b""}


def test_a_request_and_a_new_model_outlast_silent_connections_that_take_every_file(server, crowd, model_file):
    newer = gcvqae.train(planted_log(seed=1), "popular")
    crowd(HARD_FILE_LIMIT + 50)
    newer.save(model_file)
    assert fresh_get(server, LIST).status_code == 200
    wait_until(lambda: fresh_get(server, "/health").json()["model_version"] == newer.checksum[:12])


def test_a_trickled_header_is_cut(server):
    with connect(server) as connection, suppress(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        deadline = time.monotonic() + 30
        with selectors.DefaultSelector() as selector:
            selector.register(connection, selectors.EVENT_READ)
            while not selector.select(0.1):
                assert time.monotonic() < deadline
                connection.sendall(b"a")


def test_a_long_header_or_url_is_cut(server):
    with connect(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"GET /health HTTP/1.1\r\nX-Long: " + b"a" * 2**26)
    for path, header, status in ((65_000, 8000, b"200"), (66_000, 0, b"414"), (0, 2 * service.MAX_HEAD_BYTES, b"431")):
        with connect(server) as connection:
            with suppress(ConnectionError):
                connection.sendall(b"GET /health?%b HTTP/1.1\r\nX-Long: %b\r\n\r\n" % (b"a" * path, b"a" * header))
            assert connection.recv(100).split()[1] == status


def test_a_port_in_use_is_refused_and_not_shared(server):
    with pytest.raises(gcvqae.GcvqaeError, match="Cannot listen"):
        service._free_address("127.0.0.1", httpx.URL(server.url).port)


@pytest.mark.parametrize(("start", "status"), [(b"GET /health", b"200"), (b"POST /recommendations", b"401")])
def test_unfinished_bodies_without_the_key_are_not_waited_for(server, crowd, start, status):
    stalled = crowd(520, start + b" HTTP/1.1\r\nHost: a\r\nContent-Length: 4000000\r\n\r\n{")
    assert fresh_get(server, LIST).status_code == 200
    assert {read_to_end(connection).split()[1] for connection in stalled} == {status}


@pytest.mark.parametrize(("key", "answered"), [(b"sesame", 3), (b"wrong", 1)])
def test_only_the_key_keeps_a_connection_open(server, crowd, key, answered):
    request = b"GET /health HTTP/1.1\r\nHost: a\r\nX-API-Key: %b\r\n" % key
    (connection,) = crowd(1, (request + b"\r\n") * 2 + request + b"Connection: close\r\n\r\n")
    assert read_to_end(connection).count(b"200 OK") == answered


def test_a_slow_body_with_the_key_gets_408(server, crowd):
    (connection,) = crowd(1, post_head(100, "X-API-Key: sesame") + b"{")
    assert b" 408 " in connection.recv(100)
