"""From the times of single requests to the figures of a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .prompts import Prompts
from .workloads import Request, Workload


class LoadTestError(Exception):
    """The run is void: a figure for other work than was asked for would mislead."""


@dataclass(frozen=True)
class Timing:
    """Seconds on the monotonic clock, which all processes of a machine share."""

    sent: float
    arrivals: list[float]  # of each piece of the reply


Backend = Callable[[Workload, list[Request]], list[Timing]]  # a server over HTTP, or a library in this process


@dataclass(frozen=True)
class Measurement:
    seconds: float
    throughput: float  # output tokens, or embedded texts, a second
    prompt_throughput: float
    reply_ms: float  # medians, unless the name says otherwise
    reply_p99_ms: float
    first_token_ms: float | None = None  # these need a stream
    first_token_p99_ms: float | None = None
    gap_ms: float | None = None  # between the pieces of a stream, as its reader sees them
    gap_p99_ms: float | None = None
    gap_max_ms: float | None = None


def measure(backend: Backend, workload: Workload, prompts: Prompts) -> Measurement:
    requests = workload.draw(prompts)
    return summarize(requests, backend(workload, requests))


def summarize(requests: list[Request], timings: list[Timing]) -> Measurement:
    seconds = max(timing.arrivals[-1] for timing in timings) - min(timing.sent for timing in timings)
    made = sum(request.tokens_out or len(request.texts) for request in requests)
    read = sum(request.tokens_in for request in requests)
    figures = _milliseconds([timing.arrivals[-1] - timing.sent for timing in timings], 50, 99)
    gaps = np.concatenate([np.diff(timing.arrivals) for timing in timings])
    if len(gaps):
        figures += _milliseconds([timing.arrivals[0] - timing.sent for timing in timings], 50, 99)
        figures += _milliseconds(gaps, 50, 99, 100)
    return Measurement(seconds, made / seconds, read / seconds, *figures)


def expect(what: str, wanted: int, got: int) -> None:
    if got != wanted:
        raise LoadTestError(f"Expected {wanted} {what}, and got {got}.")


def _milliseconds(seconds: Sequence[float] | np.ndarray, *percentiles: int) -> list[float]:
    return (1e3 * np.percentile(seconds, percentiles)).tolist()
