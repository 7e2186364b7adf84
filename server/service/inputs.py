"""Turns a caller's texts or token ids into ids that are safe to give the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from ...weights.text.tokenizer import Encoded
from ..calls import current_call
from ..errors import BadRequest
from .catalog import ServedModel
from .long_texts import WHOLE_CHARACTERS
from .long_texts import tokenize_texts as tokenize_texts
from .service import Service
from .threads import off_loop_if

Input = str | tuple[str, str] | list[int]
Kept = TypeVar("Kept")

MAX_INPUTS = 16384  # in one request that is packed
MAX_CHARACTERS = 1 << 24  # in all of them. A query counts once for each document that it is paired with.
MAX_LISTED_TOKENS = 1 << 22  # in one request that is not packed

INLINE_CHARACTERS = 1000  # below this, the hop to a thread costs more than the work

_PIECE_CHARACTERS = 1 << 16  # tokenized at a time: some tens of milliseconds
_LISTED_BYTES, _OFFSET_BYTES, _PACKED_BYTES = 40, 120, 16  # that a token takes


@dataclass(frozen=True)
class Packed:
    """Inputs end to end, as the engine takes them."""

    ids: np.ndarray
    lengths: np.ndarray
    types: np.ndarray | None
    truncated: int

    @property
    def usage(self) -> dict[str, int]:
        return {"prompt_tokens": len(self.ids), "total_tokens": len(self.ids), "truncated_tokens": self.truncated}


def as_inputs(value: str | list[Any]) -> list[Input]:
    """One text or one list of ids becomes a list of one input."""
    return [value] if isinstance(value, str) or (value and isinstance(value[0], int)) else value


def truncates(service: Service, asked: bool | None) -> bool:
    return service.settings.truncate if asked is None else asked


async def encode_inputs(
    model: ServedModel, inputs: Sequence[Input], field: str, max_length: int, truncate: bool, **options: Any
) -> list[Encoded]:
    """The inputs are all of one kind. `options` go to `Tokenizer.encode`."""
    total = 0

    def keep(encoded: list[Encoded]) -> list[Encoded]:
        nonlocal total
        total += (tokens := sum(len(item.ids) for item in encoded))
        if total > MAX_LISTED_TOKENS:
            raise BadRequest(f"`{field}` comes to more than the {MAX_LISTED_TOKENS:,} tokens of one request.", field)
        current_call().hold(tokens * (_LISTED_BYTES + _OFFSET_BYTES * bool(options.get("offsets"))))
        for item in encoded:
            check_ids(model, item.ids, field)
        return encoded

    return list(chain.from_iterable(await _Encoder(model, inputs, field, max_length, truncate, options).run(keep)))


async def pack_inputs(
    model: ServedModel, inputs: Sequence[Input], field: str, max_length: int, truncate: bool, **options: Any
) -> Packed:
    """As `encode_inputs`, for many inputs: their ids are kept and checked as arrays."""

    def keep(encoded: list[Encoded]) -> Packed:
        packed = pack(encoded)
        current_call().hold(len(packed.ids) * _PACKED_BYTES)
        check_ids(model, [int(packed.ids.max())], field)  # a tokenizer can have more ids than its model
        return packed

    checked_size(inputs, field)
    pieces = await _Encoder(model, inputs, field, max_length, truncate, options).run(keep)
    return pieces[0] if len(pieces) == 1 else await off_loop_if(True, lambda: _joined(pieces))


def pack(encoded: list[Encoded]) -> Packed:
    lengths = [len(item.ids) for item in encoded]
    count = sum(lengths)
    ids = np.fromiter(chain.from_iterable(item.ids for item in encoded), np.int32, count)
    types = None
    if encoded[0].types:
        types = np.fromiter(chain.from_iterable(item.types or () for item in encoded), np.int32, count)
    return Packed(ids, np.array(lengths), types, sum(item.truncated for item in encoded))


def checked_size(inputs: Sequence[Input], field: str) -> int:
    """Bounds the memory and the time that tokenizing one request can take."""
    if len(inputs) > MAX_INPUTS:
        raise BadRequest(f"`{field}` has {len(inputs):,} items, and one request can have {MAX_INPUTS:,}.", field)
    if (size := sum(map(_size, inputs))) > MAX_CHARACTERS:
        raise BadRequest(f"`{field}` comes to {size:,} characters, and one request can have {MAX_CHARACTERS:,}.", field)
    return size


def check_ids(model: ServedModel, ids: Sequence[int], field: str) -> None:
    vocab_size = model.config.vocab_size
    if ids and not 0 <= min(ids) <= max(ids) < vocab_size:
        wrong = next(token for token in ids if not 0 <= token < vocab_size)
        message = f"`{field}` has the token id {wrong}, and {model.name} has ids from 0 to {vocab_size - 1}."
        raise BadRequest(message, field, "invalid_token_id")


def _size(item: Input) -> int:
    return 1 + (len(item[0]) + len(item[1]) if isinstance(item, tuple) else len(item))


def _joined(pieces: list[Packed]) -> Packed:
    types = [piece.types for piece in pieces if piece.types is not None]
    return Packed(
        np.concatenate([piece.ids for piece in pieces]),
        np.concatenate([piece.lengths for piece in pieces]),
        np.concatenate(types) if types else None,
        sum(piece.truncated for piece in pieces),
    )


@dataclass(frozen=True)
class _Encoder:
    model: ServedModel
    inputs: Sequence[Any]
    field: str
    max_length: int
    truncate: bool
    options: dict[str, Any]

    async def run(self, keep: Callable[[list[Encoded]], Kept]) -> list[Kept]:
        """A piece at a time, so that other calls get their turn at the threads, and a caller who leaves ends it."""
        if not self.inputs:
            raise BadRequest(f"`{self.field}` is empty.", self.field)
        if sum(map(_size, self.inputs[:INLINE_CHARACTERS])) < INLINE_CHARACTERS:
            return [keep(self._encode(0, len(self.inputs)))]
        sizes = np.fromiter(map(_size, self.inputs), np.int64, len(self.inputs))
        starts = np.flatnonzero(np.diff(sizes.cumsum() // _PIECE_CHARACTERS, prepend=-1)).tolist()
        if len(starts) > 1 and not self.truncate and sizes[longest := int(sizes.argmax())] > self.max_length:
            await off_loop_if(True, lambda: self._encode(longest, longest + 1))  # if any is refused, it likely is
        return [
            await off_loop_if(True, lambda start=start, end=end: keep(self._encode(start, end)))
            for start, end in zip(starts, [*starts[1:], len(sizes)], strict=True)
        ]

    def _encode(self, start: int, end: int) -> list[Encoded]:
        model, inputs, field, max_length = self.model, self.inputs[start:end], self.field, self.max_length
        if isinstance(inputs[0], list):
            if self.options.get("source_lang"):
                raise BadRequest("`source_lang` needs a text: token ids are used as they are.", "source_lang")
            for ids in inputs:
                check_ids(model, ids, field)
            kept = slice(-max_length, None) if self.options.get("cut_left") else slice(max_length)
            encoded = [Encoded(ids[kept], truncated=max(len(ids) - max_length, 0)) for ids in inputs]
        else:
            encoded = tokenize_texts(model, inputs, field, max_length, self.options)
        for index, item in enumerate(encoded, start):
            if not item.ids or (item.truncated and not self.truncate):
                raise self._refusal(index, item, encoded)
        return encoded

    def _refusal(self, index: int, item: Encoded, piece: list[Encoded]) -> BadRequest:
        model, given = self.model, self.inputs[index]
        name = f"{self.field}[{index}]" if len(self.inputs) > 1 else self.field
        if not item.truncated:
            return BadRequest(f"`{name}` has no tokens.", self.field)
        about = "about " * (not isinstance(given, list) and _size(given) > WHOLE_CHARACTERS)
        sizes = f"has {about}{len(item.ids) + item.truncated} tokens, and {model.name} has room for {self.max_length}."
        message = f"`{name}` {sizes} Shorten it, or set `truncate` to cut it."
        if len(piece) == len(self.inputs) and (too_long := sum(bool(other.truncated) for other in piece)) > 1:
            message += f" In all, {too_long:,} of the {len(piece):,} are too long."
        if model.config.head and model.config.max_positions is None:
            message += " --max-model-len, with enough --kv-memory, gives this model more room."
        return BadRequest(message, self.field, "context_length_exceeded")
