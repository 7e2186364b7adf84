"""What every route shares."""

from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, ClassVar, get_type_hints
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from pydantic import model_validator
from starlette.types import Receive, Scope, Send

from ...errors import renaming
from ...service.fields import FailsFast
from ...service.printing import json_whole
from ...service.reading import read_body
from ...service.service import Service
from ...service.threads import off_loop_if
from ..json_body import parse_json

_INLINE_BYTES = 1 << 14  # at most about a millisecond of parsing
_LISTED_CHARACTERS = 2000  # proxies refuse an answer with long headers


class Body(FailsFast):
    """A null is the same as leaving the field out. `service/reading.py` says what becomes of unknown fields."""

    names: ClassVar[dict[str, str]] = {}  # for errors: what this route calls the service's fields

    model: str | None = None

    @classmethod
    def kind_for(cls, value: dict[str, Any]) -> type["Body"]:
        """A route that takes several kinds of body chooses one here."""
        return cls

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        return {key: value for key, value in body.items() if value is not None} if isinstance(body, dict) else body


class Route(APIRoute):
    """FastAPI describes the route for /docs, and we read its body: once, off the loop if large, with no field lost."""

    @cached_property
    def body(self) -> type[Body] | None:
        return get_type_hints(self.endpoint).get("body")

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self._answer if self.body else super().get_route_handler()

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """For a request that is known to be this route's."""
        scope["route"] = self
        response = await self._answer(Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        content = await request.body()
        body, ignored = await off_loop_if(len(content) > _INLINE_BYTES, lambda: self._read(content, request))
        with renaming(body.names):
            response = await self.endpoint(body=body, request=request, **request.path_params)
        if ignored:
            listed = ", ".join(quote(path, safe="") for path in ignored)[:_LISTED_CHARACTERS]
            response.raw_headers.append((b"x-ignored-fields", listed.encode()))
        return response

    def _read(self, content: bytes, request: Request) -> tuple[Body, list[str]]:
        assert self.body
        value = parse_json(content)
        kind = self.body.kind_for(value) if isinstance(value, dict) else self.body
        dialects = request.app.state.dialects
        return read_body(kind, value, dialects.of(self.path).strict, dialects.fields)


class Router(APIRouter):
    def __init__(self, **options: Any) -> None:
        super().__init__(route_class=Route, **options)


def service_of(request: Request) -> Service:
    return request.app.state.service


def json_response(content: Any, status: int = 200) -> Response:
    return Response(json_whole(content), status, media_type="application/json")
