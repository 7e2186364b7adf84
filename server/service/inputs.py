"""Turns a caller's texts or token ids into ids that are safe to give the engine."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...weights.tokenizer import Encoded, UnknownLanguage
from ..errors import BadRequest
from .catalog import ServedModel

Input = str | tuple[str, str] | list[int]

_INLINE_CHARACTERS = 1000  # below this, the hop to a thread costs more than the work


async def encode_inputs(
    model: ServedModel, inputs: Sequence[Input], field: str, max_length: int, truncate: bool, **options: Any
) -> list[Encoded]:
    """The inputs are all of one kind. `options` go to `Tokenizer.encode`."""
    if not inputs:
        raise BadRequest(f"`{field}` is empty.", field)
    work = partial(_encode, model, inputs, field, max_length, truncate, options)
    size = sum(len(item[0]) + len(item[1]) if isinstance(item, tuple) else len(item) for item in inputs)
    return work() if size + len(inputs) < _INLINE_CHARACTERS else await asyncio.to_thread(work)


def check_ids(model: ServedModel, ids: Sequence[int], field: str) -> None:
    vocab_size = model.config.vocab_size
    if ids and not 0 <= min(ids) <= max(ids) < vocab_size:
        wrong = next(token for token in ids if not 0 <= token < vocab_size)
        message = f"`{field}` has the token id {wrong}, and {model.name} has ids from 0 to {vocab_size - 1}."
        raise BadRequest(message, field, "invalid_token_id")


def _encode(
    model: ServedModel, inputs: Sequence[Any], field: str, max_length: int, truncate: bool, options: dict[str, Any]
) -> list[Encoded]:
    if isinstance(inputs[0], list):
        encoded = [Encoded(ids[:max_length], truncated=max(len(ids) - max_length, 0)) for ids in inputs]
    else:
        try:
            encoded = model.tokenizer.encode(list(inputs), max_length=max_length, **options)
        except UnknownLanguage as error:
            raise BadRequest(str(error), "target_lang" if "target_lang" in str(error) else "source_lang") from None
    for index, item in enumerate(encoded):
        name = f"{field}[{index}]" if len(encoded) > 1 else field
        if not item.ids:
            raise BadRequest(f"`{name}` has no tokens.", field)
        if item.truncated and not truncate:
            sizes = f"`{name}` has {len(item.ids) + item.truncated} tokens, and {model.name} has room for {max_length}."
            raise BadRequest(f"{sizes} Shorten it, or set `truncate` to cut it.", field, "context_length_exceeded")
        check_ids(model, item.ids, field)
    return encoded
