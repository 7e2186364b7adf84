"""A lane is one kind of work on one model. The engine gives the busy lanes steps in turn."""

from typing import Protocol

import torch

from .messages import Event, Load

OUT_OF_MEMORY_ERRORS = (torch.OutOfMemoryError, MemoryError)


class Lane(Protocol):
    @property
    def busy(self) -> bool: ...

    @property
    def load(self) -> Load: ...

    def step(self) -> list[Event]:
        """Do a bounded slice of work."""
        ...

    def cancel(self, request_id: int, choice: int | None = None) -> None: ...
