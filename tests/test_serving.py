"""Against a real server process on loopback."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import httpx
import pyarrow as pa
import pytest
from logs import lists_by_user, planted_pairs, table
from servers import connect, ids, metric, post_head, serving, wait_until

import gcvqae
from gcvqae.serving import gate, replies, schemas
from gcvqae.serving.app import create_app
from gcvqae.serving.metrics import Metrics

TAG = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pairs = [*planted_pairs(), ("a/b ?", "c0-1"), ("a/b ?", "x/y"), ("7", "c1-1")]
    model = gcvqae.train(table(pairs, title=[f"Title {item} {TAG}" for _, item in pairs]))
    model.path = tmp_path_factory.mktemp("served") / "m.gcvqae"
    model.save(model.path)
    return model


@pytest.fixture(scope="module")
def server(model):
    with serving(model.path) as server:
        yield server


def ask_in_process(model, method, path, body=None):
    """With no server, so that a test can watch the calls that the routes make."""
    app = create_app(SimpleNamespace(current=model), Metrics(), None)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    return asyncio.run(client.request(method, path, json=body))


def test_lists_equal_the_python_api(server, model):
    assert ids(server.get("/users/u1/recommendations?k=7")) == model.recommend("u1", k=7)["item_id"]
    assert ids(server.get("/users/a%2Fb%20%3F/recommendations")) == model.recommend("a/b ?")["item_id"]
    assert ids(server.get("/users/7.0/recommendations")) == model.recommend(7)["item_id"]
    assert ids(server.get("/items/x%2Fy/similar?k=3")) == model.similar_items("x/y", 3)["item_id"]
    filtered = server.get("/users/u1/recommendations?allow=c0-1&allow=c0-2&deny=c0-2&include_seen=true")
    assert ids(filtered) == ["c0-1"]
    reply = server.post("/recommendations", json={"user_id": "u1", "history": ["c2-2", "c2-3"], "k": 4, "variety": 0.3})
    expected = model.recommend("u1", history=["c2-2", "c2-3"], k=4, variety=0.3)
    assert reply.json()["items"] == [
        {key: row[key] for key in ("item_id", "score", "rank", "title")} for row in expected
    ]
    assert reply.json()["model_version"] == reply.headers["x-model-version"] == model.checksum[:12]


def test_a_batch_equals_single_requests(server):
    wanted = [
        {"user_id": "u1", "k": 2},
        {"history": ["c3-1"]},
        {"user_id": "nobody"},
        {"user_id": "u1", "k": 5},
        {},
        {"user_id": 7},
        {"history": ["c3-1"], "allow": []},
        {"user_id": "u2", "history": ["c0-0"], "deny": ["c2-1"]},
    ]
    lists = server.post("/recommendations/batch", json={"requests": wanted}).json()["lists"]
    assert list(map(ids, lists)) == [ids(server.post("/recommendations", json=body)) for body in wanted]
    assert [found["personal"] for found in lists] == [True, True, False, True, False, True, False, True]


def test_a_long_batch_equals_the_python_api(server, model):
    users = [f"u{number % 240}" for number in range(schemas.MAX_BATCH)]
    wanted = [{"user_id": user, "k": 1000 - place % 2} for place, user in enumerate(users)]
    reply = server.post("/recommendations/batch", json={"requests": wanted})
    assert len(reply.content) > replies._JOINED_BYTES and reply.json()["model_version"] == model.checksum[:12]
    expected = lists_by_user(model.recommend(users[:240], k=1000))
    assert list(map(ids, reply.json()["lists"])) == [expected[user] for user in users]
    assert server.post("/recommendations/batch", json={"requests": []}).json()["lists"] == []


def test_lists_of_different_lengths_are_scored_apart(model):
    watched = MagicMock(wraps=model, log=model.log)
    wanted = [{"user_id": "u1", "k": 2}, {"user_id": "u2", "k": 30}, {"user_id": "u3", "k": 2}]
    ask_in_process(watched, "POST", "/recommendations/batch", {"requests": wanted}).raise_for_status()
    calls = [(call.kwargs["k"], call.args[0].to_pylist()) for call in watched.recommend.call_args_list]
    assert sorted(calls) == [(2, ["u1", "u3"]), (30, ["u2"])]


def test_a_clients_text_never_names_a_file(server, tmp_path):
    plain = ids(server.get("/users/u1/recommendations"))
    file = tmp_path / "items.csv"
    file.write_text(f"user_id,item_id\nu1,{plain[0]}\n")
    name = str(file)
    assert ids(server.post("/recommendations", json={"user_id": "u1", "deny": [name]})) == plain
    assert ids(server.get("/users/u1/recommendations", params={"allow": name})) == []
    for person in ({"history": [name]}, {"user_id": name}, {"user_id": name, "history": [name], "explain": True}):
        assert server.post("/recommendations", json=person).json()["personal"] is False
    for path in ("items/{}/similar", "items/{}/together", "items/{}/audience", "users/{}/events", "users/{}/similar"):
        assert "does not know" in server.get("/" + path.format(name)).json()["detail"]
    asked = {"user_id": name, "history": [name], "items": [name], "pairs": [{"user_id": name, "item_id": name}]}
    assert [row["known_item"] for row in server.post("/scores", json=asked).json()["scores"]] == [False, False]
    assert server.post("/explanations", json={"user_id": "u1", "item_id": name}).status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/recommendations", {"history": ["c0-1", 5], "allow": ["c0-2"], "deny": ["é"], "explain": True}),
        ("POST", "/recommendations", {"user_id": "u1", "history": ["c0-1"]}),
        ("POST", "/explanations", {"user_id": "u1", "item_id": "c0-1"}),
        ("GET", "/items/c0-1/similar?allow=c0-2&deny=c0-3", None),
    ],
)
def test_ids_reach_the_library_only_as_arrow_text(model, method, path, body):
    watched = MagicMock(wraps=model, log=model.log)
    ask_in_process(watched, method, path, body).raise_for_status()
    given = [value for call in watched.method_calls for value in (*call.args, *call.kwargs.values())]
    given = [part for value in given for part in (value.values() if isinstance(value, dict) else [value])]
    assert {type(value) for value in given} - {int, float, bool, type(None)} == {pa.StringArray}


def test_a_filter_of_unknown_ids_gets_a_note(server):
    unknown = [f"secret-{number}" for number in range(1500)]
    wanted = [{"deny": unknown}, {"allow": unknown, "deny": [1]}, {"deny": [*unknown, "c0-1"]}, {"deny": []}, {}]
    reply = server.post("/recommendations/batch", json={"requests": wanted})
    denied, both, *others = reply.json()["lists"]
    assert ["deny" in note for note in denied["notes"]] == [True]
    assert ["allow" in note for note in both["notes"]] == [True, False]
    assert not any("notes" in found for found in others) and "secret" not in reply.text
    for path in ("/items/c0-1/similar?deny=x", "/users/u1/recommendations?deny=x&explain=true"):
        assert server.get(path).json()["notes"] == denied["notes"]


def test_explanations(server, model):
    first = server.get("/users/u1/recommendations?explain=true").json()["items"][0]
    expected = model.explain(first["item_id"], user="u1")["because_of"]
    assert [reason["item_id"] for reason in first["reasons"]] == expected[:3] != []
    reasons = server.post("/explanations", json={"user_id": "u1", "item_id": first["item_id"]}).json()["reasons"]
    assert [reason["item_id"] for reason in reasons] == expected


def test_the_other_queries_equal_the_python_api(server, model):
    def assert_equal(rows, result, *names):
        assert len(rows) and [[row[name] for name in names] for row in rows] == [
            [row[name] for name in names] for row in result
        ]

    together = server.get("/items/c0-1/together?k=4&deny=c0-2").json()["items"]
    assert_equal(together, model.together("c0-1", 4, deny="c0-2"), "item_id", "score", "support", "title")
    assert_equal(
        server.get("/items/x/y/audience?k=4").json()["users"], model.audience("x/y", 4), "user_id", "score", "seen"
    )
    assert_equal(server.get("/users/u1/similar").json()["users"], model.similar_users("u1"), "user_id", "rank")
    events = server.get("/users/u1/events?k=3").json()
    assert_equal(events["events"], list(model.events("u1"))[-3:], "item_id", "title", "liked")
    assert events["total"] == 8

    asked = {
        "user_id": 7,
        "history": ["c1-2"],
        "items": ["c1-1", "gone"],
        "pairs": [{"user_id": "u0", "item_id": "c1-3"}],
    }
    scores = server.post("/scores", json=asked).json()["scores"]
    expected = [*model.score(["c1-1", "gone"], user=7, history=["c1-2"]), *model.score([("u0", "c1-3")])]
    assert_equal(scores, expected, "item_id", "score", "seen", "known_item")
    assert [row["user_id"] for row in scores] == [7, 7, "u0"]


def test_concurrent_requests_are_scored_together(server, model):
    before = metric(server, "gcvqae_batch_size_count")
    with ThreadPoolExecutor(32) as pool:
        found = list(pool.map(lambda user: server.get(f"/users/u{user}/recommendations?k=1"), range(128)))
    assert [ids(reply)[0][:2] for reply in found] == [f"c{user % 4}" for user in range(128)]
    assert metric(server, "gcvqae_batch_size_count") - before < 128


def test_limits_and_bad_requests(server):
    for path, body in (
        ("/recommendations", {"k": schemas.MAX_K + 1}),
        ("/recommendations", {"history": ["a"] * (schemas.MAX_HISTORY + 1)}),
        ("/recommendations", {"histroy": ["a"]}),
        ("/recommendations/batch", {"requests": [{}] * (schemas.MAX_BATCH + 1)}),
    ):
        assert server.post(path, json=body).status_code == 422
    as_json = {"content-type": "application/json"}
    for content in (b"{", b'{"variety": NaN}', b'{"user_id": "\\ud800"}', b"[" * 10**4, b"\xff", b"9" * 5000, b""):
        assert server.post("/recommendations", content=content, headers=as_json).status_code in (400, 422)
    assert server.post("/recommendations", content=b"{}", headers={"content-type": "text/plain"}).status_code == 422
    with connect(server) as connection:
        connection.sendall(post_head(schemas.MAX_BODY_BYTES + 1))
        assert b" 413 " in connection.recv(100)
    assert server.post("/recommendations", content=iter([b" " * 2**20] * 5), headers=as_json).status_code == 413
    assert server.get("/items/nothing/similar").status_code == 404
    assert server.get("/health", headers={"host": "rebound.example"}).status_code == 403
    with connect(server) as connection:  # as a load balancer's check does
        connection.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert b" 200 " in connection.recv(100)


def test_a_client_that_sends_all_of_a_refused_body_gets_its_reply(server):
    length = 8 * schemas.MAX_BODY_BYTES
    with connect(server) as connection:
        connection.sendall(post_head(length) + b" " * length)
        assert b" 413 " in connection.recv(100)


def test_overload_gets_503_and_passes(server):
    with ExitStack() as stalled:

        def stall_and_ask(count):
            for _ in range(count):
                stalled.enter_context(connect(server)).sendall(post_head(2))
            return server.get("/users/u1/recommendations").status_code

        assert stall_and_ask(gate.MAX_IN_FLIGHT - 10) == 200
        wait_until(lambda: stall_and_ask(5) == 503)
        assert server.get("/health").status_code == 200
    wait_until(lambda: server.get("/users/u1/recommendations").status_code == 200)


def test_logs_and_metrics_hold_no_ids(server):
    server.get("/users/secret-user/recommendations?k=0")
    server.get("/secret-user")
    server.post("/recommendations", json={"user_id": "secret-user", "history": ["secret-item"]})
    assert "secret" not in server.get("/metrics").text + server.log.read_text()
    assert metric(server, "gcvqae_requests_total") >= 3


def test_reloads_are_counted_from_zero(server):
    lines = server.get("/metrics").text.splitlines()
    assert {f'gcvqae_reloads_total{{result="{result}"}} 0.0' for result in ("swapped", "refused")} <= set(lines)


def test_tracing_gets_no_ids(model):
    trace = pytest.importorskip("opentelemetry.trace")  # older releases of FastAPI have no tracing
    provider = MagicMock()
    with patch.object(trace, "get_tracer_provider", return_value=provider):
        assert ask_in_process(model, "GET", "/users/secret-user/recommendations?deny=secret-item").status_code == 200
    assert "secret" not in str(provider.mock_calls)


def test_schemathesis(server, tmp_path):
    refusals = "[checks.negative_data_rejection]\nexpected-statuses = [400, 404, 405, 414, 422, 431]"
    (tmp_path / "schemathesis.toml").write_text(refusals)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    done = subprocess.run([*command, "--max-examples=10", "--seed=1"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    assert "Tested: 16" in done.stdout


def test_the_model_is_swapped_under_load_and_a_damaged_file_is_not(model, tmp_path):
    path, other = Path(shutil.copy(model.path, tmp_path)), gcvqae.train(table([("u1", "a"), ("u2", "b")]), "popular")
    with serving(path) as server, ThreadPoolExecutor(3) as pool:
        stop = threading.Event()

        def load():
            seen = set()
            while not stop.is_set():
                reply = server.get("/users/u1/recommendations?k=1")
                seen.add((reply.headers["x-model-version"], *ids(reply)))
            return seen

        clients = [pool.submit(load) for _ in range(3)]
        try:
            path.write_bytes(path.read_bytes()[:-9])
            wait_until(lambda: server.get("/health").json()["reload_error"])
            assert server.get("/health").json()["model_version"] == model.checksum[:12]
            other.save(path)
            wait_until(lambda: server.get("/health").json()["model"] == "popular")
            time.sleep(0.3)
        finally:
            stop.set()
        seen = set.union(*(client.result() for client in clients))
        assert seen == {(model.checksum[:12], *model.recommend("u1", k=1)["item_id"]), (other.checksum[:12], "b")}
        assert server.get("/health").json()["reload_error"] is None and "Keeping model" in server.log.read_text()


def test_a_key_guards_the_data_and_sigterm_finishes_requests(model):
    with serving(model.path, "--keep-alive", "600", key="open sesame") as server:
        del server.client.headers["x-api-key"]
        for path in ("/users/u1/recommendations", "/items", "/metrics"):
            keys = {}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer open sesame"}
            assert [server.get(path, headers=key).status_code for key in keys] == [401, 401, 200]
        for path in ("/users", "/users/u1/events", "/items/c0-1/audience", "/model"):
            assert server.get(path).status_code == 401
        with connect(server) as connection, connect(server):  # a silent connection is not waited for
            body = json.dumps({"user_id": "u1"}).encode()
            connection.sendall(post_head(len(body), "X-API-Key: open sesame") + body[:3])
            assert server.get("/health").status_code == 200
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "Finishing the requests" in server.log.read_text())
            time.sleep(0.2)
            connection.sendall(body[3:])
            assert b" 200 " in connection.recv(100)
            assert server.process.wait(20) == 0
        assert len(server.log.read_text().splitlines()) == 2
