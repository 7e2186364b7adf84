"""Renders a conversation into a prompt, as transformers does."""

from pathlib import Path
from typing import Any

from jinja2.sandbox import ImmutableSandboxedEnvironment

from .checkpoint import read_json


class TemplateRefusal(ValueError):
    """The template rejected the conversation. The message is the template's own."""


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.source = source
        self._template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
        self._special_tokens = special_tokens

    def render(self, messages: list[dict[str, Any]], **variables: Any) -> str:
        """`variables` are such as `tools` and `add_generation_prompt`."""
        return self._template.render(self._special_tokens | variables, messages=messages)


def read_chat_template(folder: Path, special_tokens: dict[str, str]) -> ChatTemplate | None:
    source = read_json(folder / "tokenizer_config.json").get("chat_template")
    return ChatTemplate(source, special_tokens) if source else None
