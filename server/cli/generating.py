"""`tercet generate`"""

import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..errors import ApiError
from ..service.catalog import ServedModel
from ..service.chat import ChatMessage, chat_prompt
from ..service.decoding import Decoding
from ..service.generation import Plan, generate, plan_generation
from ..service.options import GenerationOptions
from ..service.service import Service
from ..settings import Settings
from .failure import CommandError
from .files import Line, TextFile, is_json_lines, piped_text, written_whole
from .progress import Tally, failed
from .running import in_order, model_for, with_service

_CONTINUATION_TOKENS = 256  # a model that only continues a text may never end it
_LINES_PER_ROW = 4  # lines under way for each row of the engine, so that one long answer does not leave rows empty


@dataclass(frozen=True)
class Asking:
    """How a text becomes a request: as a user's message if the model has a chat template, or else as it is."""

    options: GenerationOptions
    system: str | None
    raw: bool

    async def plan(self, service: Service, model: ServedModel, text: str) -> Plan:
        if self.raw or not model.chat_template:
            if self.system is not None:
                raise CommandError("--system needs a model with a chat template, and no --raw.")
            limit = _CONTINUATION_TOKENS
            return await plan_generation(service, model, [text], self.options, field="input", default_max_tokens=limit)
        messages = [] if self.system is None else [ChatMessage(role="system", content=self.system)]
        prompt = await chat_prompt(model, [*messages, ChatMessage(role="user", content=text)])
        return await plan_generation(
            service, model, [prompt.text], self.options, field="input", special=prompt.special, continues=False
        )


class Answer(NamedTuple):
    line: Line
    text: str = ""
    finish: str | None = None


def generate_answers(
    settings: Settings, asking: Asking, prompt: str | None, source: Path | None, output: Path | None, field: str | None
) -> None:
    if source is None:
        if output or field:
            raise CommandError("--output and --field need --input. One answer goes to standard output.")
        if prompt is None and sys.stdin.isatty():
            raise CommandError("Give a PROMPT, a text on standard input, or --input FILE.")
        text = piped_text() if prompt is None else prompt
        return with_service(settings, lambda service: _stream(service, asking, text))
    if prompt is not None:
        raise CommandError("Give a PROMPT or --input, not both.")
    texts = TextFile(source, field)
    tally, as_json = Tally(texts), is_json_lines(output or source)
    with written_whole(output, source) if output else nullcontext(sys.stdout.buffer) as file:
        row = json_row if as_json else text_row
        with_service(settings, lambda service: _write_answers(service, asking, texts, file, row, tally))
    tally.raise_if_any_failed("an `error`" if as_json else "an empty line")


async def _stream(service: Service, asking: Asking, text: str) -> None:
    plan, finish = await asking.plan(service, model_for(service, "completions"), text), None
    with generate(service, plan) as generation:
        async for (delta,) in generation:
            print(delta.text, end="", flush=True)
            finish = delta.finish
    print(flush=True)
    if finish == "length" and asking.options.max_tokens is None:
        print(f"The answer was cut at {generation.completion_tokens} tokens. See --max-tokens.", file=sys.stderr)


async def _write_answers(
    service: Service, asking: Asking, texts: TextFile, file: BinaryIO, row: Callable[[Answer], bytes], tally: Tally
) -> None:
    model = model_for(service, "completions")
    Decoding(model, asking.options, grammar=None)  # options that no line could meet stop the run, not each line

    async def answer(line: Line) -> Answer:
        if line.fault:
            return Answer(line)
        try:
            with generate(service, await asking.plan(service, model, line.text)) as generation:
                (whole,) = await generation.whole()
        except ApiError as error:
            return Answer(failed(line, error))
        return Answer(line, whole.text, whole.finish)

    def write(answer: Answer) -> None:
        file.write(row(answer) + b"\n")
        tally.count([answer.line])

    with tally.shown():
        await in_order(
            map(answer, texts), min(_LINES_PER_ROW * model.limits.max_rows, service.settings.max_queue), write
        )


def json_row(answer: Answer) -> bytes:
    line = answer.line
    result = {"error": line.fault} if line.fault else {"output": answer.text, "finish_reason": answer.finish}
    # Half a character, which JSON can spell and UTF-8 cannot, goes back as the escape that it came as.
    return json.dumps({"input": line.record, **result}, ensure_ascii=False).encode(errors="backslashreplace")


def text_row(answer: Answer) -> bytes:
    """A line break inside an answer would shift every row after it."""
    return r"\n".join(answer.text.splitlines()).encode()
