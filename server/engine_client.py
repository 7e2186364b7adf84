"""The HTTP process's end of the engine: sends requests, and hands each its own events."""

import asyncio
import itertools
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ..model.engine.messages import Arrays, Cancel, Event, Failed, Load, Request
from .errors import ApiError, BadRequest, StartupError
from .link import CannotStart, FrameReader, News, Ready, Start, frame


class Inbox:
    """The events of one call, which may be several engine requests."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._error: ApiError | None = None
        self._arrived = asyncio.Event()

    def put(self, event: Event) -> None:
        if isinstance(event, Failed):
            self._error = (BadRequest if event.bad_request else ApiError)(event.message)
        else:
            self._events.append(event)
        self._arrived.set()

    async def take(self) -> list[Event]:
        """All that has arrived, so a reader that falls behind catches up in one go. Raises if a request failed."""
        await self._arrived.wait()
        if self._error:
            raise self._error
        self._arrived.clear()
        events, self._events = self._events, []
        return events


class EngineClient(asyncio.Protocol):
    def __init__(self) -> None:
        self.loads: dict[str, Load] = {}
        self._ids = itertools.count()
        self._inboxes: dict[int, Inbox] = {}
        self._reader: FrameReader[News] = FrameReader(News)

    async def start(self, start: Start) -> Ready:
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-m", f"{__package__}.engine_process", str(theirs.fileno())]
        self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        theirs.close()
        loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[Ready] = loop.create_future()
        self._transport, _ = await loop.create_unix_connection(lambda: self, sock=ours)
        self._transport.write(frame(start))
        return await self._ready

    async def stop(self) -> None:
        self._transport.close()
        self._process.terminate()
        self._process.wait()

    def new_id(self) -> int:
        return next(self._ids)

    @contextmanager
    def submit(self, *requests: Request) -> Iterator[Inbox]:
        """Leaving the block cancels whatever is unfinished."""
        inbox = Inbox()
        self._inboxes |= {request.id: inbox for request in requests}
        self._transport.write(b"".join(map(frame, requests)))
        try:
            yield inbox
        finally:
            for request in requests:
                del self._inboxes[request.id]
                self.cancel(request.id)

    def cancel(self, request_id: int, choice: int | None = None) -> None:
        self._transport.write(frame(Cancel(request_id, choice)))

    async def arrays(self, request: Request) -> Arrays:
        """The answer to a request that has just one."""
        with self.submit(request) as inbox:
            while True:
                for event in await inbox.take():
                    if isinstance(event, Arrays):
                        return event

    def data_received(self, data: bytes) -> None:
        for news in self._reader.feed(data):
            if isinstance(news, Ready):
                self._ready.set_result(news)
            elif isinstance(news, CannotStart):
                self._ready.set_exception(StartupError(news.message))
            else:
                self.loads = news.loads
                for event in news.events:
                    if inbox := self._inboxes.get(event.id):
                        inbox.put(event)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._ready.done():
            self._ready.set_exception(StartupError("The engine ended while it was loading."))
