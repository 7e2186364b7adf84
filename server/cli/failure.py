"""A command that cannot go on says why in one plain sentence."""

import re
import sys
from collections.abc import Container
from typing import Any

import typer
from typer.core import TyperGroup

from ...weights.errors import CheckpointError
from ..errors import ApiError, StartupError

_ARGUMENTS = {"input": "the text", "messages": "the text", "output": "the target"}


class CommandError(Exception):
    """The message gives the cause and the remedy."""


class PlainFailures(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            print(error.format_message(), file=sys.stderr)
            raise typer.Exit(2) from None
        except BrokenPipeError:  # the reader has seen enough, and Typer ends quietly
            raise
        except ApiError as error:
            message = in_command_terms(error, [option.name for option in self.commands[ctx.invoked_subcommand].params])
        except OSError as error:
            message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        except (CommandError, CheckpointError, StartupError) as error:
            message = str(error)
        print(message, file=sys.stderr)
        raise typer.Exit(1)


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def in_command_terms(error: ApiError, options: Container[str | None]) -> str:
    """The service names the fields of a request, which here are arguments and options."""

    def term(match: re.Match[str]) -> str:
        if argument := _ARGUMENTS.get(match[1]):
            return argument if match.start() else argument.capitalize()
        return flag(match[1]) if match[1] in options else match[0]

    return re.sub("`([a-z_]+)`", term, error.message)
