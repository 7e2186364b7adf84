"""What the HTTP process and the engine process say to each other.

They share a socket pair, which has no name for a third process to find. A frame is a length, MessagePack, and
then the bytes of each array that it names, so that a large result is never copied whole.
"""

import socket
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Generic, Literal, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from ...model.engine.limits import Limits
from ...model.engine.messages import Event, Request
from ...model.engine.messages.common import Cancel, Load
from ...model.engine.messages.generation import Generate
from ...model.engine.self_test.findings import Result
from ...model.engine.sizing import AskedLimits
from ...weights.checkpoint import Pin

Frame = TypeVar("Frame")
_LENGTH = struct.Struct("<Q")
_COPIED_BYTES = 1 << 18  # copying this much costs less than another write


class Errand(msgspec.Struct, frozen=True):
    """What an engine does besides getting ready. Both errands run the self-test even if it has passed before."""

    benchmark: bool = False
    tuning_seconds: float = 0.0


class Survey(msgspec.Struct, tag=True):
    """May come before `Start`, and is answered with a `Room`."""

    device: str


class Room(msgspec.Struct):
    device: str | None  # None if there is no such device
    bytes: int


class Start(msgspec.Struct, tag=True):
    checkpoints: dict[str, Pin]  # by served name
    device: str
    dtype: str
    quantize: Literal["int8", "int4"] | None
    kv_memory: int | None
    asked: AskedLimits
    ops: str = "auto"
    failed_levels: tuple[str, ...] = ()
    errand: Errand | None = None


class Trying(msgspec.Struct, tag=True):
    """Sent before a level of ops is loaded, so that even a crash can be laid at its door."""

    level: str
    next_level: str | None
    machine: dict[str, str]


class Ready(msgspec.Struct, tag=True):
    device: str
    backend: str
    dtype: str
    limits: dict[str, Limits]
    kv_bytes: dict[str, int]


class CannotStart(msgspec.Struct, tag=True):
    message: str
    bad_checkpoint: bool = False
    bad_level: bool = False  # other ops might work


class Report(msgspec.Struct, tag=True):
    """One step's events, for all requests."""

    events: list[Event]
    seconds: float  # that the step took
    loads: dict[str, Load] | None  # if they changed: now and then, and whenever the engine runs out of work


class Alike(msgspec.Struct, tag=True, array_like=True):
    """A request that has the rules and the grammar of the one before it. They can be far larger than its prompt."""

    request: Generate


Command = Request | Alike | Cancel
Progress = Trying | Result
News = Progress | Ready | CannotStart | Report


def _parts(message: object) -> list[bytearray | memoryview]:
    def pack(array: np.ndarray) -> tuple[str, tuple[int, ...]]:
        parts.append(_bytes_of(np.ascontiguousarray(array)))
        return array.dtype.str, array.shape

    parts: list[bytearray | memoryview] = [head := bytearray(_LENGTH.size)]
    msgspec.msgpack.Encoder(enc_hook=pack).encode_into(message, head, _LENGTH.size)
    _LENGTH.pack_into(head, 0, len(head) - _LENGTH.size)
    return parts


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def frame(message: Survey | Start | Command | News) -> bytes:
    return b"".join(_parts(message))


def send(link: socket.socket, message: Room | News) -> None:
    """Large arrays go from where they are, with no copy."""
    parts = _parts(message)
    for part in parts if sum(map(len, parts)) > _COPIED_BYTES else [b"".join(parts)]:
        link.sendall(part)


def frames_of(requests: Iterable[Request]) -> bytearray:
    """One call's requests, with what they share sent once. A `CommandReader` puts it back."""
    data, previous = bytearray(), None
    for request in requests:
        if isinstance(request, Generate) and previous == (request.rules, request.grammar):
            data += frame(Alike(replace(request, rules=None, grammar=None)))
        else:
            data += frame(request)
            previous = (request.rules, request.grammar) if isinstance(request, Generate) else None
    return data


class FrameReader(Generic[Frame]):
    def __init__(self, kind: Any) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind, dec_hook=self._new_array)
        self._buffer = bytearray()
        self._message: Frame | None = None  # decoded, and waiting for its arrays
        self._unfilled: deque[memoryview] = deque()

    def feed(self, data: bytes) -> list[Frame]:
        """The messages that this data completes."""
        self._buffer += data
        messages = []
        while (self._message is not None or self._decode()) and self._fill_arrays():
            messages.append(self._message)
            self._message = None
        return messages

    def _decode(self) -> bool:
        buffer = self._buffer
        if len(buffer) < _LENGTH.size or len(buffer) < (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
            return False
        self._message = self._decoder.decode(memoryview(buffer)[_LENGTH.size : end])
        del buffer[:end]
        return True

    def _new_array(self, _: type, packed: Any) -> np.ndarray:
        dtype, shape = packed
        self._unfilled.append(_bytes_of(array := np.empty(shape, dtype)))
        return array

    def _fill_arrays(self) -> bool:
        while self._unfilled:
            room = self._unfilled.popleft()
            size = min(len(room), len(self._buffer))
            room[:size] = memoryview(self._buffer)[:size]
            del self._buffer[:size]
            if size < len(room):
                self._unfilled.appendleft(room[size:])
                return False
        return True


class CommandReader:
    def __init__(self) -> None:
        self._frames: FrameReader[Command] = FrameReader(Command)
        self._shared: dict[str, Any] = {}

    def feed(self, data: bytes) -> Iterator[Request | Cancel]:
        for command in self._frames.feed(data):
            if isinstance(command, Generate):
                self._shared = {"rules": command.rules, "grammar": command.grammar}
            yield replace(command.request, **self._shared) if isinstance(command, Alike) else command
