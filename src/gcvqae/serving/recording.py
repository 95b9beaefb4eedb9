"""What every request gets, whoever answers it: one model, the common headers, and a place in the metrics."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gcvqae.serving.metrics import Metrics
from gcvqae.serving.watching import LiveModel, version_of


class Recorder:
    def __init__(self, app: ASGIApp, live: LiveModel, metrics: Metrics) -> None:
        self.app, self.live, self.metrics = app, live, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["model"] = self.live.current  # one request sees one model, even across a swap
        started = time.perf_counter()

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                scope["status"] = message["status"]
                version = version_of(scope["model"]).encode()
                headers = [*message["headers"], (b"x-model-version", version), (b"x-content-type-options", b"nosniff")]
                if not scope.get("trusted"):
                    # Or a stranger could keep a connection for good, by asking again or by never reading.
                    headers.append((b"connection", b"close"))
                message["headers"] = headers
            await send(message)

        try:
            await self.app(scope, receive, stamped)
        finally:
            route = getattr(scope.get("route"), "path_format", "other")
            self.metrics.requests.labels(route, scope.get("status", 0)).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - started)
