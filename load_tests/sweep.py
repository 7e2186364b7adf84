"""Times every feature on a CPU, at a small and a large size, beside the plain way of doing it with transformers."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import httpx
import torch
import transformers as hf

from tercet.server.settings import STARTER_MODELS

from .cpu import ON_CPU, SETTLE_SECONDS
from .launch import launch
from .report import Comparison
from .sweep_features import FEATURES, Pair, Subject, all_at_once

NAMES = [*FEATURES, "three-models"]


def time_features(names: list[str], rounds: int) -> Iterator[Comparison]:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    chosen = [(name, feature) for name, feature in FEATURES.items() if name in names]
    for model, features in groupby(chosen, lambda named: named[1].model):
        with _serving(model) as (subject,):
            for name, feature in features:
                _seconds(partial(feature.pair, subject, feature.sizes[0]), 1)  # loads the library's side
                for size in feature.sizes:
                    work = f"{model.rpartition('/')[2]}, {size:,} {feature.counts}"
                    yield _compare(name, work, partial(feature.pair, subject, size), rounds, feature.target)
    if "three-models" in names:
        with _serving(*STARTER_MODELS) as subjects:
            _seconds(partial(all_at_once, subjects, 1), 1)
            yield _compare("three-models", "8 requests for each", partial(all_at_once, subjects, 8), rounds, 1)


@contextmanager
def _serving(*models: str) -> Iterator[list[Subject]]:
    with launch(*models, *ON_CPU) as server, httpx.Client(base_url=server.url, timeout=None, trust_env=False) as http:
        yield [Subject(model, http) for model in models]


def _compare(name: str, work: str, make: Callable[[], Pair], rounds: int, target: float) -> Comparison:
    ours, theirs = (1e3 * seconds for seconds in _seconds(make, rounds))
    return Comparison(name, work, "ms", ours, target, "transformers", theirs, True, lower_is_better=True)


@torch.inference_mode()
def _seconds(make: Callable[[], Pair], rounds: int) -> list[float]:
    """Each side's median. Every round has new words, so that no cache can answer."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(rounds):
        for call, results in zip(make(), times, strict=True):
            time.sleep(SETTLE_SECONDS)
            began = time.perf_counter()
            call()
            results.append(time.perf_counter() - began)
    return [statistics.median(results) for results in times]
