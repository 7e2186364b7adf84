import gc

import pytest
from typer.testing import CliRunner

from tercet.server.cli import app


@pytest.fixture
def tercet(monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder. An exception that would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERCET_DEVICE", "cpu")
    yield lambda *arguments, **more: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **more)
    gc.unfreeze()  # a service freezes all that its process holds


@pytest.fixture
def refusal(tercet):
    """The one line that a command which must fail prints."""

    def run(*arguments, status=1):
        result = tercet(*arguments)
        assert (result.exit_code, result.stdout) == (status, ""), result.output
        (sentence,) = result.stderr.splitlines()
        return sentence

    return run
