"""Batches of whole texts, which need no KV pool: every key is in the batch itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..batch import Batch, Cache, LayerCache
from ..ops.operands import Spans
from ..ops.reference import Ops
from ..ragged import ranges, starts
from ..transformer import Stack, Transformer
from .graphs import Graphs, Inputs, int_columns, span_table, split_spans


class PackedPass:
    """Runs a stack over whole texts. Inside the graph, `then` gets the result and each token's cell and adapter."""

    def __init__(
        self,
        stack: Stack,
        buckets: list[int],
        max_tokens: int,
        max_texts: int,
        then: Callable[[Tensor, Tensor, Tensor], None] | None = None,
    ) -> None:
        self._stack = stack
        self._then = then
        self._cells = torch.arange(max_tokens, dtype=torch.int32, device=stack.ops.device)
        tile = stack.ops.span_tiles(stack.config.largest_group)[-1]
        columns = int_columns("id", "position", "type", "destination", "adapter")
        self.graphs = Graphs(stack.ops, self._run, buckets, columns, [self._cells], tile, max_texts)

    def __call__(
        self,
        ids: np.ndarray,
        lengths: np.ndarray,
        types: np.ndarray | None = None,
        cells: np.ndarray | None = None,
        visible: np.ndarray | None = None,
        adapters: np.ndarray | None = None,
    ) -> Tensor:
        columns = {"id": ids, "position": _positions(self._stack, ids, lengths), "type": types, "destination": cells}
        given = {name: column for name, column in (columns | {"adapter": adapters}).items() if column is not None}
        return self.graphs(given, _own_spans(lengths, visible))[: len(ids)]

    def _run(self, inputs: Inputs) -> Tensor:
        cells = self._cells[: inputs.size]
        hidden = self._through(
            Batch(inputs["id"], cells, inputs["position"], inputs["type"], inputs.spans[0], adapters=inputs["adapter"])
        )
        if self._then:
            self._then(hidden, inputs["destination"], inputs["adapter"])
        return hidden

    def _through(self, batch: Batch) -> Tensor:
        return self._stack(batch)


def whole_batch(
    stack: Stack,
    ids: np.ndarray,
    lengths: np.ndarray,
    types: np.ndarray | None = None,
    visible: np.ndarray | None = None,
    adapters: np.ndarray | int | None = None,
) -> Batch:
    """A batch to run eagerly."""
    columns = ids, np.arange(len(ids)), _positions(stack, ids, lengths), np.zeros_like(ids) if types is None else types
    tokens, cells, positions, kinds = (stack.ops.upload(column.astype(np.int32)) for column in columns)
    spans = upload_spans(stack, _own_spans(lengths, visible), cells)
    return Batch(tokens, cells, positions, kinds, spans, adapters=adapter_column(stack.ops, adapters, len(ids)))


def adapter_column(ops: Ops, adapters: np.ndarray | int | None, tokens: int) -> Tensor | None:
    """For a batch that runs eagerly, from each token's adapter or one for all. None if all tokens are the base's."""
    return ops.upload(np.full(tokens, adapters, dtype=np.int32)) if adapters is not None and np.any(adapters) else None


def decoder_batch(
    model: Transformer, ids: np.ndarray, lengths: np.ndarray, encoded: Tensor, adapters: np.ndarray | None
) -> Batch:
    """Whole outputs that attend to encoded sources of the same lengths, through a cache of their own."""
    assert model.decoder
    slots = torch.arange(len(encoded), dtype=torch.int32, device=encoded.device)
    cache: Cache = {
        ("cross", index): LayerCache(encoded.new_empty((2, cross.kv_heads, len(encoded), cross.head_size)), slots)
        for index, layer in enumerate(model.decoder.config.layers)
        if (cross := layer.cross_attention)
    }
    batch = whole_batch(model.decoder, ids, lengths, adapters=adapters)
    model.remember_source(encoded, cache, slots, batch.adapters)
    spans = upload_spans(model.decoder, _spans(lengths, lengths), slots)
    return replace(batch, source_spans=spans, cache=cache)


def _own_spans(lengths: np.ndarray, visible: np.ndarray | None) -> np.ndarray:
    """`visible` is how many of each text's first tokens can be attended to, if not all."""
    first = starts(lengths)
    return span_table(first, lengths, 0, first, lengths if visible is None else visible)


def _spans(lengths: np.ndarray, key_lengths: np.ndarray) -> np.ndarray:
    return span_table(starts(lengths), lengths, 0, starts(key_lengths), key_lengths)


def upload_spans(stack: Stack, table: np.ndarray, slots: Tensor) -> Spans:
    tile = stack.ops.span_tiles(stack.config.largest_group)[-1]
    table = np.ascontiguousarray(split_spans(table, tile))
    count = stack.ops.upload(np.array([len(table)], dtype=np.int32))
    return Spans(stack.ops.upload(table), count, slots, tile, stack.ops.outline([table]))


def _positions(stack: Stack, ids: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    if stack.config.uncounted_token is None:
        return ranges(0, lengths)
    counted = ids != stack.config.uncounted_token
    before = counted.cumsum() - counted
    return np.where(counted, before - before[starts(lengths)].repeat(lengths), -1)
