"""What every route shares."""

from typing import Any

import msgspec
from fastapi import Request, Response
from pydantic import BaseModel, GetCoreSchemaHandler, model_validator
from pydantic_core import CoreSchema

from ..errors import ApiError
from ..service.service import Service


def _fail_fast(schema: Any) -> None:
    """Stop each list and dict at its first wrong item. An error for each of a million would take gigabytes."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            _fail_fast(part)


class Body(BaseModel):
    """Unknown fields are accepted, and a null is the same as leaving the field out."""

    model: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, body: Any) -> Any:
        return {key: value for key, value in body.items() if value is not None} if isinstance(body, dict) else body

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type[BaseModel], handler: GetCoreSchemaHandler, /) -> CoreSchema:
        schema = handler(source)
        _fail_fast(schema)
        return schema


def service_of(request: Request) -> Service:
    return request.app.state.service


def cache_salt_of(request: Request) -> bytes:
    """Differs between API keys, so that two keys never share a prefix cache."""
    return getattr(request.state, "cache_salt", b"")


def json_response(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def error_response(error: ApiError) -> Response:
    return Response(msgspec.json.encode(error.body()), error.status, error.headers, "application/json")
