"""HTTP replies, each of which names the model that made it."""

from collections.abc import Mapping

from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from gcvqae.serving.watching import version_of

_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def reply(scope: Scope, **fields: object) -> Response:
    return JSONResponse(fields | {"model_version": version_of(scope["model"])})


def problem(scope: Scope, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = {"detail": detail.encode(errors="replace").decode(), "model_version": version_of(scope["model"])}
    return JSONResponse(body, status, _ADVICE.get(status, headers))


def overloaded(scope: Scope) -> Response:
    return problem(scope, 503, "The server is overloaded. Try again shortly.")
