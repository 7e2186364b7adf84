"""One model's embeddings and labels. Short requests share a pass, with no timer. A long pass takes several steps."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from ... import ragged
from ...readout import SpladeLayer
from ...readout_config import Pool
from ...transformer import Transformer
from ..limits import Limits
from ..messages import Event
from ..messages.common import NOT_FINITE, OUT_OF_MEMORY, Arrays, Failed, Load, Started
from ..messages.pooling import Embed
from ..turns import Turns
from .passes import FULL_SPEED_TOKENS, MAX_TEXTS, Download, Passes, Share, kind_of
from .slices import Sliced

NO_HEAD = "This checkpoint was saved without the head that predicts masked words."


@dataclass(eq=False)
class _Job:
    request: Embed
    bounds: np.ndarray  # text i is ids[bounds[i] : bounds[i + 1]]
    started: bool = False
    launched: int = 0  # texts
    results: list[dict[str, np.ndarray]] = field(default_factory=list)

    def next_share(self, room: int, texts: int = MAX_TEXTS) -> Share:
        """What fits in `room` tokens, and at least one text."""
        first = self.launched
        end = max(min(ragged.end_within(self.bounds, first, room), first + texts), first + 1)
        return Share(self.request, slice(first, end), slice(int(self.bounds[first]), int(self.bounds[end])))


class Embedder:
    def __init__(self, model: Transformer, limits: Limits) -> None:
        self._model = model
        self._passes = Passes(model, limits)
        self._pass_tokens = limits.max_batch_tokens
        self._jobs: dict[int, _Job] = {}
        self._turns: Turns[_Job] = Turns()  # those with texts left to launch
        self._paused: dict[_Job, tuple[Share, Sliced[Download]]] = {}
        self._launched: deque[tuple[list[Share], Download]] = deque()
        self._to_blame: list[Share] = []  # if memory runs out now
        self._events: list[Event] = []

    @property
    def busy(self) -> bool:
        return bool(self._jobs or self._events)

    @property
    def load(self) -> Load:
        running = sum(job.started for job in self._jobs.values())
        return Load(running, len(self._jobs) - running)

    def capture_all(self) -> None:
        self._passes.capture_all()

    def submit(self, request: Embed) -> None:
        if request.readout not in self._model.readouts:
            self._events.append(Failed(request.id, NO_HEAD, bad_request=True))
            return
        self._jobs[request.id] = job = _Job(request, ragged.bounds(request.lengths))
        self._turns.add(job, request.caller)

    def cancel(self, request_id: int, choice: int | None = None) -> None:
        if (job := self._jobs.pop(request_id, None)) and job in self._turns:
            self._turns.remove(job)
            self._paused.pop(job, None)

    def step(self) -> list[Event]:
        earlier = len(self._launched)
        if self._turns:
            self._take_a_turn()
        # A device that runs ahead is given its next pass before the last one's result is waited for.
        for _ in range(earlier if self._model.ops.runs_ahead and self._turns else len(self._launched)):
            self._collect(*self._launched.popleft())
        return self._take_events()

    def recover(self) -> list[Event]:
        for share in self._to_blame:
            self._fail(share.request.id, OUT_OF_MEMORY)
        return self._take_events()

    def _take_a_turn(self) -> None:
        for job in self._turns.first_items():
            if job in self._paused:
                return self._go_on(job)
            share = job.next_share(self._passes.step_tokens)  # a graph is quicker than a longer pass in slices
            if not FULL_SPEED_TOKENS <= share.size <= self._passes.step_tokens:
                share = job.next_share(self._pass_tokens)
            if share.size <= self._passes.step_tokens:
                return self._run_short(self._shares_with(share))
            if self._has_room_to_pause(share):
                self._paused[job] = share, self._passes.run([share])
                return self._go_on(job)

    def _has_room_to_pause(self, share: Share) -> bool:
        """Paused passes hold their states. Each doubling of size has its own room, so short never waits for long."""
        doubling = share.size.bit_length()
        held = sum(other.size for other, _ in self._paused.values() if other.size.bit_length() == doubling)
        return held < max(1 << doubling, 4 * self._pass_tokens)

    def _shares_with(self, first: Share) -> list[Share]:
        """Fill a short pass with the texts of those whose turns come next."""
        if len(self._turns) == 1:
            return [first]
        shares, kind = [first], kind_of(first.request, self._model)
        room, texts = self._passes.step_tokens - first.size, MAX_TEXTS - _count(first)
        for job in self._turns.first_items():
            if job.request is first.request or job in self._paused or kind_of(job.request, self._model) != kind:
                continue
            share = job.next_share(room, texts)
            if share.size > room or not texts:
                break
            shares.append(share)
            room, texts = room - share.size, texts - _count(share)
        return shares

    def _run_short(self, shares: list[Share]) -> None:
        self._begin(shares)
        _, download = _advance(self._passes.run(shares), np.inf)
        assert download
        for share in shares:
            self._turns.charge(share.request.caller, share.size)
        self._launch(shares, download)

    def _go_on(self, job: _Job) -> None:
        share, work = self._paused[job]
        self._begin([share])
        cost, download = _advance(work, self._passes.step_tokens)
        self._turns.charge(job.request.caller, cost)
        if download:
            del self._paused[job]
            self._launch([share], download)

    def _begin(self, shares: list[Share]) -> None:
        self._to_blame = [max(shares, key=lambda share: share.size)]
        for share in shares:
            if not (job := self._jobs[share.request.id]).started:
                job.started = True
                self._events.append(Started(share.request.id, 0))

    def _launch(self, shares: list[Share], download: Download) -> None:
        self._launched.append((shares, download))
        for share in shares:
            job = self._jobs[share.request.id]
            job.launched = share.texts.stop
            if job.launched == len(job.request.lengths):
                self._turns.remove(job)

    def _collect(self, shares: list[Share], download: Download) -> None:
        self._to_blame = shares
        arrays, end = download(), 0
        for share in shares:
            request, first, end = share.request, end, end + self._rows(share)
            if not (job := self._jobs.get(request.id)):
                continue
            job.results.append({name: array[first:end] for name, array in arrays.items()})
            if not np.isfinite(job.results[-1]["vectors"]).all():
                self._fail(request.id, NOT_FINITE)
            elif share.texts.stop == len(request.lengths):
                whole = {name: np.concatenate([result[name] for result in job.results]) for name in arrays}
                self._events.append(Arrays(request.id, whole))
                del self._jobs[request.id]

    def _rows(self, share: Share) -> int:
        request = share.request
        if any(isinstance(step, Pool | SpladeLayer) for step in self._model.readouts[request.readout]):
            return _count(share)
        return share.size if request.picked is None else int(request.picked[share.tokens].sum())

    def _fail(self, request_id: int, message: str) -> None:
        if request_id in self._jobs:
            self._events.append(Failed(request_id, message))
            self.cancel(request_id)

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events


def _count(share: Share) -> int:
    return share.texts.stop - share.texts.start


def _advance(work: Sliced[Download], budget: float) -> tuple[float, Download | None]:
    """Run slices until the budget is spent. Gives their cost, and the result if they were the last."""
    cost = 0.0
    try:
        while cost < budget:
            cost += next(work)
    except StopIteration as end:
        return cost, end.value
    return cost, None
