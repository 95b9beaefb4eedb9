"""The served page, in a real browser."""

import base64
import hashlib
import re
import shutil
import signal

import numpy as np
import pytest
from logs import planted_pairs, timed
from playwright.sync_api import expect
from servers import serving

import gcvqae

TAG = "<img src=x onerror=alert(1)>"
LONG_ID = 2**53 + 1
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The items of a cluster share one title."""
    pairs = [(int(user[1:]) or LONG_ID, item) for user, item in planted_pairs()]
    items = sorted({item for _, item in pairs})
    titles = [f"Crème {item[:2]} {TAG}" for item in items]
    catalogue = {"item_id": items, "title": titles, "brand": [f"b{len(item)}" for item in items]}
    model = gcvqae.train(timed(pairs, np.arange(len(pairs)) % 2), "ease", items=catalogue)
    model.path = model.save(tmp_path_factory.mktemp("page") / "m.gcvqae")
    return model


@pytest.fixture(scope="module")
def server(model):
    with serving(model.path) as server:
        yield server


def expect_items(page, panel, result):
    expect(page.locator(f"#{panel} .id")).to_have_text(result["item_id"])


def test_a_user_their_rules_and_a_link_that_brings_it_all_back(server, model, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(server.url)
    expect(page.locator("#recommended h2")).to_have_text("Popular")
    page.fill("#user", "900719925")
    page.click(f"#users a:text-is('{LONG_ID}'), #users bdi:text-is('{LONG_ID}')")
    expect_items(page, "recommended", model.recommend(LONG_ID))
    expect(page.locator("#timeline .id")).to_have_text(model.events(LONG_ID)["item_id"][::-1])
    expect(page.locator("#timeline h3")).to_have_text(["2020-09-14", "2020-09-13"])
    expect(page.locator("#recommended small").first).to_contain_text(f"because of Crème c0 {TAG}")

    page.select_option("#rule-kind", "except")
    page.fill("#rule", "brand=b5")
    page.press("#rule", "Enter")
    kept_out = [item for item in model.recommend(LONG_ID)["item_id"] if len(item) == 5]
    expect(page.locator("#effects h3")).to_have_text(f"Except brand=b5 keeps out {len(kept_out)} of the top 10")
    expect(page.locator("#effects .id")).to_have_text(kept_out)
    page.fill("#search", "c2-3 creme")
    page.click("#matches li:only-child button")
    page.check("#seen")
    expected = model.recommend(LONG_ID, history=["c2-3"], except_="brand=b5", include_seen=True)
    expect_items(page, "recommended", expected)

    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect_items(page, "recommended", expected)
    expect(page.locator("#cart .id")).to_have_text(["c2-3"])
    expect(page.locator("#search")).to_have_value("c2-3 creme")
    assert page.locator("img").count() == 0 and all(url.startswith(server.url) for url in requests)


def test_an_item_and_the_model(server, model, page):
    page.goto(f"{server.url}#search=c1-14")
    page.click("#matches a")
    expect(page.locator("#details dd").last).to_have_text("b5")
    expect_items(page, "similar", model.similar_items("c1-14"))
    expect_items(page, "together", model.together("c1-14"))
    expect(page.locator("#together small").first).to_have_text(
        f"in {model.together('c1-14')['support'][0]} baskets with it"
    )
    expect(page.locator("#audience a")).to_have_text(list(map(str, model.audience("c1-14")["user_id"])))
    page.click("#to-model")
    expect(page.locator("#model")).to_contain_text(f"{model.report.validation['ease']['ndcg@100']:.4f}")
    page.go_back()
    expect(page.locator("#details")).to_be_visible()


def test_it_says_what_it_cannot_find(server, page):
    page.goto(f"{server.url}#user=nobody&only=colour%3Dred&search=creme")
    expect(page.locator("#matches")).to_contain_text("The 8 most liked of 60 items")
    expect(page.locator("#timeline")).to_contain_text("does not know the user 'nobody'")
    expect(page.locator("#recommended")).to_contain_text("no column 'colour'")
    page.click("#rules button")
    expect(page.locator("#recommended h2")).to_have_text("Popular")
    page.fill("#search", "creme teapot")
    expect(page.locator("#matches")).to_have_text("No item matches.")


def test_a_double_click_changes_one_item(server, page):
    page.goto(f"{server.url}#cart=c0-1&cart=c0-2&cart=c0-3")
    page.locator("#cart button").first.hover()
    for count in (1, 2):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect(page.locator("#cart .id")).to_have_text(["c0-2", "c0-3"])
    assert page.url.endswith("#cart=c0-2&cart=c0-3")


@pytest.mark.parametrize("view", ["user=1&cart=c0-1&max_per=brand%3D2", "view=item&item=c0-1", "view=model"])
def test_nothing_is_cut_off_on_a_phone(server, page, view):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{server.url}#{view}")
    expect(page.locator("#main")).to_be_visible()
    expect(page.get_by_text("Loading…")).to_have_count(0)
    assert page.evaluate("[...document.querySelectorAll('html, .card')].every(e => e.scrollWidth <= e.clientWidth)")


def test_a_key_a_changed_model_and_a_server_that_hangs_or_stops(model, page, tmp_path):
    path, key = shutil.copy(model.path, tmp_path), "clé 鍵"
    with serving(path, key=key) as server:
        page.clock.install()
        page.goto(f"{server.url}#user=1")
        for advice, typed in (("needs its API key", "guess"), ("That key is wrong", f"  {key} ")):
            expect(page.locator("#key-advice")).to_contain_text(advice)
            page.fill("#key", typed)
            page.press("#key", "Enter")
        expect_items(page, "recommended", model.recommend(1))
        assert "cl" not in page.url.partition("#")[2]

        (tmp_path / "m.gcvqae").write_bytes(model.path.read_bytes()[:-9])
        expect(page.locator("#problem")).to_contain_text("A newer file was refused")
        forgotten = gcvqae.forget(model, 1)
        forgotten.save(path)
        expect(page.locator("#version")).to_contain_text(forgotten.checksum[:12])
        assert not page.locator("#timeline .id").count()
        expect(page.locator("#recommended h2")).to_have_text("Popular")
        expect(page.locator("#problem")).to_be_hidden()

        server.process.send_signal(signal.SIGSTOP)
        page.click("#recommended button >> nth=0")
        expect(page.locator("#recommended")).to_have_text("Loading…")
        page.clock.fast_forward(20_000)
        expect(page.locator("#recommended")).to_contain_text("no answer in 15 seconds")
        expect(page.locator("#problem")).to_contain_text("no answer")
        server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#recommended h2")).to_have_text("Recommended")

        server.process.kill()
        page.click("#recommended button >> nth=0")
        for place in ("#recommended", "#problem"):
            expect(page.locator(place)).to_contain_text("cannot be reached")


@pytest.mark.parametrize("is_pinned", [True, False])
def test_the_api_page_runs_only_the_script_that_it_pins(server, page, is_pinned):
    stand_in = """window.SwaggerUIBundle = async ({url, dom_id}) => {
        document.querySelector(dom_id).textContent = Object.keys((await (await fetch(url)).json()).paths).join(" ");
    }"""
    html = server.get("/docs").text
    if is_pinned:
        digest = base64.b64encode(hashlib.sha384(stand_in.encode()).digest()).decode()
        html = re.sub(r'(<script[^>]*integrity="sha384-)[^"]*', lambda found: found[1] + digest, html)
        page.route("**/docs", lambda route: route.fulfill(body=html, content_type="text/html"))
    answer = {"body": stand_in, "content_type": "text/javascript", "headers": {"Access-Control-Allow-Origin": "*"}}
    asked = []
    page.route(re.compile("^https:"), lambda route: asked.append(route.request.url) or route.fulfill(**answer))
    page.goto(f"{server.url}/docs")
    expect(page.locator("#api")).to_contain_text("/items/{id}/audience" if is_pinned else "has not loaded")
    assert page.evaluate("'SwaggerUIBundle' in window") == is_pinned and any(url.endswith(".js") for url in asked)
