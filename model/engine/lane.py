"""A lane is one kind of work on one model. The engine gives the busy lanes steps in turn."""

from typing import Protocol

import torch

from .messages import Event, Load


def is_out_of_memory(error: Exception) -> bool:
    """Torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "DefaultCPUAllocator" in str(error)


class Lane(Protocol):
    @property
    def busy(self) -> bool: ...

    @property
    def load(self) -> Load: ...

    def step(self) -> list[Event]:
        """Do a bounded slice of work."""
        ...

    def cancel(self, request_id: int, choice: int | None = None) -> None: ...
