"""Starts real `tercet serve` processes for tests."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from load_tests.ports import HOST, free_port, gets_ready

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRANSLATOR = "google-t5/t5-small"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
GPT2 = "openai-community/gpt2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TERCET = [sys.executable, "-m", "tercet.server"]


@dataclass
class Server:
    url: str
    http: httpx.Client
    process: subprocess.Popen

    def post(self, path, **body):
        """The reply to a request that must succeed."""
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, status=400, **body):
        """The error of a request that must fail."""
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json()["error"]


@contextmanager
def live_server(*models, command=TERCET, stderr=None, **settings):
    """Settings go in as environment variables: `max_queue=2` is TERCET_MAX_QUEUE=2."""
    port = free_port()
    settings = {"port": port, "device": "cpu"} | settings
    environment = os.environ | {f"TERCET_{name.upper()}": str(value) for name, value in settings.items()}
    process = subprocess.Popen([*command, "serve", *map(str, models)], env=environment, stderr=stderr)
    url = f"http://{HOST}:{port}"
    try:
        assert gets_ready(process, port), f"The server did not get ready (exit status {process.poll()})."
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
            yield Server(url, http, process)
    finally:
        process.terminate()
        process.wait()
