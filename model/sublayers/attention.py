"""Attention: of a stack's tokens to each other, and of the decoder's to the source."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..batch import Batch, LayerCache, Observation
from ..config import AttentionConfig, AttentionKind
from ..ops.operands import Rotation, Scoring, Spans, Store, split_heads
from ..parts import Parts
from ..residual import Normed, Update, project
from .relative import Relative

if TYPE_CHECKING:
    from torch import Tensor


class Attention:
    """output(softmax(Q K.T * scale + bias) V)"""

    def __init__(
        self, parts: Parts, name: str, width: int, config: AttentionConfig, kind: AttentionKind, layer: int
    ) -> None:
        self.ops = parts.ops
        self.config = config
        self.kind: AttentionKind = kind
        self.layer = layer
        self.scoring = Scoring(config.scale, kind == "decoder", config.window, config.soft_cap)
        self.output = parts.linear({f"{name}.output": width}, config.heads * config.head_size, config.output_bias)

    def as_heads(self, x: Tensor) -> Tensor:
        return x.view(len(x), -1, self.config.head_size)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, batch: Batch, gates: Tensor | None = None
    ) -> Tensor:
        mixed = self.ops.attend(queries, keys, values, spans, self.scoring)
        if gates is not None:
            mixed = self.ops.multiply(mixed, gates, "sigmoid")
        if batch.observer:
            batch.observer(Observation(self.kind, self.layer, queries, keys, self.scoring, mixed))
        return mixed


class SelfAttention(Attention):
    def __init__(
        self,
        parts: Parts,
        name: str,
        width: int,
        config: AttentionConfig,
        kind: AttentionKind,
        layer: int,
        relative: Relative,
    ) -> None:
        own_kv = _key_and_value(name, config) if config.kv_layer is None else {}
        self.qkv = parts.linear(_query(name, config) | own_kv, width, config.qkv_bias)
        self.gates = parts.linear({f"{name}.gate": config.gates}, width, bias=False) if config.gates else None
        super().__init__(parts, name, width, config, kind, layer)
        sinks = parts.floats({f"{name}.sinks": (config.heads,)}) if config.sinks else None
        self.scoring = relative(replace(self.scoring, sinks=sinks), self.qkv, config)
        if config.window_leans_ahead:
            self.scoring = replace(self.scoring, bias=parts.computed(lambda: parts.ops.upload(_leaning(config))))
        self.rotation = _rotation(parts, name, config)

    def __call__(self, x: Normed, batch: Batch) -> Update:
        queries, keys, values, spans = self.operands(x, batch)
        gates = self.gates and x.through(self.gates)
        return x.update(self.attend(queries, keys, values, spans, batch, gates), self.output)

    def operands(self, x: Normed, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Spans]:
        """The batch's queries, and the keys and values that they see. Its own are cached on the way."""
        config = self.config
        kv_layer, kv_heads = (self.layer, config.kv_heads) if config.kv_layer is None else (config.kv_layer, 0)
        qkv = self.as_heads(x.through(self.qkv))  # [tokens, heads + 2 * kv_heads, head_size]
        cache = batch.cache.get((self.kind, kv_layer))
        store = Store(cache.kv, cache.slots, batch.cells) if cache and kv_heads and not batch.is_cached else None
        if self.rotation or store:
            self.ops.rotate_and_store(qkv, kv_heads, batch.positions, self.rotation, store)
        queries, keys, values = split_heads(qkv, kv_heads)
        if cache:
            (keys, values), spans = cache.kv, replace(batch.spans, slots=cache.slots)
        else:
            keys, values = (keys.transpose(0, 1), values.transpose(0, 1)) if kv_heads else batch.lent_kv[kv_layer]
            spans = batch.spans
            if config.lends_kv:
                batch.lent_kv[self.layer] = keys, values
        return queries, keys, values, spans


