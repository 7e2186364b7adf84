"""The flat batch: the tokens of many sequences, end to end, with no padding between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from .config import AttentionKind
from .ops.operands import Scoring, Spans

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Observation:
    """What one attention layer just did. An observer may change `mixed` in place."""

    kind: AttentionKind
    layer: int
    queries: Tensor  # [tokens, heads, head_size]
    keys: Tensor  # [kv_heads, slots, head_size]
    scoring: Scoring
    mixed: Tensor  # [tokens, heads * head_size]
    log_odds: Tensor | None = None  # [tokens, heads]: of these keys' share, where the softmax is over others too


class LayerCache(NamedTuple):
    """Where one attention layer keeps its keys and values."""

    kv: Tensor  # [2, kv_heads, slots, head_size]
    slots: Tensor  # the slot of each cell


Cache = Mapping[tuple[AttentionKind, int], LayerCache]  # by kind and layer


@dataclass(frozen=True)
class Batch:
    """A cell is a token's place in the flat tables of ids and of slots, which outlast a batch."""

    ids: Tensor  # token t's id is ids[cells[t]]
    cells: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    types: Tensor  # [tokens]
    spans: Spans
    cache: Cache = field(default_factory=dict)  # a layer that is not in it has all its keys in this batch
    is_cached: bool = False  # the cache has this batch's keys and values already
    source_spans: Spans | None = None  # the work list of cross-attention
    lent_kv: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)  # by layer, for later layers to read
    observer: Callable[[Observation], None] | None = None
    adapters: Tensor | None = None  # [tokens]: the number of each token's adapter, and 0 for the base

    def only(self, rows: Tensor) -> Batch:
        """These of its tokens. The spans no longer fit."""
        adapters = None if self.adapters is None else self.adapters[rows]
        return replace(
            self, cells=self.cells[rows], positions=self.positions[rows], types=self.types[rows], adapters=adapters
        )
