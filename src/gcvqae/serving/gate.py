"""Who may pass to the routes, and how many at once."""

import hmac
import ipaddress
import traceback
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from gcvqae.serving.replies import overloaded, problem
from gcvqae.serving.requests import discard_body
from gcvqae.serving.watching import logger

KEY_VARIABLE = "GCVQAE_API_KEY"
MAX_IN_FLIGHT = 512
_OPEN_PATHS = {"/", "/health", "/docs", "/openapi.json"}  # they hold nothing from the log


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _names_loopback(headers: Headers) -> bool:
    """A web page can point a name of its own at loopback, and so read a server that trusts every name."""
    host = headers.get("host") or "localhost"
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _given_key(headers: Headers) -> bytes:
    given = headers.get("x-api-key") or headers.get("authorization", "").partition(" ")[2]
    return given.encode("latin-1").strip()


def _has_key(headers: Headers, key: str) -> bool:
    """A header has no stated encoding. Most clients send an accent as UTF-8, and some as Latin-1."""
    given = _given_key(headers)
    return any(hmac.compare_digest(spelling, key.encode()) for spelling in (given, given.decode("latin-1").encode()))


def _route_path(scope: Scope) -> str:
    """The path as the router sees it. A proxy may or may not have taken the root path off."""
    path, root = scope["path"], scope.get("root_path", "")
    if f"{path}/".startswith(f"{root}/"):
        return path.removeprefix(root) or "/"
    return path


class Gate:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self.app, self.key = app, key
        self.in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._admit(scope, receive, send)
        except Exception as error:  # its message could quote an id, so only its type and place are logged
            logger.error("%s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            if "status" not in scope:
                await problem(scope, 500, "The server failed. Its log says where.")(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        path = _route_path(scope)
        scope["trusted"] = _has_key(headers, self.key) if self.key else _names_loopback(headers)
        answer: ASGIApp
        if not scope["trusted"] and not self.key:
            answer = problem(scope, 403, f"Without {KEY_VARIABLE}, this server answers only to loopback names.")
        elif path in _OPEN_PATHS:
            # These routes use neither, and FastAPI would parse up to 80 KiB of them for anyone.
            scope["query_string"] = b""
            scope["headers"] = [header for header in scope["headers"] if header[0] != b"cookie"]
            answer = self.app
        elif not scope["trusted"]:
            advice = "Send the API key as 'Authorization: Bearer KEY'."
            answer = problem(scope, 401, "The API key is wrong." if _given_key(headers) else advice)
        elif path == "/metrics":  # wanted most under overload
            answer = self.app
        elif self.in_flight >= MAX_IN_FLIGHT:
            answer = overloaded(scope)
        else:
            answer = self._counted
        await answer(scope, receive, send)
        if scope["trusted"] and path not in _OPEN_PATHS:
            await discard_body(scope, receive)

    async def _counted(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.in_flight += 1
        try:
            await self.app(scope, receive, send)
        finally:
            self.in_flight -= 1
