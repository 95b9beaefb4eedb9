"""Scoring lists in slices. A lone request starts at once; those that arrive meanwhile go together."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from pydantic_core import to_json

from gcvqae.recommender import Recommender
from gcvqae.serving import answers
from gcvqae.serving.lanes import Lane
from gcvqae.serving.schemas import ListRequest

SLICE_IDS = 8000
_GATHERING_CLIENTS, _GATHERING_SECONDS = 4, 0.01


@dataclass
class Slice:
    """Some of one client's requests, all of one group."""

    group: Hashable
    places: list[int]
    requests: list[ListRequest]
    size: int = 0


def _slices(requests: Sequence[ListRequest]) -> list[Slice]:
    groups: dict[Hashable, list[Slice]] = defaultdict(list)
    for place, request in enumerate(requests):
        group = answers.group_of(request)
        slices = groups[group]
        size = request.k + len(request.history)  # a group's filters are read once, however many share them
        if not slices or slices[-1].size + size > SLICE_IDS:
            slices.append(Slice(group, [], []))
        slices[-1].places.append(place)
        slices[-1].requests.append(request)
        slices[-1].size += size
    return [part for slices in groups.values() for part in slices]


def _encoded_lists(model: Recommender, requests: Sequence[ListRequest]) -> list[bytes]:
    return [to_json(found) for found in answers.lists(model, requests)]


class Batcher:
    """Used from the event loop only, so it needs no lock."""

    def __init__(self, lane: Lane, observe_batch: Callable[[int], None]) -> None:
        self.lane, self.observe_batch = lane, observe_batch
        self.waiting: dict[tuple[Recommender, Hashable], list[tuple[Slice, asyncio.Future[list[bytes]]]]] = {}
        self.draining: asyncio.Task[None] | None = None
        self.arrivals = 0

    async def lists(self, model: Recommender, requests: Sequence[ListRequest]) -> list[bytes]:
        """Each list as JSON. A client has one slice waiting at a time, so clients take turns."""
        with self.lane.holding(len(requests)):
            is_long = len(requests) > 1 and self.lane.gives_way_to  # grouping reads every id of every filter
            slices = await self.lane.run(_slices, requests) if is_long else _slices(requests)
            found: dict[int, bytes] = {}
            for part in slices:
                future = asyncio.get_running_loop().create_future()
                self.waiting.setdefault((model, part.group), []).append((part, future))
                self.arrivals += 1
                self.draining = self.draining or asyncio.create_task(self._drain())
                found.update(zip(part.places, await future, strict=True))
            return [found[place] for place in range(len(requests))]

    async def _drain(self) -> None:
        while self.waiting:
            model, taken = self._take()
            requests = [request for part, _ in taken for request in part.requests]
            self.observe_batch(len(requests))
            started = time.monotonic()
            try:
                lists = iter(await self.lane.run(_encoded_lists, model, requests))
            except Exception as error:
                for _, future in taken:
                    if not future.done():
                        future.set_exception(error)
                continue
            for part, future in taken:
                own = [next(lists) for _ in part.requests]
                if not future.done():
                    future.set_result(own)
            if len(taken) >= _GATHERING_CLIENTS:
                await self._let_requests_gather(len(taken), time.monotonic() - started)
        self.draining = None

    async def _let_requests_gather(self, answered: int, seconds: float) -> None:
        """Under load, give the clients just answered a moment to ask again. A call costs as much as several lists."""
        expected = self.arrivals + answered
        deadline = time.monotonic() + min(seconds, _GATHERING_SECONDS)
        while self.arrivals < expected and time.monotonic() < deadline:
            await asyncio.sleep(0.001)

    def _take(self) -> tuple[Recommender, list[tuple[Slice, asyncio.Future[list[bytes]]]]]:
        """A slice's worth from the group that has waited longest. The rest of it goes to the back."""
        key = next(iter(self.waiting))
        queue = self.waiting.pop(key)
        sizes = accumulate(part.size for part, _ in queue)
        count = max(1, sum(size <= SLICE_IDS for size in sizes))
        if queue[count:]:
            self.waiting[key] = queue[count:]
        return key[0], queue[:count]
