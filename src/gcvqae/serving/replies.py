"""HTTP replies, each of which names the model that made it."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Scope

from gcvqae.serving.watching import version_of

_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
_JSON = "application/json"
_JOINED_BYTES = 2**20


def reply(scope: Scope, **fields: object) -> Response:
    return JSONResponse(fields | {"model_version": version_of(scope["model"])})


def list_reply(scope: Scope, encoded: bytes) -> Response:
    return Response(encoded.removesuffix(b"}") + _closing(scope), media_type=_JSON)


def batch_reply(scope: Scope, lists: Sequence[bytes]) -> Response:
    """A full batch is tens of megabytes, so a long reply is sent a list at a time and never joined."""
    separated = [piece for encoded in lists for piece in (b",", encoded)][1:]
    pieces = [b'{"lists":[', *separated, b"]" + _closing(scope)]
    length = sum(map(len, pieces))
    if length <= _JOINED_BYTES:
        return Response(b"".join(pieces), media_type=_JSON)
    return StreamingResponse(_one_by_one(pieces), headers={"Content-Length": str(length)}, media_type=_JSON)


def _closing(scope: Scope) -> bytes:
    return b',"model_version":"%b"}' % version_of(scope["model"]).encode()


async def _one_by_one(pieces: Sequence[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)


def problem(scope: Scope, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = {"detail": detail.encode(errors="replace").decode(), "model_version": version_of(scope["model"])}
    return JSONResponse(body, status, _ADVICE.get(status, headers))


def overloaded(scope: Scope) -> Response:
    return problem(scope, 503, "The server is overloaded. Try again shortly.")
