"""The threads that work runs on. Light and heavy work have their own, so that the one never queues behind the other."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gcvqae.serving.schemas import MAX_BATCH
from gcvqae.support.threads import dedicated_thread, limit_threads

MAX_WAITING_LISTS = 4 * MAX_BATCH
MAX_WAITING_QUERIES = 32
_TURN_SECONDS = 0.005


class OverloadedError(Exception):
    pass


class Lane:
    """One thread, which takes jobs in turn. Long work comes as many jobs, and so shares it."""

    def __init__(self, capacity: int, gives_way_to: Sequence[Lane] = ()) -> None:
        self.room, self.gives_way_to = capacity, gives_way_to
        # Heavy work keeps to one core, and so leaves the library's pool of threads to light work.
        with limit_threads(1 if gives_way_to else None):
            self.thread = dedicated_thread()
        self.turn = asyncio.Lock()  # jobs wait here, so that giving way waits for one job and not for a queue
        self.gave_way_at = 0.0

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        """Count work as in hand. Used from the event loop only, so it needs no lock."""
        if amount > self.room:
            raise OverloadedError
        self.room -= amount
        try:
            yield
        finally:
            self.room += amount

    async def run[Found](self, job: Callable[..., Found], *arguments: Any) -> Found:
        def give_way_and_work() -> Found:
            self.give_way()
            return job(*arguments)

        async with self.turn:
            return await asyncio.wrap_future(self.thread.submit(give_way_and_work))

    def give_way(self) -> None:
        """In this lane's thread, wait for the light jobs now running.

        Scoring lets go of the GIL hundreds of times, and beside a busy thread it must wait to get it back each time.
        """
        if time.monotonic() - self.gave_way_at >= _TURN_SECONDS:
            for lane in self.gives_way_to:
                lane.thread.submit(lambda: None).result()
            self.gave_way_at = time.monotonic()


class Lanes:
    """Queries are all but plain lists. One cannot be cut into slices, so no list waits for it."""

    def __init__(self) -> None:
        self.light_lists = Lane(MAX_WAITING_LISTS)
        self.light_queries = Lane(MAX_WAITING_QUERIES)
        light = [self.light_lists, self.light_queries]
        self.heavy_lists = Lane(MAX_WAITING_LISTS, gives_way_to=light)  # it also parses long requests
        self.heavy_queries = Lane(MAX_WAITING_QUERIES, gives_way_to=light)
