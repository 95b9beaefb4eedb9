"""What every request passes before its route: the key, the limits, and the bookkeeping."""

import asyncio
import hmac
import ipaddress
import time
import traceback
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gcvqae.serving.metrics import Metrics
from gcvqae.serving.schemas import MAX_BODY_BYTES
from gcvqae.serving.watching import LiveModel, logger, version_of

KEY_VARIABLE = "GCVQAE_API_KEY"
MAX_IN_FLIGHT = 512
BODY_SECONDS = 10
_OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}  # they hold nothing from the log


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def problem(scope: Scope, status: int, detail: str, headers: Any = None) -> JSONResponse:
    advice = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, headers)
    body = {"detail": detail.encode(errors="replace").decode(), "model_version": version_of(scope["model"])}
    return JSONResponse(body, status, advice)


def overloaded(scope: Scope) -> JSONResponse:
    return problem(scope, 503, "The server is overloaded. Try again shortly.")


class Gate:
    def __init__(self, app: ASGIApp, live: LiveModel, metrics: Metrics, key: str | None) -> None:
        self.app, self.live, self.metrics, self.key, self.in_flight = app, live, metrics, key, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["model"] = self.live.current  # one request sees one model, even across a swap
        started, status = time.perf_counter(), 0

        async def stamped(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, version = message["status"], version_of(scope["model"]).encode()
                message["headers"] += [(b"x-model-version", version), (b"x-content-type-options", b"nosniff")]
            await send(message)

        self.in_flight += 1
        try:
            await self._answer(scope, receive, stamped)
        except Exception as error:  # its message could quote an id, so only its type and place are logged
            logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            if not status:
                await problem(scope, 500, "The server failed. Its log says where.")(scope, receive, stamped)
        finally:
            self.in_flight -= 1
            route = getattr(scope.get("route"), "path_format", "other")
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - started)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = self._refusal(scope) or await self._body(scope, receive)
        if not isinstance(found, bytes):
            return await found(scope, receive, send)

        async def replay() -> Message:
            return {"type": "http.request", "body": found}

        await self.app(scope, replay, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if not self.key:
            # A web page can point a name of its own at loopback, and so read a server that trusts every name.
            host = headers.get("host") or "localhost"
            if not is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]):
                return problem(scope, 403, f"Without {KEY_VARIABLE}, this server answers only to loopback names.")
        elif scope["path"] not in _OPEN_PATHS:
            given = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
            if not hmac.compare_digest(given.encode("latin-1"), self.key.encode()):
                return problem(scope, 401, "Send the API key as 'Authorization: Bearer KEY'.")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _too_large(scope)
        if self.in_flight > MAX_IN_FLIGHT and scope["path"] not in ("/health", "/metrics"):
            return overloaded(scope)
        return None

    async def _body(self, scope: Scope, receive: Receive) -> bytes | JSONResponse:
        body, more = bytearray(), True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more and len(body) <= MAX_BODY_BYTES:
                    message = await receive()
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            return problem(scope, 408, f"The body took over {BODY_SECONDS} seconds to arrive.")
        return _too_large(scope) if len(body) > MAX_BODY_BYTES else bytes(body)


def _too_large(scope: Scope) -> JSONResponse:
    return problem(scope, 413, f"A body may have at most {MAX_BODY_BYTES:,} bytes.")