class MergedAttention(SelfAttention):
    """One softmax over a decoder's own keys and its source's, which have the same weights and no positions.

    The two lie in different cache groups. So each is attended to alone, and weighed by its share of the whole mass.
    """

    def remember(self, encoded: Tensor, cache: LayerCache, cells: Tensor, adapters: Tensor | None) -> None:
        qkv = self.as_heads(project(self.ops, encoded, self.qkv, adapters))
        norms = self.rotation and replace(self.rotation, table=None)
        self.ops.rotate_and_store(qkv, self.config.kv_heads, cells, norms, Store(cache.kv, cache.slots, cells))

    def __call__(self, x: Normed, batch: Batch) -> Update:
        ops, unmasked = self.ops, Scoring(self.config.scale, soft_cap=self.config.soft_cap)
        queries, keys, values, spans = self.operands(x, batch)
        source_keys, source_values, source_spans = _source(batch, self.layer)
        own, own_mass = ops.attend_with_mass(queries, keys, values, spans, self.scoring)
        source, source_mass = ops.attend_with_mass(queries, source_keys, source_values, source_spans, unmasked)
        own_odds = ops.multiply(source_mass, -1.0, residual=own_mass)  # all four are logs
        source_odds = ops.multiply(own_odds, -1.0)
        own, source = ops.multiply(own, own_odds, "sigmoid"), ops.multiply(source, source_odds, "sigmoid")
        if batch.observer:
            batch.observer(Observation(self.kind, self.layer, queries, keys, self.scoring, own, own_odds))
            batch.observer(Observation("cross", self.layer, queries, source_keys, unmasked, source, source_odds))
        return x.update(ops.multiply(source, 1.0, residual=own), self.output)


class CrossAttention(Attention):
    def __init__(
        self, parts: Parts, name: str, width: int, source_width: int, config: AttentionConfig, layer: int
    ) -> None:
        assert not config.rotary and not config.qk_norm, "cross-attention takes its queries and keys as they are"
        self.query = parts.linear(_query(name, config), width, config.qkv_bias)
        super().__init__(parts, name, width, config, "cross", layer)
        self.kv = parts.linear(_key_and_value(name, config), source_width, config.qkv_bias)

    def remember(self, encoded: Tensor, cache: LayerCache, cells: Tensor, adapters: Tensor | None) -> None:
        kv = self.as_heads(project(self.ops, encoded, self.kv, adapters))
        self.ops.rotate_and_store(kv, self.config.kv_heads, cells, None, Store(cache.kv, cache.slots, cells))

    def __call__(self, x: Normed, batch: Batch) -> Update:
        queries = self.as_heads(x.through(self.query))
        return x.update(self.attend(queries, *_source(batch, self.layer), batch), self.output)


def _source(batch: Batch, layer: int) -> tuple[Tensor, Tensor, Spans]:
    assert batch.source_spans
    cache = batch.cache["cross", layer]
    keys, values = cache.kv
    return keys, values, replace(batch.source_spans, slots=cache.slots)


def _leaning(config: AttentionConfig) -> np.ndarray:
    """A bias that hides the first key of the window."""
    assert config.window
    bias = np.zeros((config.heads, 2 * config.window - 1), dtype=np.float32)
    bias[:, 0] = -1e9
    return bias


def _rotation(parts: Parts, name: str, config: AttentionConfig) -> Rotation | None:
    rotary, qk_norm, size, has_kv = config.rotary, config.qk_norm, config.head_size, config.kv_layer is None
    if not (rotary or qk_norm or config.value_norm or config.query_growth):
        return None
    heads, kv_heads = (config.heads, config.kv_heads) if config.qk_norm_spans_heads else (1, 1)
    return Rotation(
        rotary and parts.rotary_table(rotary, int(size * rotary.share)),
        qk_norm and parts.norm(f"{name}.query_norm", heads * size, qk_norm),
        qk_norm and parts.norm(f"{name}.key_norm", kv_heads * size, qk_norm) if has_kv else None,
        config.value_norm and parts.norm(f"{name}.value_norm", size, config.value_norm) if has_kv else None,
        config.query_growth,
    )


def _query(name: str, config: AttentionConfig) -> dict[str, int]:
    return {f"{name}.query": config.heads * config.head_size}


def _key_and_value(name: str, config: AttentionConfig) -> dict[str, int]:
    return dict.fromkeys([f"{name}.key", f"{name}.value"], config.kv_heads * config.head_size)
