"""Reading a request within limits. Only a route that takes a body reads one, and a long one is parsed off the loop."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, cast

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from gcvqae.serving.parsing import parse
from gcvqae.serving.schemas import MAX_BODY_BYTES

BODY_SECONDS = 10
MAX_QUERY_NAMES = 32
SHORT_BYTES = 2**14  # parsed on the event loop, in a few milliseconds at worst
_JSON_TYPE = re.compile(r"application/([\w.-]+\+)?json\s*(;|$)", re.IGNORECASE)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes.")


async def _receive_body(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    content = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.stream():
                content += piece
                _check_size(len(content))
    except TimeoutError:
        request.scope["body_ended"] = True
        detail = f"The body took over {BODY_SECONDS} seconds to arrive."
        raise HTTPException(408, detail, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "The body was cut short.") from None
    request.scope["body_ended"] = True
    return bytes(content)


async def discard_body(scope: Scope, receive: Receive) -> None:
    """After a refusal. Granian closes a connection with a body unread, and a client still sending never sees why."""
    if scope.get("body_ended") or scope["method"] == "GET":
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(BODY_SECONDS):
            while (await receive()).get("more_body"):
                pass


async def _read_body(request: Request, schema: type[BaseModel]) -> BaseModel:
    content = await _receive_body(request)
    # Any web page can post another type without asking the server first.
    if not _JSON_TYPE.match(request.headers.get("content-type", "")):
        raise HTTPException(422, "body: Send JSON, with 'Content-Type: application/json'")
    if len(content) <= SHORT_BYTES:
        return parse(schema, content)
    lane = request.app.state.lanes.heavy_lists
    return await lane.run(parse, schema, content, lane.give_way)


async def _read_query(request: Request) -> None:
    if len(request.scope["query_string"]) > SHORT_BYTES:
        await request.app.state.lanes.heavy_lists.run(lambda: request.query_params)  # the request keeps them
    if len(request.query_params) > MAX_QUERY_NAMES:  # FastAPI goes through the whole query for each name
        raise HTTPException(422, f"query: It has more than {MAX_QUERY_NAMES} different names")


class LimitedRoute(APIRoute):
    """An endpoint that has a body takes just the request and that body."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        body_field = self.body_field

        async def handle_limited(request: Request) -> Response:
            if body_field:
                schema = cast(type[BaseModel], body_field.field_info.annotation)
                return await self.endpoint(request, await _read_body(request, schema))
            await _read_query(request)
            return await handle(request)

        return handle_limited
