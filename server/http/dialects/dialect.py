"""A dialect is another project's wire format, or Tercet's own: some routes, and a form for errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
from fastapi import Response

from ...errors import ApiError
from ...service.fields import Refused
from .common import Route, Router


def _openai_error_event(error: ApiError) -> bytes:
    return b"data: %b\n\ndata: [DONE]\n\n" % msgspec.json.encode(error.body())


@dataclass(frozen=True)
class Dialect:
    routers: Sequence[Router]
    error_body: Callable[[ApiError], Any] = ApiError.body
    error_event: Callable[[ApiError], bytes] = _openai_error_event  # ends a stream that has begun
    error_status: Callable[[ApiError], int] = attrgetter("status")
    strict: bool = False  # refuse every unknown field

    @property
    def routes(self) -> list[Route]:
        return [route for router in self.routers for route in router.routes if isinstance(route, Route)]

    def error_response(self, error: ApiError) -> Response:
        content = msgspec.json.encode(self.error_body(error))
        return Response(content, self.error_status(error), error.headers, "application/json")


class Dialects:
    """All that are served. The gate asks whose a path is before the request is routed."""

    def __init__(self, dialects: Sequence[Dialect]) -> None:
        routes = [(route, dialect) for dialect in dialects for route in dialect.routes]
        self._fixed = {route.path: dialect for route, dialect in routes if not route.param_convertors}
        self._patterns = [(route.path_regex, dialect) for route, dialect in routes if route.param_convertors]
        self.posts = {route.path: route.serve for route, _ in routes if route.body and not route.param_convertors}
        self._default = Dialect([])
        self.fields = _fields_of([route for route, _ in routes])

    def of(self, path: str) -> Dialect:
        matching = (dialect for pattern, dialect in self._patterns if pattern.match(path))
        return self._fixed.get(path) or next(matching, self._default)


def _fields_of(routes: Sequence[Route]) -> dict[str, Refused]:
    """What to say of each route's fields when they are sent to another. At its default, a field asks for nothing."""
    uses: dict[str, list[tuple[str, Any]]] = {}
    for route in routes:
        for name, field in route.body.model_fields.items() if route.body else ():
            uses.setdefault(field.alias or name, []).append((route.path_format, field.default))
    return {
        name: Refused(f"It is a field of {', '.join(path for path, _ in used)}.", tuple(default for _, default in used))
        for name, used in uses.items()
    }
