"""Starts and stops everything that a request needs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from ...model.engine.sizing import Wishes
from ...weights import hub
from ...weights.chat_template import read_chat_template
from ...weights.checkpoint import read_checkpoint
from ...weights.tokenizer import Tokenizer
from ..engine_client import EngineClient
from ..link import Ready, Start
from ..settings import Settings
from .catalog import Catalog, ServedModel


@dataclass(frozen=True)
class Service:
    settings: Settings
    catalog: Catalog
    engine: EngineClient
    ready: Ready


@asynccontextmanager
async def open_service(settings: Settings) -> AsyncIterator[Service]:
    sources = dict(spec.split("=", 1) if "=" in spec else (spec, spec) for spec in settings.models)
    checkpoints = {name: read_checkpoint(hub.fetch_settings(source)) for name, source in sources.items()}
    folders = {name: str(hub.fetch_weights(source)) for name, source in sources.items()}
    wishes = Wishes(
        settings.max_model_len,
        settings.max_running,
        settings.max_batch_tokens,
        settings.prefix_cache,
        bool(settings.speculate),
    )
    engine = EngineClient()
    try:
        ready = await engine.start(
            Start(folders, settings.device, settings.dtype, bool(settings.quantize), settings.kv_memory, wishes)
        )
        models = []
        for name, checkpoint in checkpoints.items():
            tokenizer = Tokenizer(checkpoint.folder)
            template = read_chat_template(checkpoint.folder, tokenizer.special_tokens)
            models.append(ServedModel(name, checkpoint, tokenizer, template, ready.limits[name]))
        yield Service(settings, Catalog(models), engine, ready)
    finally:
        await engine.stop()
