"""Runs the application under uvicorn."""

import uvicorn

from .app import create_app
from .settings import Settings


def run_server(settings: Settings) -> None:
    uvicorn.run(create_app(settings), host=settings.host, port=settings.port)
