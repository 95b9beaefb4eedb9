"""Reading a request within limits. Only a route that takes a body reads one."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute

from gcvqae.serving.schemas import MAX_BODY_BYTES

BODY_SECONDS = 10


class LimitedRequest(Request):
    content: bytes | None = None

    async def body(self) -> bytes:
        if self.content is None:
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    self.content = await self._receive_body()
            except TimeoutError:
                raise HTTPException(408, f"The body took over {BODY_SECONDS} seconds to arrive.") from None
        return self.content

    async def _receive_body(self) -> bytes:
        _check_size(int(self.headers.get("content-length", 0)))
        content = bytearray()
        async for piece in self.stream():
            content += piece
            _check_size(len(content))
        return bytes(content)


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"A body may have at most {MAX_BODY_BYTES:,} bytes.")


class LimitedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_limited(request: Request) -> Response:
            return await handle(LimitedRequest(request.scope, request.receive))

        return handle_limited
