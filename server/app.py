"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response

from .errors import ApiError
from .routes import attention, chat, classify, completions, embeddings, encode, page, rerank, tokenize
from .routes.common import json_response
from .service.service import open_service
from .settings import Settings


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with open_service(settings) as app.state.service:
            yield

    app = FastAPI(title="Tercet", lifespan=lifespan)
    for routes in (completions, chat, embeddings, encode, rerank, classify, attention, tokenize, page):
        app.include_router(routes.router)

    @app.exception_handler(ApiError)
    async def api_error(_: Request, error: ApiError) -> Response:
        return json_response(error.body(), error.status)

    @app.get("/ready")
    async def ready() -> Response:
        return json_response({"status": "ready"})

    return app
