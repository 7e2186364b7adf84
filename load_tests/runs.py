"""Runs workloads on one model: on a server started for it, on one that is running, or on a peer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tercet.weights import hub
from tercet.weights.checkpoint import read_checkpoint

from .card import Card, least_bytes_read
from .checkpoints import resolve
from .client import HttpClient
from .launch import launch, peak_memory
from .measurement import Backend, measure, summarize
from .prompts import Prompts
from .report import Run
from .workloads import Workload

Named = Sequence[tuple[str, Workload]]

_CHANGE_THE_BYTES_READ = ("--quantize", "--speculate", "--dtype", "--device")


def run_on(backend: Backend, model: str, workloads: Named) -> Iterator[Run]:
    prompts = Prompts(resolve(model))
    for name, workload in workloads:
        measure(backend, workload.warm_up(), prompts)
        yield Run(Path(model).name, name, _load(workload), measure(backend, workload, prompts))


def run_on_new_server(model: str, workloads: Named, card: Card | None, options: Sequence[str] = ()) -> Iterator[Run]:
    source = resolve(model)
    prompts, config = Prompts(source), read_checkpoint(hub.fetch_settings(source)).config
    plain = not any(option.startswith(_CHANGE_THE_BYTES_READ) for option in options)
    with launch(f"model={source}", *options, card=card) as server:
        client = HttpClient(server.url, "model")
        for name, workload in workloads:
            measure(client, workload.warm_up(), prompts)
            requests = workload.draw(prompts)
            with peak_memory(server) as peak:
                figures = summarize(requests, client(workload, requests))
            share = None
            if card and plain and not workload.texts and not workload.rate:
                share = least_bytes_read(config, workload, requests) / figures.seconds / card.bytes_per_second
            usage = server.startup_seconds, peak.resident_bytes, peak.card_bytes, share
            yield Run(Path(model).name, name, _load(workload), figures, *usage)


def _load(workload: Workload) -> str:
    if workload.rate:
        return f"{workload.rate:g} requests/s"
    return f"{workload.clients} client{'s' * (workload.clients > 1)}"
