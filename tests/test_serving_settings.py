"""The service behind a proxy, and called from other sites' pages."""

import pytest
from logs import planted_log
from servers import serving

import gcvqae
from gcvqae.serving.server import run_server

LIST = "/users/u1/recommendations"
KEY = {"X-API-Key": "sesame"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("served") / "m.gcvqae"
    gcvqae.train(planted_log(), "popular").save(path)
    options = ["--root-path", "/shop/", "--cors-origin", "https://Shop.example:443/"]
    with serving(path, *options, key="sesame") as server:
        del server.client.headers["x-api-key"]
        yield server


@pytest.mark.parametrize("prefix", ["/shop", ""])
def test_a_proxy_may_keep_the_root_path_or_take_it_off(server, prefix):
    assert server.get(f"{prefix}/health").status_code == 200
    assert [server.get(prefix + LIST, headers=key).status_code for key in ({}, KEY)] == [401, 200]
    assert server.get(f"{prefix}/openapi.json").json()["servers"] == [{"url": "/shop"}]


def test_the_page_works_under_the_root_path(server, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{server.url}/shop")
    page.fill("#key", "sesame")
    page.press("#key", "Enter")
    page.wait_for_selector("#recommended button")
    assert all(url.startswith(f"{server.url}/shop") for url in requests)


def test_only_the_named_origins_may_call(server):
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
    ours, theirs = {"Origin": "https://shop.example"}, {"Origin": "https://other.example"}
    replies = [
        server.client.options("/recommendations", headers=asking | ours),
        server.get(LIST, headers=ours),
        server.get(LIST, headers=ours | KEY),
    ]
    assert [reply.status_code for reply in replies] == [200, 401, 200]
    for reply in replies:
        assert reply.headers["access-control-allow-origin"] == ours["Origin"]
        assert "x-model-version" in reply.headers
    assert "access-control-allow-origin" not in server.get(LIST, headers=theirs | KEY).headers


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"root_path": "shop"}, "not a root path"),
        ({"cors_origins": ["shop.example"]}, "not an origin"),
        ({"cors_origins": ["https://shop.example/page"]}, "not an origin"),
        ({"cors_origins": ["*"]}, "GCVQAE_API_KEY"),
        ({"cors_origins": ["*/"]}, "GCVQAE_API_KEY"),
    ],
)
def test_bad_settings_are_refused(setting, message, tmp_path, monkeypatch):
    monkeypatch.delenv("GCVQAE_API_KEY", raising=False)
    defaults = {"root_path": "", "cors_origins": [], "keep_alive": 5, "device": None, "threads": None}
    with pytest.raises(gcvqae.GcvqaeError, match=message):
        run_server(tmp_path / "m.gcvqae", "127.0.0.1", 0, **defaults | setting)
