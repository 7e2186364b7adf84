"""Keeps large work off the event loop."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


async def off_loop_if(large: bool, work: Callable[[], Result]) -> Result:
    """Large work goes to a thread, so that other requests keep flowing. Small work is spared the hop."""
    return await asyncio.to_thread(work) if large else work()
