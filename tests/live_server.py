"""Starts real `tercet serve` processes for tests."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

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


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def live_server(*models, command=TERCET, stderr=None, **settings):
    """Settings go in as environment variables: `max_queue=2` is TERCET_MAX_QUEUE=2."""
    port = free_port()
    settings = {"port": port, "device": "cpu"} | settings
    environment = os.environ | {f"TERCET_{name.upper()}": str(value) for name, value in settings.items()}
    process = subprocess.Popen([*command, "serve", *map(str, models)], env=environment, stderr=stderr)
    url = f"http://127.0.0.1:{port}"
    try:
        with httpx.Client(base_url=url, timeout=300, trust_env=False) as http:
            _wait_until_ready(http, process)
            yield Server(url, http, process)
    finally:
        process.terminate()
        process.wait()


def _wait_until_ready(http, process):
    deadline = time.monotonic() + 900  # a first run downloads and compiles
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if http.get("/ready").status_code == 200:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.05)
    raise RuntimeError(f"The server did not get ready (exit status {process.poll()}).")
