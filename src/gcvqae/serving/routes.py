"""The routes that ask the model."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import Response

from gcvqae.serving import answers, inspection, schemas
from gcvqae.serving.dispatching import HEAVY, Dispatcher, size_of, size_of_scan, size_of_scores
from gcvqae.serving.replies import batch_reply, list_reply, reply
from gcvqae.serving.requests import LimitedRoute

PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem, "description": meaning}
    for status, meaning in {
        400: "The body cannot be read.",
        401: "The API key is missing or wrong.",
        404: "The model does not know the item, the user or a rule's column, or holds no users or baskets.",
        408: "The body took too long to arrive.",
        413: "The body is too large.",
        422: "A value is malformed or beyond its limit.",
        503: "Overloaded. Try again.",
    }.items()
}
# These come from the HTTP server, with no body.
PROBLEMS[414] = {"description": "The URL is over 64 KiB."}
PROBLEMS[431] = {"description": "The URL and headers are over 80 KiB, or there are over 100 headers."}


def model_routes(dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(responses=PROBLEMS, route_class=LimitedRoute)

    async def answer(request: Request, size: int, job: Callable[..., answers.Entry], *arguments: Any) -> Response:
        return reply(request.scope, **await dispatcher.query(size, job, request.scope["model"], *arguments))

    async def one_list(request: Request, wanted: schemas.SingleRequest) -> Response:
        model = request.scope["model"]
        if wanted.explain:
            size = size_of(wanted) + await dispatcher.explanation_size(model, wanted)
            return await answer(request, size, answers.explained_list, wanted)
        (encoded,) = await dispatcher.lists(model, [wanted])
        return list_reply(request.scope, encoded)

    @router.post("/recommendations", response_model=schemas.ListReply)
    async def for_history(request: Request, wanted: schemas.SingleRequest) -> Response:
        """A list for a history, for a known user, or for a known user with fresh items."""
        return await one_list(request, wanted)

    @router.get("/users/{id:path}/recommendations", response_model=schemas.ListReply)
    async def for_user(
        request: Request, id: schemas.Text, settings: Annotated[schemas.UserSettings, Query()]
    ) -> Response:
        """A list for a stored user. An unknown one gets popular items."""
        return await one_list(request, schemas.SingleRequest(user_id=id, **settings.model_dump(by_alias=True)))

    @router.post("/recommendations/batch", response_model=schemas.BatchReply)
    async def for_many(request: Request, batch: schemas.BatchRequest) -> Response:
        """Several lists, in the order asked."""
        return batch_reply(request.scope, await dispatcher.lists(request.scope["model"], batch.requests))

    @router.post("/explanations", response_model=schemas.ExplanationReply)
    async def explanation(request: Request, asked: schemas.ExplanationRequest) -> Response:
        """What raises an item's score most."""
        model = request.scope["model"]
        size = await dispatcher.explanation_size(model, asked)
        found = await dispatcher.query(size, answers.reasons, model, asked, [asked.item_id], asked.k)
        return reply(request.scope, reasons=next(iter(found.values()), []))

    @router.get("/items/{id:path}/similar", response_model=schemas.SimilarReply)
    async def similar_items(
        request: Request, id: schemas.Text, listing: Annotated[schemas.Listing, Query()]
    ) -> Response:
        """The items most like one item."""
        return await answer(request, size_of(listing), answers.similar, id, listing)

    @router.get("/items/{id:path}/together", response_model=schemas.TogetherReply)
    async def together(request: Request, id: schemas.Text, listing: Annotated[schemas.Listing, Query()]) -> Response:
        """What shares a basket with one item."""
        return await answer(
            request, max(size_of(listing), size_of_scan(request.scope["model"])), answers.together, id, listing
        )

    @router.get("/items/{id:path}/audience", response_model=schemas.ScoredUsersReply)
    async def audience(
        request: Request, id: schemas.Text, settings: Annotated[schemas.AudienceSettings, Query()]
    ) -> Response:
        """The stored users most likely to take one item."""
        return await answer(request, HEAVY, answers.audience, id, settings)

    @router.get("/users/{id:path}/similar", response_model=schemas.ScoredUsersReply)
    async def similar_users(request: Request, id: schemas.Text, k: schemas.Count = 10) -> Response:
        """The stored users most like one."""
        return await answer(request, HEAVY, answers.similar_users, id, k)

    @router.post("/scores", response_model=schemas.ScoreReply)
    async def scores(request: Request, asked: schemas.ScoreRequest) -> Response:
        """One row for each given item or pair, in order. Seen and unknown ones are marked, and not left out."""
        return await answer(request, size_of_scores(asked), answers.scores, asked)

    @router.get("/items", response_model=schemas.SearchReply)
    async def search_items(request: Request, q: schemas.Text = "", k: schemas.Count = 10) -> Response:
        """Items whose title or id has every word of `q`, the most liked first."""
        return await answer(request, k + len(q), inspection.items_matching, q, k)

    @router.get("/items/{id:path}/details", response_model=schemas.ItemReply)
    async def item_details(request: Request, id: schemas.Text) -> Response:
        """What the catalogue says of one item."""
        return await answer(request, 1, inspection.item_details, id)

    @router.get("/users", response_model=schemas.UsersReply)
    async def search_users(request: Request, q: schemas.Text = "", k: schemas.Count = 10) -> Response:
        """Stored users whose id holds `q`."""
        return await answer(request, max(k, size_of_scan(request.scope["model"])), inspection.users_matching, q, k)

    @router.get("/users/{id:path}/events", response_model=schemas.EventsReply)
    async def events(request: Request, id: schemas.Text, k: schemas.Count = 100) -> Response:
        """A stored user's latest `k` events."""
        return await answer(request, k, inspection.latest_events, id, k)

    @router.get("/model", response_model=schemas.ModelReply)
    async def model_summary(request: Request) -> Response:
        """The model's size, its catalogue's columns, and what validation found."""
        return await answer(request, 1, inspection.summary)

    return router
