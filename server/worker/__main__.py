"""The engine process: take in what has arrived, run a step, report it.

Any exception that the engine does not handle ends the process, and the HTTP process starts another.
"""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...model.engine.messages.common import Load
from ...model.ops.host import settle_process
from ..link.frames import CommandReader, FrameReader, Report, Start, Survey, send

if TYPE_CHECKING:
    from ...model.engine.engine import Engine

_READ_SIZE = 1 << 18
_LOAD_INTERVAL = 0.1  # seconds; the load doubles as a sign of life while steps yield no events


def main(link: socket.socket) -> None:
    from .loading import explain, load_engine  # sets up the environment, and then imports torch
    from .room import room_on

    reader: FrameReader[Survey | Start] = FrameReader(Survey | Start)
    messages = (message for data in iter(lambda: _read(link), None) for message in reader.feed(data))
    while isinstance(start := next(messages), Survey):
        send(link, room_on(start))
    try:
        engine, ready = load_engine(start, lambda progress: send(link, progress))
    except Exception as error:
        send(link, explain(error))
        return
    settle_process()
    send(link, ready)
    serve(engine, link)


def serve(engine: "Engine", link: socket.socket) -> None:
    reader = CommandReader()
    busy, loads_due, last_loads = False, 0.0, None
    at_first = [model.load for model in engine.models.values()]
    while True:
        for command in reader.feed(_read_waiting(link) if busy else _read(link)):
            engine.submit(command)
        began = time.monotonic()
        events = engine.step()
        ended, busy, loads = time.monotonic(), engine.busy, None
        if ended >= loads_due or not busy:
            now = [model.load for model in engine.models.values()]
            if now != last_loads or not events:
                loads = dict(zip(engine.models, map(_since, at_first, now), strict=True))
            loads_due, last_loads = ended + _LOAD_INTERVAL, now
        if events or loads:
            send(link, Report(events, ended - began, loads))
        del events  # or a large result would be kept while the engine waits for work


def _since(first: Load, now: Load) -> Load:
    """The totals leave out the self-test's own requests."""
    totals = ("preemptions", "drafted", "accepted")
    return replace(now, **{name: getattr(now, name) - getattr(first, name) for name in totals})


def _read(link: socket.socket, flags: int = 0) -> bytes:
    if data := link.recv(_READ_SIZE, flags):
        return data
    raise ConnectionResetError


def _read_waiting(link: socket.socket) -> bytes:
    pieces = []
    with suppress(BlockingIOError):
        while True:
            pieces.append(_read(link, socket.MSG_DONTWAIT))
    return b"".join(pieces)


def _end_with_parent() -> None:
    """Even in the middle of loading, or of a long step."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    # A terminal or a service manager signals both processes, and the other one needs us while it drains.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(ConnectionError):
        main(socket.socket(fileno=int(sys.argv[1])))
