"""Heavy requests leave room for cheap ones. These tests check order; the `fairness` benchmark has the times."""

import asyncio
import json
import threading
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest
from fastapi import HTTPException
from logs import planted_pairs, table

import gcvqae
from gcvqae.serving import answers, batching, lanes, parsing, requests, schemas
from gcvqae.serving.app import create_app
from gcvqae.serving.metrics import Metrics

BATCH = "/recommendations/batch"
FULL_BATCH = {"requests": [{"user_id": "u1", "k": schemas.MAX_K}] * schemas.MAX_BATCH}
CHEAP = [
    "/users/u2/recommendations",
    "/users/u2/recommendations?explain=true",
    "/items/c0-2/similar",
    "/items?q=c0",
]


@pytest.fixture(scope="module")
def model():
    everything = {("collector", item) for _, item in planted_pairs()}
    return gcvqae.train(table([*planted_pairs(), *sorted(everything)]), "sparse-ease")


@pytest.fixture
def client(model):
    app = create_app(SimpleNamespace(current=model), Metrics(), None)
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


class Stall:
    """Stands in for a function, and holds its first call until the block ends."""

    def __init__(self, module, name):
        self.function, self.patch = getattr(module, name), patch.object(module, name, self)
        self.reached, self.released = threading.Event(), threading.Event()
        self.calls = []

    def __call__(self, *arguments, **keywords):
        self.calls.append(arguments)
        if not self.reached.is_set():
            self.reached.set()
            assert self.released.wait(20)
        return self.function(*arguments, **keywords)

    def __enter__(self):
        self.patch.start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.patch.stop()

    async def begin(self, request):
        task = asyncio.ensure_future(request)
        assert await asyncio.to_thread(self.reached.wait, 20)
        return task


@pytest.mark.parametrize(
    ("stalled", "path", "body", "status"),
    [
        ((requests, "parse"), BATCH, {"requests": [{"history": [None] * 1000}] * 256}, 422),
        ((answers, "lists"), BATCH, FULL_BATCH, 200),
        ((answers, "lists"), "/recommendations", {"deny": ["c0-1"] * 5000}, 200),
        ((answers, "reasons"), "/recommendations", {"history": ["c0-1"] * 200, "explain": True}, 200),
        ((answers, "reasons"), "/explanations", {"user_id": "collector", "item_id": "c0-1"}, 200),
    ],
    ids=["invalid batch", "full batch", "long filter", "long history explained", "long stored history explained"],
)
def test_cheap_requests_pass_a_heavy_one(client, stalled, path, body, status):
    async def ask():
        with Stall(*stalled) as stall:
            heavy = await stall.begin(client.post(path, json=body))
            assert [(await client.get(cheap)).status_code for cheap in CHEAP] == [200] * len(CHEAP)
            assert not heavy.done()
        assert (await heavy).status_code == status

    asyncio.run(ask())


def test_batches_are_scored_in_slices_and_take_turns(model):
    async def ask():
        batcher = batching.Batcher(lanes.Lanes().heavy_lists, lambda size: None)
        with Stall(answers, "lists") as stall:
            full = await stall.begin(batcher.lists(model, schemas.BatchRequest(**FULL_BATCH).requests))
            other = asyncio.ensure_future(batcher.lists(model, [schemas.ListRequest(k=999)]))
            await asyncio.sleep(0)
            stall.released.set()
            await asyncio.gather(full, other)
        return [sum(request.k for request in group) for _, group in stall.calls]

    sizes = asyncio.run(ask())
    assert sizes.index(999) == 1 and max(sizes) <= batching.SLICE_IDS


def test_heavy_work_waits_for_the_light_job_that_is_running():
    async def work():
        every, order, finish = lanes.Lanes(), [], threading.Event()
        light = asyncio.ensure_future(every.light_lists.run(lambda: finish.wait(20) and order.append("light")))
        heavy = asyncio.ensure_future(every.heavy_lists.run(order.append, "heavy"))
        await asyncio.wait([heavy], timeout=0.2)
        finish.set()
        await asyncio.gather(light, heavy)
        return order

    assert asyncio.run(work()) == ["light", "heavy"]


def test_heavy_work_in_hand_is_bounded_and_leaves_light_work_its_room(client):
    batch = {"requests": [{}] * schemas.MAX_BATCH}

    async def ask():
        with Stall(answers, "lists") as stall:
            batches = [await stall.begin(client.post(BATCH, json=batch)) for _ in range(5)]
            await asyncio.wait(batches, timeout=20, return_when=asyncio.FIRST_COMPLETED)
            assert (await client.get(CHEAP[0])).status_code == 200
        statuses = [reply.status_code for reply in await asyncio.gather(*batches)]
        return sorted(statuses), (await client.post(BATCH, json=batch)).status_code

    assert asyncio.run(ask()) == ([200] * 4 + [503], 200)


def test_checking_stops_at_the_first_error():
    wrong = {"history": [None] * 100, "allow": [None] * 100}
    with pytest.raises(ValueError) as one:
        schemas.ListRequest.model_validate({"history": [None], "allow": [None]})
    with pytest.raises(ValueError) as many:
        schemas.BatchRequest.model_validate({"requests": [wrong] * 100})
    assert many.value.error_count() == one.value.error_count()


@pytest.mark.parametrize(
    "body",
    [{"requests": [[]] * 10**5}, dict.fromkeys(range(10**5)), {"requests": [{"deny": ['\\"}'] * 300_000}]}],
    ids=["arrays", "keys", "strings"],
)
def test_a_body_that_no_request_could_be_is_refused_unparsed(body):
    content = json.dumps(body).encode()
    with patch.object(parsing.json, "loads") as loads, pytest.raises(HTTPException) as refusal:
        parsing.parse(schemas.BatchRequest, content, lambda: None)
    assert refusal.value.status_code == 422 and not loads.called


def test_the_largest_valid_bodies_are_parsed_with_pauses():
    awkward = ["[{:}", "\\", '\\"[', '"', "é,"]
    ids = awkward * (schemas.MAX_FILTER // len(awkward))
    settings = {"user_id": "u", "k": 1, "include_seen": True, "variety": 0.5}
    settings |= {"only": ["a=1"], "except": ["b=2", "c=3"], "max_per": ["d=4"]}
    longest = settings | {"history": ids[: schemas.MAX_HISTORY], "allow": ids, "deny": ids}
    short = settings | {"history": [], "allow": [], "deny": []}
    body = {"requests": [longest, *[short] * (schemas.MAX_BATCH - 1)]}
    pauses = []
    batch = parsing.parse(schemas.BatchRequest, json.dumps(body).encode(), lambda: pauses.append(None))
    assert batch.model_dump(by_alias=True) == body
    assert len(pauses) >= 3 * schemas.MAX_BATCH  # each request's k is read, it is built, and it is checked


def test_a_query_of_many_names_is_refused_unchecked(client):
    reply = asyncio.run(client.get("/users/u1/recommendations?" + "&".join(map(str, range(5000)))))
    assert reply.status_code == 422 and "different names" in reply.json()["detail"]
