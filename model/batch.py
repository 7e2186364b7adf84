"""The flat batch: the tokens of many sequences, end to end, with no padding between them."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from .config import AttentionKind
from .ops.operands import Scoring, Spans, Store


@dataclass(frozen=True)
class Observation:
    """What one attention layer just did. An observer may change `mixed` in place."""

    kind: AttentionKind
    layer: int
    queries: Tensor  # [tokens, heads, head_size]
    keys: Tensor  # [kv_heads, slots, head_size]
    scoring: Scoring
    mixed: Tensor  # [tokens, heads * head_size]


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # token t's id is ids[cells[t]], and its KV slot is spans.slots[cells[t]]
    cells: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    types: Tensor  # [tokens]
    spans: Spans
    cache: Tensor | None = None  # [layers, 2, kv_heads, slots, head_size]; None if every sequence is here whole
    source_spans: Spans | None = None
    source_cache: Tensor | None = None  # the KV that cross-attention reads
    observer: Callable[[Observation], None] | None = None

    def store(self, layer: int) -> Store | None:
        return None if self.cache is None else Store(self.cache[layer], self.spans.slots, self.cells)
