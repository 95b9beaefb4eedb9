"""The routes."""

from collections.abc import Sequence
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

import gcvqae
from gcvqae.errors import GcvqaeError, RuleError
from gcvqae.serving import answers, schemas
from gcvqae.serving.dispatching import Dispatcher, size_of
from gcvqae.serving.gate import Gate
from gcvqae.serving.lanes import Lanes, OverloadedError
from gcvqae.serving.metrics import Metrics
from gcvqae.serving.parsing import first_error
from gcvqae.serving.recording import Recorder
from gcvqae.serving.replies import batch_reply, list_reply, overloaded, problem, reply
from gcvqae.serving.requests import LimitedRoute
from gcvqae.serving.watching import LiveModel

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:; "
    "frame-ancestors 'none'"
)
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": schemas.Problem, "description": meaning}
    for status, meaning in {
        400: "The body cannot be read.",
        401: "The API key is missing or wrong.",
        404: "The model does not know the item or a rule's column, or holds no users.",
        408: "The body took too long to arrive.",
        413: "The body is too large.",
        422: "A value is malformed or beyond its limit.",
        503: "Overloaded. Try again.",
    }.items()
}
# These come from the HTTP server, with no body.
_PROBLEMS[414] = {"description": "The URL is over 64 KiB."}
_PROBLEMS[431] = {"description": "The URL and headers are over 80 KiB, or there are over 100 headers."}


def _model_routes(dispatcher: Dispatcher) -> APIRouter:
    router = APIRouter(responses=_PROBLEMS, route_class=LimitedRoute)

    async def one_list(request: Request, wanted: schemas.SingleRequest) -> Response:
        model = request.scope["model"]
        if wanted.explain:
            size = size_of(wanted) + await dispatcher.explanation_size(model, wanted)
            return reply(request.scope, **await dispatcher.query(size, answers.explained_list, model, wanted))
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
        found = await dispatcher.query(size_of(listing), answers.similar, request.scope["model"], id, listing)
        return reply(request.scope, **found)

    @router.get("/items", response_model=schemas.SearchReply)
    async def search_items(request: Request, q: schemas.Text = "", k: schemas.Count = 10) -> Response:
        """Items whose title or id contains `q`, the most liked first."""
        found = await dispatcher.query(k + len(q), request.scope["model"].search_items, q, k)
        return reply(request.scope, items=answers.entries(found))

    return router


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return problem(request.scope, 422, first_error(error.errors()))
    if isinstance(error, RuleError):
        return problem(request.scope, 422, str(error))
    if isinstance(error, HTTPException):
        return problem(request.scope, error.status_code, error.detail, error.headers)
    return problem(request.scope, 404, str(error)) if isinstance(error, GcvqaeError) else overloaded(request.scope)


def create_app(
    live: LiveModel, metrics: Metrics, key: str | None, root_path: str = "", cors_origins: Sequence[str] = ()
) -> FastAPI:
    handlers: Any = dict.fromkeys([RequestValidationError, HTTPException, GcvqaeError, OverloadedError], _refuse)
    app = FastAPI(
        title="gcvqae",
        version=gcvqae.__version__,
        root_path=root_path,
        docs_url=None,
        redoc_url=None,
        exception_handlers=handlers,
        telemetry={"tracing": False, "logs": False},  # spans hold the URL, and log records quote errors: both hold ids
    )
    app.add_middleware(Gate, key=key)
    if cors_origins:  # outside the gate, since a browser's preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "X-API-Key"],
            expose_headers=["X-Model-Version", "Retry-After"],
        )
    app.add_middleware(Recorder, live=live, metrics=metrics)  # the last added is the first passed
    app.state.lanes = Lanes()
    app.router.routes += _model_routes(Dispatcher(app.state.lanes, metrics.batch.observe)).routes
    page, api_page = (files(__package__).joinpath(f"{name}.html").read_text("utf-8") for name in ("page", "openapi"))

    @app.get("/health", response_model=schemas.Health)
    async def health(request: Request) -> Response:
        """The model in use, and whether a newer file was refused."""
        return reply(request.scope, status="ok", model=request.scope["model"].options.name, reload_error=live.error)

    @app.get("/metrics", response_class=PlainTextResponse, responses={401: _PROBLEMS[401]})
    async def prometheus() -> Response:
        """Counts, latencies, batch sizes and reloads, in Prometheus form."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def playground() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/docs", include_in_schema=False)
    async def openapi_page() -> Response:
        return HTMLResponse(api_page)

    if key:  # the gate checks the key; this tells the OpenAPI page to ask for it
        app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"key": []}]
    return app
