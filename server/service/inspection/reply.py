"""An inspection's result, and its two wire formats."""

from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, Struct, UnsetType

from ....model.config import AttentionKind
from ....model.engine.messages.inspection import Reduction
from ..floats import INLINE_VALUES
from ..printing import json_in_turns
from ..tokens import Prediction, Token


class Maps(Struct, omit_defaults=True):
    layers: list[int]
    heads: list[int]
    weights: np.ndarray | None = None  # [layers, heads, queries, keys]; a reduced axis has length 1
    keys: np.ndarray | None = None  # with `top_k`, the key that each weight belongs to
    stats: dict[str, np.ndarray] | None = None  # each is [layers, heads]


class WeighedSpan(Struct):
    start: int
    end: int
    attention: float
    effect: float | None  # None where deleting it leaves no input
    token_attention: np.ndarray | UnsetType = UNSET  # [output]
    token_effects: np.ndarray | UnsetType | None = UNSET


class AttentionReply(Struct):
    model: str
    shape: str
    prompt: str | None  # a chat as its template wrote it, which is then what offsets count in
    input_tokens: list[Token]
    output_tokens: list[Token]
    reduce: Reduction
    attention: dict[AttentionKind, Maps]
    usage: dict[str, int]
    lens: list[list[Prediction]] | UnsetType = UNSET  # [layers][tokens]
    effects: dict[AttentionKind, np.ndarray] | UnsetType = UNSET  # [layers, heads]
    token_effects: dict[AttentionKind, np.ndarray] | UnsetType = UNSET  # [layers, heads, output]
    spans: list[WeighedSpan] | UnsetType = UNSET

    @property
    def is_large(self) -> bool:
        """Too large to print on the event loop."""
        arrays = [maps.weights for maps in self.attention.values()] + list((self.token_effects or {}).values())
        objects = sum(1 + len(token.predictions or ()) for token in self.input_tokens + self.output_tokens)
        objects += sum(map(len, self.lens or ())) + len(self.spans or ()) * len(self.output_tokens)
        return sum(array.size for array in arrays if array is not None) + 5 * objects > INLINE_VALUES

    def as_json(self) -> bytes:
        return json_in_turns(self)

    def as_safetensors(self) -> bytes:
        return b"".join(self.safetensors_parts())

    def safetensors_parts(self) -> list[memoryview]:
        """The tensors are `KIND.weights` and `KIND.keys`. All the rest is JSON, in the metadata's `reply`."""
        tensors = {
            f"{kind}.{name}": array
            for kind, maps in self.attention.items()
            for name, array in {"weights": maps.weights, "keys": maps.keys}.items()
            if array is not None
        }
        bare = {kind: Maps(maps.layers, maps.heads, stats=maps.stats) for kind, maps in self.attention.items()}
        rest = msgspec.structs.replace(self, attention=bare).as_json()
        return _safetensors(tensors, {"reply": rest.decode()})


def _safetensors(tensors: dict[str, np.ndarray], metadata: dict[str, str]) -> list[memoryview]:
    """The library would make three copies, and hold the GIL through them all. These parts are the arrays themselves."""
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in tensors.items():
        kind = f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": (end, end + array.nbytes)}
        end += array.nbytes
    described = msgspec.json.encode(header)
    described += b" " * (-len(described) % 8)  # so that the tensors are aligned
    opening = memoryview(len(described).to_bytes(8, "little") + described)
    return [opening, *(array.reshape(-1).view(np.uint8).data for array in tensors.values())]
