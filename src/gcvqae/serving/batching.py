"""Scoring off the event loop. A lone request starts at once; those that arrive meanwhile go together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from gcvqae.recommender import Recommender
from gcvqae.serving import answers
from gcvqae.serving.schemas import MAX_BATCH, ListRequest
from gcvqae.support.threads import dedicated_thread

MAX_WAITING_LISTS = 4 * MAX_BATCH
MAX_WAITING_JOBS = 32


class OverloadedError(Exception):
    pass


class Batcher:
    """Used from the event loop only, so it needs no lock."""

    def __init__(self, observe_batch: Callable[[int], None]) -> None:
        self.observe_batch = observe_batch
        self.waiting: dict[tuple[Recommender, Hashable], list[tuple[ListRequest, asyncio.Future[Any]]]]
        self.waiting, self.n_lists, self.n_jobs = defaultdict(list), 0, 0
        self.draining: asyncio.Task[None] | None = None
        # Slow jobs, such as explanations, have a thread of their own, so that lists can pass them.
        self.list_thread, self.job_thread = dedicated_thread(), dedicated_thread()

    async def lists(self, model: Recommender, requests: Sequence[ListRequest]) -> list[answers.Entry]:
        if self.n_lists + len(requests) > MAX_WAITING_LISTS:
            raise OverloadedError
        futures = [asyncio.get_running_loop().create_future() for _ in requests]
        for request, future in zip(requests, futures, strict=True):
            self.waiting[model, answers.group_of(request)].append((request, future))
        self.n_lists += len(requests)
        self.draining = self.draining or asyncio.create_task(self._drain())
        replies = [await future for future in futures]
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def _drain(self) -> None:
        while self.waiting:
            model, _ = key = next(iter(self.waiting))  # the group that has waited longest
            requests, futures = zip(*self.waiting.pop(key), strict=True)
            self.observe_batch(len(requests))
            replies: Sequence[Any]
            try:
                replies = await asyncio.wrap_future(self.list_thread.submit(answers.lists, model, requests))
            except Exception as error:
                replies = [error] * len(requests)
            self.n_lists -= len(requests)
            for future, reply in zip(futures, replies, strict=True):
                if not future.done():
                    future.set_result(reply)
        self.draining = None

    async def alone(self, job: Callable[..., Any], *arguments: Any) -> Any:
        if self.n_jobs >= MAX_WAITING_JOBS:
            raise OverloadedError
        self.n_jobs += 1
        try:
            return await asyncio.wrap_future(self.job_thread.submit(job, *arguments))
        finally:
            self.n_jobs -= 1
