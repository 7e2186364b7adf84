"""Shows how far the work on a file is, which of its lines failed, and what was cut."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from ..errors import ApiError, BadRequest
from .failure import CommandError, in_command_terms
from .files import Line, TextFile


class Tally:
    def __init__(self, texts: TextFile) -> None:
        self._texts = texts
        self._failed = self._truncated_tokens = 0
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        self._bar = Progress(*columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4)

    @contextmanager
    def shown(self) -> Iterator[None]:
        self._task = self._bar.add_task("", total=self._texts.count)
        with self._bar:
            yield

    def count(self, lines: list[Line], truncated_tokens: int) -> None:
        self._truncated_tokens += truncated_tokens
        for line in lines:
            if line.fault:
                self._failed += 1
                print(f"Line {line.number} of {self._texts.path}: {line.fault}", file=sys.stderr)
        self._bar.advance(self._task, len(lines))

    def conclude(self, placeholder: str) -> None:
        """Raises if any line failed."""
        tell_of_cut_input(self._truncated_tokens)
        if self._failed:
            share = f"{self._failed:,} of {self._texts.count:,} lines failed"
            raise CommandError(f"{share}. The output is complete, with {placeholder} in place of each.")


def tell_of_cut_input(tokens: int) -> None:
    if tokens:
        print(f"--truncate cut {tokens:,} tokens of input, which the model did not read.", file=sys.stderr)


def failed(line: Line, error: ApiError) -> Line:
    """The line, marked with its fault. An error that is not this line's doing is raised, as every line would get it."""
    if isinstance(error, BadRequest):
        is_own = error.param in (None, "input") or error.code == "context_length_exceeded"
    else:
        is_own = error.status == ApiError.status
    if not is_own:
        raise error
    return line._replace(fault=in_command_terms(error, ("truncate", "max_tokens")))
