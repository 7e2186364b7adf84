"""The `tercet` command."""

import typer

app = typer.Typer()


@app.callback()
def _commands() -> None:
    """Serve transformers."""


@app.command()
def serve(models: list[str] = typer.Argument(None)) -> None:  # noqa: B008
    from ..serving import run_server
    from ..settings import Settings

    run_server(Settings(models=models) if models else Settings())


def main() -> None:
    app()
