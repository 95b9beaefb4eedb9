"""Which lane each request's work goes to."""

from collections.abc import Callable, Sequence
from typing import Any

from gcvqae.recommender import Recommender
from gcvqae.serving import answers
from gcvqae.serving.batching import Batcher
from gcvqae.serving.lanes import Lanes
from gcvqae.serving.schemas import Listing, ListRequest, Person, ScoreRequest

# Work is sized by the ids that go in and come out, since Python holds the GIL for a microsecond or two on each.
LIGHT_IDS = 1000
HEAVY = LIGHT_IDS + 1
LIGHT_BATCH = 4
_EVENTS_PER_ID = 100
_IDS_PER_RULE = 200
LIGHT_EXPLAINED_HISTORY = 32  # an explanation scores the history again without each of its items


def size_of(listing: Listing) -> int:
    history = listing.history if isinstance(listing, Person) else ()
    n_rules = len(listing.only) + len(listing.except_) + len(listing.max_per)
    return _IDS_PER_RULE * n_rules + listing.k + len(history) + len(listing.allow or ()) + len(listing.deny or ())


def size_of_scores(request: ScoreRequest) -> int:
    n_users = len({pair.user_id for pair in request.pairs})
    return len(request.history) + len(request.items) + len(request.pairs) + n_users * LIGHT_IDS // (LIGHT_BATCH + 1)


def size_of_scan(model: Recommender) -> int:
    """For a query that may go through all of the model's users or events."""
    return len(model.log) // _EVENTS_PER_ID


class Dispatcher:
    def __init__(self, lanes: Lanes, observe_batch: Callable[[int], None]) -> None:
        self.lanes = lanes
        self.light = Batcher(lanes.light_lists, observe_batch)
        self.heavy = Batcher(lanes.heavy_lists, observe_batch)

    async def lists(self, model: Recommender, requests: Sequence[ListRequest]) -> list[bytes]:
        is_light = len(requests) <= LIGHT_BATCH and sum(map(size_of, requests)) <= LIGHT_IDS
        return await (self.light if is_light else self.heavy).lists(model, requests)

    async def query[Found](self, size: int, job: Callable[..., Found], *arguments: Any) -> Found:
        lane = self.lanes.light_queries if size <= LIGHT_IDS else self.lanes.heavy_queries
        with lane.holding(1):
            return await lane.run(job, *arguments)

    async def explanation_size(self, model: Recommender, person: Person) -> int:
        length = len(person.history)
        if person.user_id is not None and length <= LIGHT_EXPLAINED_HISTORY:
            length += await self.query(1, answers.stored_history_length, model, person.user_id)
        return length * LIGHT_IDS // LIGHT_EXPLAINED_HISTORY
