"""project: norm, matmul, bias, activation, gate and residual in one pass over the weights.

A task is one block of rows times one panel (with a gate, two). A thread keeps its block, normed and laid out in tiles,
in its own scratch, sized to stay in the L2 cache while the panels stream past.
"""

import numpy as np

from ..quantize import GROUP
from .arguments import NORM_FIELDS, Arguments, layout
from .functions import activate, tanh
from .rowwise import moments, normalized
from .simd import LANES, Address, inlined, kernel, load, load_until, store, store_until
from .tile import TILE_ROWS, WEIGHT_BYTES, multiply_tile

PROJECT = layout(
    f"out x residual inputs width kind weights scales groups bias activation gated {NORM_FIELDS}", "eps soft_cap"
)

_BLOCK_BYTES = 384 << 10 if TILE_ROWS == 12 else 192 << 10
_SUMS_BYTES = 4 * TILE_ROWS * LANES  # one tile's result
_STREAM_AHEAD = 4096  # bytes


def scratch_bytes(groups: int) -> int:
    return 2 * _SUMS_BYTES + max(_BLOCK_BYTES, 4 * TILE_ROWS * groups * GROUP)


@inlined
def _ceil(count: int, size: int) -> int:
    return (count + size - 1) // size


@inlined
def _blocks(op: Arguments, rows: int) -> int:
    return _ceil(_ceil(rows, TILE_ROWS), max(_BLOCK_BYTES // (4 * TILE_ROWS * op.groups * GROUP), 1))


@inlined
def task_count(op: Arguments, rows: int) -> int:
    return _blocks(op, rows) * _ceil(op.width, LANES)


@kernel
def project(op: Arguments, task: int, rows: int, scratch: Address, held_block: int) -> int:
    """Returns the block that the scratch now holds. Rows are shared evenly among tiles, and tiles among blocks."""
    block, column = divmod(task, _ceil(op.width, LANES))
    tiles, blocks = _ceil(rows, TILE_ROWS), _blocks(op, rows)
    first_tile, end_tile = block * tiles // blocks, (block + 1) * tiles // blocks
    parts, inputs = 1 + op.gated, op.groups * GROUP
    bytes_per_input = LANES * WEIGHT_BYTES[op.kind]
    panel_bytes = inputs * bytes_per_input
    panels = op.weights + column * parts * panel_bytes

    for tile in range(first_tile, end_tile):
        first_row, end_row = tile * rows // tiles, (tile + 1) * rows // tiles
        x = scratch + 2 * _SUMS_BYTES + (tile - first_tile) * 4 * TILE_ROWS * inputs
        if block != held_block:
            _lay_out(op, first_row, end_row, x)
        for part in range(parts):
            panel = panels + part * panel_bytes
            if end_tile - first_tile == 1:  # memory is the limit: stay just ahead
                ahead, pace = panel + _STREAM_AHEAD, bytes_per_input
            else:  # arithmetic is the limit: each tile fetches its share of the next task's panel
                pace = _ceil(bytes_per_input, end_tile - first_tile)
                ahead = panel + parts * panel_bytes + (tile - first_tile) * panel_bytes // (end_tile - first_tile)
            scales = op.scales + 2 * (column * parts + part) * op.groups * LANES
            sums = scratch + part * _SUMS_BYTES
            multiply_tile(op.kind, end_row - first_row, x, panel, scales, op.groups, sums, ahead, pace)
        _finish(op, first_row, end_row, column * LANES, scratch)
    return block


@kernel
def _lay_out(op: Arguments, first_row: int, end_row: int, tile: Address) -> None:
    inputs = op.inputs
    for row in range(end_row - first_row):
        x = op.x + 4 * (first_row + row) * inputs
        mean, spread = moments(x, inputs, op.centered, op.eps) if op.gain else (np.float32(0), np.float32(1))
        for at in range(0, op.groups * GROUP, LANES):
            value = normalized(x, at, inputs, mean, spread, op.gain, op.shift) if op.gain else load_until(x, at, inputs)
            store(tile, (at // GROUP * TILE_ROWS + row) * GROUP + at % GROUP, value)


@kernel
def _finish(op: Arguments, first_row: int, end_row: int, at: int, sums: Address) -> None:
    width, bias, residual, out = op.width, op.bias, op.residual, op.out
    activation, gated, soft_cap = op.activation, op.gated, op.soft_cap
    for row in range(first_row, end_row):
        value = load(sums, (row - first_row) * LANES)
        if bias:
            value += load_until(bias, at, width)
        value = activate(activation, value)
        if gated:
            up = load(sums + _SUMS_BYTES, (row - first_row) * LANES)
            value *= up + load_until(bias + 4 * width, at, width) if bias else up
        if soft_cap:
            value = tanh(value / soft_cap) * soft_cap
        if residual:
            value += load_until(residual + 4 * row * width, at, width)
        store_until(out + 4 * row * width, at, width, value)
