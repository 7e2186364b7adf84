"""Files of texts, read a line at a time, and files of results, which appear only when they are whole."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from .failure import CommandError

_OTHER_FORMATS = (".csv", ".tsv", ".json")  # read as plain lines, these would give results for their punctuation
# Bytes that are not UTF-8 become surrogates, so that the error can say where they are.
_DECODING: dict[str, Any] = {"encoding": "utf-8-sig", "errors": "surrogateescape"}


class Line(NamedTuple):
    number: int
    record: Any  # what the line holds: the text, or the JSON object around it
    text: str = ""
    fault: str | None = None  # why it has no text


def is_json_lines(path: Path) -> bool:
    return path.suffix.lower() in (".jsonl", ".ndjson")


class TextFile:
    """The lines that are not blank. A first pass counts them, and finds a wrong file before a model is loaded."""

    def __init__(self, path: Path, field: str | None) -> None:
        if not path.is_file():
            raise CommandError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
        if path.suffix.lower() in _OTHER_FORMATS:
            raise CommandError(
                f"{path} must be a .txt file with a text a line, or a .jsonl file with an object a line."
            )
        if field is not None and not is_json_lines(path):
            raise CommandError(f"--field is for a .jsonl file, and {path} is not one.")
        self.path, self._field = path, "text" if field is None else field
        self.count = sum(1 for _ in self._filled_lines())
        if not self.count:
            raise CommandError(f"{path} has no text in it.")
        if all(line.fault for line in self):
            first = next(iter(self))
            raise CommandError(f"No line of {path} can be used. Line {first.number}: {first.fault}")

    def __iter__(self) -> Iterator[Line]:
        holds_json, count = is_json_lines(self.path), 0
        for number, text in self._filled_lines():
            count += 1
            yield self._parse(number, text) if holds_json else Line(number, text, text)
        if count != self.count:
            raise CommandError(f"{self.path} changed while it was being read.")

    def _filled_lines(self) -> Iterator[tuple[int, str]]:
        with self.path.open(**_DECODING) as file:
            for number, line in enumerate(file, 1):
                if not _is_text(line):
                    raise CommandError(f"Line {number} of {self.path} is not UTF-8 text. Save the file as UTF-8.")
                if text := line.strip():
                    yield number, text

    def _parse(self, number: int, text: str) -> Line:
        try:
            record = json.loads(text)  # unlike a strict parser, it takes the NaN that pandas and Python write
        except (ValueError, RecursionError) as error:
            return Line(number, text, fault=f"It is not one JSON object ({getattr(error, 'msg', error)}).")
        if isinstance(record, dict) and isinstance(record.get(self._field), str):
            return Line(number, record, record[self._field])
        return Line(number, record, fault=f"It is not an object with a text in {self._field!r}, which --field names.")


def piped_text() -> str:
    """Standard input, read as a file is."""
    with TextIOWrapper(sys.stdin.buffer, **_DECODING) as stream:
        text = stream.read()
    if not _is_text(text):
        raise CommandError("Standard input is not UTF-8 text. Convert it to UTF-8.")
    return text.removesuffix("\n")


@contextmanager
def written_whole(path: Path, source: Path | None = None) -> Iterator[BinaryIO]:
    """Until the block ends well, whatever was at `path` stays."""
    if path.exists() and not path.is_file():
        raise CommandError(f"--output must name a file, and {path} is not one.")
    if source and path.exists() and path.samefile(source):
        raise CommandError(f"--output would overwrite the input, {source}. Give it another name.")
    target = path.resolve()
    partial = target.with_name(f"{target.name}.{os.getpid()}.part")
    try:
        file = partial.open("xb")
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        with file:
            yield file
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _is_text(line: str) -> bool:
    try:
        return b"\0" not in line.encode()
    except UnicodeEncodeError:
        return False
