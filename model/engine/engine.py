"""Serves several models on one device."""

from collections import deque
from collections.abc import Callable

import torch
from msgspec.structs import astuple

from ..transformer import Transformer
from .cache_layout import cache_layout
from .generation.admission import Admission
from .generation.generator import Generator
from .generation.runner import Runner
from .generation.scheduler import Scheduler
from .generation.scratch import Scratch
from .generation.sequence import Grammar
from .inspection.inspector import Inspector
from .lane import Lane, is_out_of_memory
from .limits import Limits
from .messages import Event, Request
from .messages.common import Cancel, Load
from .messages.generation import Generate
from .messages.inspection import Encode, Inspect
from .messages.pooling import Embed
from .pooling.embedder import Embedder
from .sizing import scratch_rates


def _generator(model: Transformer, limits: Limits, grammars: Callable[[str], Grammar] | None) -> Generator:
    ops, layout = model.ops, cache_layout(model.config)
    admission = Admission(layout, limits, len(model.encoder.blocks) if model.encoder else 0, model.adapters)
    scheduler = Scheduler(admission, limits, ops.buckets(limits.max_batch_tokens) if ops.captures_each_size else [])
    scratch = Scratch(*scratch_rates(model.config, ops.dtype.itemsize))
    return Generator(Runner(model, layout, limits), scheduler, scratch, ops.runs_ahead, grammars)


class ModelLanes:
    """Everything that one model can be asked to do."""

    def __init__(self, model: Transformer, limits: Limits, grammars: Callable[[str], Grammar] | None = None) -> None:
        self.model = model
        self.limits = limits
        self.generator = model.head and _generator(model, limits, grammars)
        self.embedder = Embedder(model, limits)
        self.inspector = Inspector(model, limits)
        self.lanes: list[Lane] = [lane for lane in (self.generator, self.embedder, self.inspector) if lane]

    @property
    def load(self) -> Load:
        return Load(*map(sum, zip(*(astuple(lane.load) for lane in self.lanes), strict=True)))

    def submit(self, request: Request) -> None:
        match request:
            case Generate():
                assert self.generator
                self.generator.submit(request)
            case Embed():
                self.embedder.submit(request)
            case Encode() | Inspect():
                self.inspector.submit(request)


class Engine:
    def __init__(self, models: dict[str, ModelLanes]) -> None:
        self.models = models
        self._by_name = models | {name: lanes for lanes in models.values() for name in lanes.model.adapters}
        self._ops = {lane: lanes.model.ops for lanes in models.values() for lane in lanes.lanes}
        self._time_used = dict.fromkeys(self._ops, 0.0)
        self._on_the_device: deque[tuple[Lane, Callable[[], float | None]]] = deque()  # steps not charged yet

    @property
    def busy(self) -> bool:
        return any(lane.busy for lane in self._time_used)

    def submit(self, message: Request | Cancel) -> None:
        if isinstance(message, Cancel):
            for lane in self._time_used:
                lane.cancel(message.id, message.choice)
        else:
            self._by_name[message.model].submit(message)

    def step(self) -> list[Event]:
        """Step the busy lane that has had the least time, so that long steps do not crowd out short ones."""
        busy = [lane for lane in self._time_used if lane.busy]
        if not busy:
            return []
        self._charge_finished_steps()
        lane = min(busy, key=self._time_used.__getitem__)
        now = self._time_used[lane]
        for other, used in self._time_used.items():  # an idle lane saves nothing up
            self._time_used[other] = max(used, now)
        stop = self._ops[lane].stopwatch()
        with torch.inference_mode():
            events = _step(lane)
        self._on_the_device.append((lane, stop()))
        return events

    def _charge_finished_steps(self) -> None:
        """By the device's clock. By the host's, a lane would pay for another's work that it had to wait behind."""
        while self._on_the_device and (seconds := self._on_the_device[0][1]()) is not None:
            self._time_used[self._on_the_device.popleft()[0]] += seconds


def _step(lane: Lane) -> list[Event]:
    try:
        return lane.step()
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return lane.recover()
