"""The engine process: take in what has arrived, run a step, report it. It ends when the link closes."""

import select
import socket
import sys

from ..model.engine.engine import Engine
from .engine_loading import load_engine
from .link import Command, FrameReader, Report, Start, frame

_READ_SIZE = 1 << 18


def main(link: socket.socket) -> None:
    reader: FrameReader[Start] = FrameReader(Start)
    while not (starts := reader.feed(link.recv(_READ_SIZE))):
        pass
    engine, ready = load_engine(starts[0])
    link.sendall(frame(ready))
    serve(engine, link)


def serve(engine: Engine, link: socket.socket) -> None:
    reader: FrameReader[Command] = FrameReader(Command)
    while True:
        timeout = 0 if engine.busy else None
        while select.select([link], [], [], timeout)[0]:
            if not (data := link.recv(_READ_SIZE)):
                return
            for command in reader.feed(data):
                engine.submit(command)
            timeout = 0
        events = engine.step()
        link.sendall(frame(Report(events, {name: model.load for name, model in engine.models.items()})))


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
