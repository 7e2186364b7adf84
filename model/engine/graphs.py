"""Runs a function of a flat batch as captured graphs, one for each bucket of sizes."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np
from torch import Tensor

from ..ops.operands import Spans
from ..ops.reference import Ops
from ..ragged import ranges

Result = TypeVar("Result")
Run = Callable[[Tensor, list[Spans]], Result]

_SPAN_FIELDS = 5
_ALIGNMENT = 4  # int32s. Kernels are compiled for the alignment of their pointers, so it must not vary.


class Graphs(Generic[Result]):
    """`run` gets int32 columns, [fields, size], and one work list of spans for each of `slot_tables`.

    A batch is padded to its bucket with `padding`, a value for each field that does no harm. One that is above every
    bucket runs eagerly.
    """

    def __init__(
        self,
        ops: Ops,
        run: Run[Result],
        buckets: list[int],
        padding: Sequence[int],
        slot_tables: Sequence[Tensor] = (),
        tiles: tuple[int, ...] = (1,),
        max_sequences: int = 0,
    ) -> None:
        self._ops = ops
        self._run = run
        self._buckets = buckets
        self._padding = padding
        self._slot_tables = slot_tables
        self._tiles = tiles
        self._max_sequences = max_sequences
        self._graphs: dict[tuple[int, int], tuple[_Inputs, Callable[[int], Result]]] = {}

    def __call__(self, columns: Sequence[np.ndarray] | np.ndarray, *spans: np.ndarray) -> Result:
        rows = len(columns[0])
        bucket = bisect_left(self._buckets, rows)
        size = self._buckets[bucket] if bucket < len(self._buckets) else rows
        longest = max((int(table[:, 1].max()) for table in spans), default=0)
        tile = next((tile for tile in self._tiles_for(size) if tile >= longest), self._tiles[-1])
        tiled = [split_spans(table, tile) if longest > tile else table for table in spans]
        if bucket == len(self._buckets):
            inputs = self._inputs(size, tile, max(map(len, tiled), default=0))
            inputs.fill(columns, tiled)
            return self._run(inputs.columns, inputs.spans)
        inputs, replay = self._graph(size, tile)
        inputs.fill(columns, tiled)
        return replay(rows)

    def capture_all(self) -> None:
        for size in reversed(self._buckets):  # the largest first, so that the others fit in its memory
            for tile in self._tiles_for(size):
                self._graph(size, tile)

    def _tiles_for(self, size: int) -> tuple[int, ...]:
        if size <= self._tiles[0]:
            return self._tiles[:1]
        # Narrow tiles are for decoding, which has few tokens a sequence.
        return self._tiles if size <= self._max_sequences or not self._buckets else self._tiles[-1:]

    def _graph(self, size: int, tile: int) -> tuple["_Inputs", Callable[[int], Result]]:
        if (size, tile) not in self._graphs:
            inputs = self._inputs(size, tile, min(size, self._max_sequences + size // tile))
            self._graphs[size, tile] = inputs, self._ops.capture(lambda: self._run(inputs.columns, inputs.spans))
        return self._graphs[size, tile]

    def _inputs(self, size: int, tile: int, capacity: int) -> "_Inputs":
        return _Inputs(self._ops, size, self._padding, self._slot_tables, tile, capacity)


class _Inputs:
    """A graph's inputs, in one device buffer that one copy fills."""

    def __init__(
        self, ops: Ops, size: int, padding: Sequence[int], slot_tables: Sequence[Tensor], tile: int, capacity: int
    ) -> None:
        self._ops = ops
        self._stride = _aligned(size)
        columns_end = len(padding) * self._stride
        list_length = _ALIGNMENT + _aligned(capacity * _SPAN_FIELDS)  # its count, then its table
        self._list_starts = [columns_end + index * list_length for index in range(len(slot_tables))]
        self._blank = np.zeros(columns_end + len(slot_tables) * list_length, dtype=np.int32)
        self._blank[:columns_end] = np.repeat(padding, self._stride)

        self._buffer = ops.upload(self._blank.copy())
        self.columns = self._buffer[:columns_end].view(len(padding), -1)[:, :size]
        self.spans = [
            Spans(
                self._buffer[start + _ALIGNMENT :][: capacity * _SPAN_FIELDS].view(capacity, _SPAN_FIELDS),
                self._buffer[start : start + 1],
                slots,
                tile,
            )
            for start, slots in zip(self._list_starts, slot_tables, strict=True)
        ]

    def fill(self, columns: Sequence[np.ndarray] | np.ndarray, spans: list[np.ndarray]) -> None:
        staged = self._blank.copy()  # a new array each time: the device may not have read the last one yet
        staged[: len(columns) * self._stride].reshape(len(columns), -1)[:, : len(columns[0])] = columns
        for start, table in zip(self._list_starts, spans, strict=True):
            staged[start] = len(table)
            staged[start + _ALIGNMENT : start + _ALIGNMENT + table.size] = table.ravel()
        self._ops.upload(staged, out=self._buffer)


def _aligned(length: int) -> int:
    return -(-length // _ALIGNMENT) * _ALIGNMENT


def span_table(
    token: np.ndarray, count: np.ndarray, position: np.ndarray | int, cell: np.ndarray, keys: np.ndarray
) -> np.ndarray:
    """Rows as `Spans.table` has them."""
    table = np.empty((_SPAN_FIELDS, len(token)), dtype=np.int32)
    table[0], table[1], table[2], table[3], table[4] = token, count, position, cell, keys
    return table.T


def split_spans(table: np.ndarray, tile: int) -> np.ndarray:
    """Cut spans so that none has more than `tile` queries. Those with the most keys to read come first."""
    pieces = -(-table[:, 1] // tile)
    token, count, position, cell, keys = table.repeat(pieces, axis=0).T
    offsets = ranges(0, pieces) * tile
    tiled = span_table(token + offsets, np.minimum(count - offsets, tile), position + offsets, cell, keys)
    return tiled[np.argsort(-(keys + tiled[:, 2]), kind="stable")]
