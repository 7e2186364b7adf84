"""Limits on a connection before it has made a request: the size of its head, its time, and how many may wait."""

import asyncio
import resource
from typing import Any

import msgspec
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..errors import HeadTooLarge

MAX_HEAD_BYTES = 1 << 15  # the request line and the headers
MAX_HEADERS = 128
MAX_IDLE_CONNECTIONS = 4096

_MAX_PIPELINED = 64
_OTHER_DESCRIPTORS = 128  # for files, the engine's link, and connections that are accepted before any is closed


def check_head(scope: Scope) -> None:
    size = len(scope["path"]) + len(scope["query_string"]) + sum(len(a) + len(b) for a, b in scope["headers"])
    if size > MAX_HEAD_BYTES or len(scope["headers"]) > MAX_HEADERS:
        raise _head_too_large()


def guarded_protocol(client_timeout: float) -> type[asyncio.Protocol]:
    """For one server. uvicorn by itself waits for a head for ever, and keeps one of any size."""
    most_connections = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _OTHER_DESCRIPTORS
    idle: dict[HttpToolsProtocol, None] = {}  # those with no request in progress, oldest first

    class Guarded(HttpToolsProtocol):
        _deadline: asyncio.TimerHandle | None = None  # for the head that is awaited
        _head_bytes = 0  # that have come since the parser last gave us anything
        _refused = False

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            if idle and (len(idle) >= MAX_IDLE_CONNECTIONS or 0 < most_connections < len(self.connections)):
                oldest = next(iter(idle))
                del idle[oldest]
                oldest.transport.close()
            self._await_head()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def data_received(self, data: bytes | memoryview) -> None:
            if self._refused:
                return
            self._head_bytes += len(data)
            super().data_received(data)
            if self in idle and not self._deadline:
                self._await_head()
            if len(self.pipeline) > _MAX_PIPELINED:
                self.transport.abort()
            elif self._head_bytes > MAX_HEAD_BYTES or (self._head_bytes and len(self.headers or ()) > MAX_HEADERS):
                self._refuse()

        def on_headers_complete(self) -> None:
            self._head_bytes = 0
            self._stop_waiting()
            super().on_headers_complete()
            if self.scope["method"] == "POST" and self.cycle:
                cycle: Any = self.cycle
                cycle.transport = _HeadWithBody(self.transport)

        def on_body(self, body: bytes) -> None:
            self._head_bytes = 0
            super().on_body(body)

        def on_response_complete(self) -> None:
            if not self.pipeline and not self.transport.is_closing():
                idle[self] = None  # uvicorn's own timer runs until the next byte comes
            super().on_response_complete()

        def _await_head(self) -> None:
            idle[self] = None
            self._deadline = self.loop.call_later(client_timeout, self.transport.close)

        def _stop_waiting(self) -> None:
            idle.pop(self, None)
            if self._deadline:
                self._deadline.cancel()
                self._deadline = None

        def _refuse(self) -> None:
            """What still comes is read and dropped until the deadline, or a reset would overtake the answer."""
            if self.transport.is_closing() or self not in idle:  # such as endless trailers after a chunked body
                return self.transport.abort()
            body = msgspec.json.encode(_head_too_large().body())
            head = "HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\nconnection: close"
            self.transport.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body)
            self.transport.write_eof()
            self._refused, self.headers = True, []
            self.parser: Any = None  # it holds what it was given of the head

    return Guarded


class _HeadWithBody:
    """One reply's transport. uvicorn writes a head by itself, which wakes the client for nothing if a body follows."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head is None and b"\r\ncontent-length: " in data:
            self._head = data
        else:
            self._transport.write(self._head + data if self._head else data)
            self._head = b""


def _head_too_large() -> HeadTooLarge:
    message = f"A request can have {MAX_HEADERS} headers, and {MAX_HEAD_BYTES:,} bytes in those and its URL."
    return HeadTooLarge(message, code="headers_too_large")
