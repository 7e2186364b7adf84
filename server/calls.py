"""The call that is being served: whose it is, what it holds, and whether its caller is still there.

The gate opens one for each HTTP request. It travels in a context variable, into threads too, so no route passes it on.
"""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from .budget import Budget

_UNIT = 1 << 14  # bytes that a call takes from the budget at a time, so that a short one seldom asks

_numbers = itertools.count(1)
_accounts = threading.RLock()  # threads hold memory too


@dataclass(slots=True)
class Progress:
    """What the engine did for a call. The times are `time.monotonic`'s, and 0 until the thing has happened."""

    model: str = ""
    submitted: float = 0.0
    started: float = 0.0
    first_result: float = 0.0
    last_result: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0


class Call:
    def __init__(self, key: bytes = b"", budget: Budget | None = None) -> None:
        self.key = key  # the digest of its API key
        self.number = next(_numbers)
        self.ended = False
        self.held = self.most_held = 0  # bytes
        self.progress = Progress()
        self._budget = budget

    def hold(self, size: int) -> None:
        """Counts this many more bytes against the budget until the call ends. Raises Overloaded if they do not fit."""
        with _accounts:
            if self._budget and not self.ended:
                if (before := _in_units(self.held)) != (after := _in_units(self.held + size)):
                    self._budget.resize(self.key, before, after)
                self.held += size
                self.most_held = max(self.most_held, self.held)

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self.hold(size)
        try:
            yield
        finally:
            self.hold(-size)

    def end(self) -> None:
        with _accounts:
            self.hold(-self.held)
            self.ended = True


def _in_units(size: int) -> int:
    return size + -size % _UNIT


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call:
    """The command line and the Python API have no gate: each use of the engine is a call of its own, with no budget."""
    return _current.get() or Call()


@contextmanager
def serving(call: Call) -> Iterator[Call]:
    token = _current.set(call)
    try:
        yield call
    finally:
        _current.reset(token)
        call.end()
