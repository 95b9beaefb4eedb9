"""The application: its routes, its pages, and what every request passes through."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from gcvqae.errors import GcvqaeError, RuleError
from gcvqae.serving import schemas
from gcvqae.serving.dispatching import Dispatcher
from gcvqae.serving.gate import Gate
from gcvqae.serving.lanes import Lanes, OverloadedError
from gcvqae.serving.metrics import Metrics
from gcvqae.serving.page import api_page, inspection_page
from gcvqae.serving.parsing import first_error
from gcvqae.serving.recording import Recorder
from gcvqae.serving.replies import overloaded, problem, reply
from gcvqae.serving.routes import PROBLEMS, model_routes
from gcvqae.serving.watching import LiveModel
from gcvqae.support.version import VERSION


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
        version=VERSION,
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
    app.router.routes += model_routes(Dispatcher(app.state.lanes, metrics.batch.observe)).routes
    (page, policy), swagger = inspection_page(), api_page()

    @app.get("/health", response_model=schemas.Health)
    async def health(request: Request) -> Response:
        """The model in use, and whether a newer file was refused."""
        return reply(request.scope, status="ok", model=request.scope["model"].options.name, reload_error=live.error)

    @app.get("/metrics", response_class=PlainTextResponse, responses={401: PROBLEMS[401]})
    async def prometheus() -> Response:
        """Counts, latencies, batch sizes and reloads, in Prometheus form."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def own_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @app.get("/docs", include_in_schema=False)
    async def openapi_page() -> Response:
        return HTMLResponse(swagger)

    if key:  # the gate checks the key; this tells the OpenAPI page to ask for it
        app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"key": []}]
    return app
