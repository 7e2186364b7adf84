import pytest

from tercet.model.ops.host import prepare_process
from tests.live_server import CHAT, EMBEDDER, GPT2, RERANKER, TRANSLATOR, live_server

prepare_process()  # before any test imports torch


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def server():
    """One server with real checkpoints, for every test that leaves it as it was."""
    with live_server(CHAT, TRANSLATOR, EMBEDDER, GPT2, RERANKER) as server:
        yield server
