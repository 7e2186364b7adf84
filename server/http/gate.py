"""What happens around every route: the id, the key, the body, the watch on the client, the log line and the span.

This is one plain ASGI layer. Starlette's BaseHTTPMiddleware would add a queue for every token and hide disconnects.
"""

import random
import re
import time

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ..budget import Budget
from ..calls import Call, serving
from ..errors import ApiError, Unavailable
from ..logs import Served, log_fault, log_request
from ..service.service import Service
from ..settings import Settings
from ..tracing import open_tracer, trace_id_of
from .access import Access, Key
from .connections import check_head
from .dialects.dialect import Dialects
from .exchange import Exchange
from .memory import Tidier, budget_size
from .receiving import receive_body

_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_CLIENT_LEFT = 499  # only ever logged and counted
_CALL_BYTES = 1 << 15  # what any open request takes: its connection, its tasks and its small objects


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._access = Access(settings)
        self._memory: tuple[Budget, Tidier] | None = None
        self._tracer = open_tracer()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, headers = time.monotonic(), dict(scope["headers"])
        given_id = headers.get(b"x-request-id", b"")
        request_id = given_id.decode() if _REQUEST_ID.fullmatch(given_id) else f"{random.getrandbits(64):016x}"
        path, state = _route_path(scope), scope["app"].state
        dialects: Dialects = state.dialects
        service: Service = state.service
        exchange = Exchange(request_id, dialects.of(path), receive, send)
        # FastAPI's layers and its search of the routes would add a tenth of a millisecond to every short call.
        app = dialects.posts.get(path, self._app) if scope["method"] == "POST" else self._app
        budget, tidier = self._memory or self._open_memory(service)
        key, call = Key(), None
        try:
            check_head(scope)
            key = self._access.key_of(scope, path, headers)
            with serving(Call(key.digest, budget)) as call:
                if scope["method"] not in ("GET", "HEAD"):  # so /health answers however full the server is
                    if state.draining:
                        raise Unavailable("The server is shutting down.", code="shutting_down")
                    call.hold(_CALL_BYTES)
                    exchange.body = await receive_body(self._settings, headers, receive)
                await exchange.run(app, scope)
        except ClientDisconnect:
            exchange.status = _CLIENT_LEFT
        except ApiError as error:
            await exchange.fail(error, scope)
        except Exception as error:
            log_fault(request_id, error)
            await exchange.fail(ApiError(f"The server failed on this request. Its log has {request_id}."), scope)
        finally:
            status, client = exchange.status or _CLIENT_LEFT, (scope.get("client") or "-")[0]
            seconds = time.monotonic() - began
            served = Served(request_id, client, key.number, scope["method"], scope["path"], status, seconds)
            service.engine.metrics.responses[status] += 1
            log_request(served, trace_id_of(headers))
            tidier.after_call(call.most_held if call else 0)
            if self._tracer and scope["method"] == "POST":
                route = getattr(scope.get("route"), "path_format", None)
                self._tracer.record(served, route, headers, call and call.progress)

    def _open_memory(self, service: Service) -> tuple[Budget, Tidier]:
        """At the first request, since the gate may be built before the models are loaded."""
        budget = service.engine.metrics.budget = Budget(budget_size(service), len(self._settings.api_key))
        self._memory = budget, Tidier(budget)
        return self._memory


def _route_path(scope: Scope) -> str:
    """Drops a final slash. A redirect would do that too, but would lead out of a proxy's prefix."""
    root = scope.get("root_path", "")
    path = scope["path"].removeprefix(root)
    if path.endswith("/") and path != "/":
        path, scope["path"] = path[:-1], scope["path"][:-1]
    return path
