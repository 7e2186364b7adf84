"""A request to Anthropic's Messages API, and the chat that it comes to."""

import json
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from ....errors import BadRequest
from ....service.chat.request import MAX_MESSAGES, MAX_TOOLS
from ....service.fields import Refused, one_of
from ....service.generation.schemas import Schema
from ..single_chat import SingleChatBody

_EXAMPLE = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 32}
_NOT_HOSTED = "No tools are hosted here."
_NOT_EDITED = "Shorten the conversation yourself, or set `truncate`."
_KEEP_THOUGHTS = {"type": "clear_thinking_20251015", "keep": "all"}


class _Block(BaseModel):
    harmless: ClassVar = {"cache_control", "caller", "citations", "parsed_output", "toolset_name"}

    def model_post_init(self, context: Any, /) -> None:
        """Only in Python code can the event loop get the GIL, and a body may have tens of thousands of blocks."""


class TextBlock(_Block):
    type: Literal["text"]
    text: str


Texts = Annotated[str | list[TextBlock], Field(union_mode="left_to_right")]


class ThinkingBlock(_Block):
    harmless: ClassVar = {"signature", "data"}

    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""


class ToolUseBlock(_Block):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class ToolResultBlock(_Block):
    refused: ClassVar = {"status": Refused("Send a call's whole result, with `is_error`.", unless=("completed",))}

    type: Literal["tool_result"]
    tool_use_id: str
    content: Texts | None = None
    is_error: bool | None = None


Block = Annotated[TextBlock | ThinkingBlock | ToolUseBlock | ToolResultBlock, Field(discriminator="type")]


class Message(_Block):
    role: Literal["user", "assistant", "system"]
    content: str | list[Block] = Field(union_mode="left_to_right")


class CustomTool(_Block):
    harmless: ClassVar = {"allowed_callers", "defer_loading", "eager_input_streaming"}

    type: Annotated[Literal["custom"] | None, one_of('"custom": no tools are hosted here')] = None
    name: str
    description: str | None = None
    input_schema: Schema
    input_examples: list[dict[str, Any]] | None = None
    strict: bool | None = None

    def for_chat(self) -> dict[str, Any]:
        examples = f"Examples: {json.dumps(self.input_examples, ensure_ascii=False)}" if self.input_examples else ""
        description = "\n".join(filter(None, (self.description, examples))) or None
        function = {"name": self.name, "description": description, "parameters": self.input_schema}
        return {"type": "function", "function": function | {"strict": self.strict}}


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"]
    name: str | None = None
    disable_parallel_tool_use: bool | None = None

    def for_chat(self) -> Any:
        if self.type == "tool":
            return {"type": "function", "function": {"name": self.name or ""}}
        return "required" if self.type == "any" else self.type


class Thinking(BaseModel):
    type: Literal["enabled", "adaptive", "disabled"]
    budget_tokens: int | None = Field(None, ge=1, description="A thought is closed after this many tokens.")
    display: Literal["summarized", "omitted"] | None = None


class OutputFormat(BaseModel):
    type: Literal["json_schema"]
    schema_: Schema = Field(alias="schema")


class OutputConfig(BaseModel):
    refused: ClassVar = {"task_budget": Refused("Limit each answer with `max_tokens`.")}

    format: OutputFormat | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class MessagesBody(SingleChatBody):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})
    names: ClassVar = {"stop": "stop_sequences", "response_format": "output_config", "reasoning_effort": "thinking"}
    harmless: ClassVar = {
        *("betas", "billing_policy", "cache_control", "diagnostics", "inference_geo", "metadata", "service_tier"),
        *("server_timeout_minutes", "speed", "user_profile_id", "workspace_id"),
        *("fallbacks", "fallback_credit_token"),  # these follow a refusal by policy, and there is none here
    }
    refused: ClassVar = {
        "compaction": Refused(_NOT_EDITED),
        "context_management": Refused(_NOT_EDITED, unless=({}, {"edits": []}, {"edits": [_KEEP_THOUGHTS]})),
        "thread": Refused("Nothing is stored here: send the whole conversation."),
        "resumption": Refused("Send the answer so far as the last message.", unless=({"type": "disabled"},)),
        "container": Refused(_NOT_HOSTED),
        "mcp_servers": Refused(_NOT_HOSTED, unless=([],)),
        "output_format": Refused("Put it in `output_config`, as its format."),
    }

    messages: list[Message] = Field(max_length=MAX_MESSAGES)
    system: Texts | None = None
    tools: list[CustomTool] = Field([], max_length=MAX_TOOLS)
    tool_choice: ToolChoice = ToolChoice(type="auto")
    thinking: Thinking = Thinking.model_validate({"type": "disabled"})
    output_config: OutputConfig = OutputConfig()
    stop_sequences: list[str] | None = None
    stream: bool = False

    def chat_fields(self) -> dict[str, Any]:
        messages, form = self._messages(), self.output_config.format
        last = messages[-1] if messages else {}
        return {
            "messages": messages,
            "continue_final_message": last.get("role") == "assistant" and not last.get("tool_calls"),
            "tools": [tool.for_chat() for tool in self.tools],
            "tool_choice": self.tool_choice.for_chat(),
            "parallel_tool_calls": not self.tool_choice.disable_parallel_tool_use,
            "response_format": form and {"type": "json_schema", "json_schema": {"schema": form.schema_}},
            "reasoning_effort": self._effort(),
            "stop": self.stop_sequences,
        }

    def _effort(self) -> str:
        if self.thinking.type == "disabled":
            return "none"
        return self.output_config.effort or "medium"

    def _messages(self) -> list[dict[str, Any]]:
        """Messages of one role that follow each other are one turn."""
        messages = [{"role": "system", "content": _text(self.system)}] if self.system else []
        for role, turn in groupby(self.messages, lambda message: message.role):
            blocks = [block for message in turn for block in _blocks(message)]
            messages += _from_assistant(blocks) if role == "assistant" else _from_caller(role, blocks)
        return messages


def _blocks(message: Message) -> list[Block]:
    blocks = [TextBlock(type="text", text=message.content)] if isinstance(message.content, str) else message.content
    for block in blocks:
        if block.type != "text" and (message.role == "assistant") == (block.type == "tool_result"):
            raise BadRequest(f"`messages` has a {block.type} block in a message of the {message.role}.", "messages")
    return list(blocks)


def _from_assistant(blocks: list[Block]) -> list[dict[str, Any]]:
    calls = [block for block in blocks if isinstance(block, ToolUseBlock)]
    thoughts = [block.thinking for block in blocks if isinstance(block, ThinkingBlock)]
    message = {
        "role": "assistant",
        "content": _text([block for block in blocks if isinstance(block, TextBlock)]),
        "reasoning_content": "\n".join(thoughts) or None,
        "tool_calls": [{"id": call.id, "function": {"name": call.name, "arguments": call.input}} for call in calls],
    }
    return [message]


def _from_caller(role: str, blocks: list[Block]) -> list[dict[str, Any]]:
    results = [
        {
            "role": "tool",
            "tool_call_id": one.tool_use_id,
            "content": "Error: " * bool(one.is_error) + _text(one.content),
        }
        for one in blocks
        if isinstance(one, ToolResultBlock)
    ]
    texts = [block for block in blocks if isinstance(block, TextBlock)]
    return results if results and not texts else [*results, {"role": role, "content": _text(texts)}]


def _text(content: str | list[TextBlock] | None) -> str:
    return "\n".join(block.text for block in content) if isinstance(content, list) else content or ""
