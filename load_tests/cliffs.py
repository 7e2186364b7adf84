"""Looks for cliffs on a GPU: in sampling options, more clients, long prompts, long contexts and memory."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from tercet.model.parameters import parameter_count
from tercet.weights import hub
from tercet.weights.checkpoint import read_checkpoint

from .card import VALUE_BYTES, Card
from .checkpoints import resolve
from .client import HttpClient
from .launch import launch, peak_memory
from .measurement import Measurement, measure
from .prompts import Prompts
from .report import Comparison
from .workloads import WORKLOADS, Workload

Measure = Callable[[Workload], Measurement]

CLIENTS = (1, 2, 4, 5, 8, 16, 17, 32, 64, 128, 256, 512)  # 5 and 17 lie just past a change of kernel or bucket
_KV_BYTES = 32 << 30  # fixed, so that what else is on the card can be told from it
_SHORT, _LONG = 128, 8000  # tokens of context

_at_most = partial(Comparison, lower_is_better=True, is_peer=False)


def check_cliffs(shape: str, card: Card) -> Iterator[Comparison]:
    source = resolve(shape)
    config, prompts = read_checkpoint(hub.fetch_settings(source)).config, Prompts(source)
    with launch(f"model={source}", "--kv-memory", str(_KV_BYTES), card=card) as server, peak_memory(server) as peak:
        run = partial(measure, HttpClient(server.url, "model"), prompts=prompts)
        run(WORKLOADS["team"].warm_up())
        yield from _options(shape, run)
        yield _more_clients(shape, run)
        yield _interruption(shape, run)
        extra_reads = (_LONG - _SHORT) * config.kv_values_per_token * VALUE_BYTES / card.bytes_per_second
        growth = _step_ms(run, _LONG) - _step_ms(run, _SHORT)
        yield _at_most(
            "context", f"{shape}, a step's growth at {_LONG:,} tokens", "ms", growth, 2e3 * extra_reads + 0.15
        )
    rest = peak.card_bytes - VALUE_BYTES * parameter_count(config) - _KV_BYTES
    yield _at_most("memory", f"{shape}, beyond weights and KV", "GiB", rest / 2**30, 3)


def _options(shape: str, run: Measure) -> Iterator[Comparison]:
    plain = run(WORKLOADS["team"]).throughput
    for name in "team-top-p", "team-penalties", "team-logprobs":
        yield Comparison(
            name, shape, "tokens/s", run(WORKLOADS[name]).throughput, 0.85, "team", plain, True, is_peer=False
        )


def _more_clients(shape: str, run: Measure) -> Comparison:
    """The largest drop from the best that fewer clients got."""
    rates = [
        run(replace(WORKLOADS["team"], clients=clients, requests=max(3 * clients, 12))).throughput
        for clients in CLIENTS
    ]
    worst = min(range(1, len(rates)), key=lambda at: rates[at] / max(rates[:at]))
    work = f"{shape}, at {CLIENTS[worst]} clients"
    return Comparison("clients", work, "tokens/s", rates[worst], 0.9, "fewer", max(rates[:worst]), True, is_peer=False)


def _interruption(shape: str, run: Measure) -> Comparison:
    streams = replace(WORKLOADS["solo"], clients=4, requests=4, tokens_out=(2000, 2000))
    with ThreadPoolExecutor(1) as background:
        streaming = background.submit(run, streams)
        time.sleep(0.2)
        run(replace(WORKLOADS["long"], requests=1))
        gap = streaming.result().gap_max_ms or 0
    return _at_most("interruption", f"{shape}, longest gap beside a long prompt", "ms", gap, 40)


def _step_ms(run: Measure, context: int) -> float:
    figures = run(replace(WORKLOADS["long"], requests=3, tokens_in=(context, context)))
    return (figures.reply_ms - (figures.first_token_ms or 0)) / (WORKLOADS["long"].tokens_out[0] - 1)
