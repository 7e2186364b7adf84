"""project: norm, matmul, bias, activation, gate and residual in one pass over the weights.

A task is one block of rows times one panel (with a gate, two). A thread keeps its block, normed and laid out in tiles,
in its own scratch, sized to stay in the L2 cache while the panels stream past.
"""

import numpy as np

from . import codes, integers
from .arguments import NORM_FIELDS, Arguments, layout
from .functions import activate, tanh
from .linking import inlined, kernel
from .rowwise import moments, normalized
from .simd import (
    LANES,
    Address,
    Vector,
    gather,
    if_less,
    lane_numbers,
    load,
    load_until,
    prefetch,
    splat,
    store,
    store_until,
)
from .tile import CACHE_LINE, FLOAT32, RUN, TILE_ROWS, TURN, WEIGHT_BYTES, multiply_tile

PROJECT = layout(
    "out x residual added inputs width order bias activation gated stream_ahead "
    f"rounds tile_rows tile_bytes block_tiles {codes.MATRIX_FIELDS} {NORM_FIELDS}",
    "eps soft_cap",
)

BLOCK_BYTES = 384 << 10 if TILE_ROWS == 12 else 192 << 10
_SUMS_BYTES = 4 * TILE_ROWS * LANES  # one tile's result


def tiling(runs: int, coding: int, rounds: int, block_bytes: int) -> dict[str, int]:
    """The fields that say how activations are cut up and laid out. Each time that a row `rounds` takes a tile's row."""
    rows = integers.TILE_ROWS // rounds if rounds else TILE_ROWS
    size = integers.tile_bytes(coding, runs) if rounds else 4 * TILE_ROWS * runs * RUN
    size += -size % CACHE_LINE
    return {"rounds": rounds, "tile_rows": rows, "tile_bytes": size, "block_tiles": max(block_bytes // size, 1)}


def scratch_bytes(tiles: dict[str, int]) -> int:
    """A block's tiles, each after the room for its sums."""
    return tiles["block_tiles"] * (2 * _SUMS_BYTES + tiles["tile_bytes"])


@inlined
def _ceil(count: int, size: int) -> int:
    return (count + size - 1) // size


@inlined
def _blocks(op: Arguments, rows: int) -> int:
    return _ceil(rows, op.tile_rows * op.block_tiles)


@inlined
def task_count(op: Arguments, rows: int) -> int:
    return _blocks(op, rows) * _ceil(op.width, LANES)


@kernel
def project(op: Arguments, task: int, rows: int, scratch: Address, held_block: int) -> int:
    """Returns the block that the scratch now holds. Rows are shared evenly among tiles, and tiles among blocks."""
    block, column = divmod(task, _ceil(op.width, LANES))
    tiles, blocks = _ceil(rows, op.tile_rows), _blocks(op, rows)
    first_tile, end_tile = block * tiles // blocks, (block + 1) * tiles // blocks
    if op.coding:
        _project_codes(op, column, first_tile, end_tile, rows, scratch, block == held_block)
        return block
    parts, bytes_per_input = 1 + op.gated, LANES * WEIGHT_BYTES[op.kind]
    panel_bytes = op.runs * TURN * bytes_per_input  # in each plane
    panels = op.weights + column * parts * panel_bytes

    for tile in range(first_tile, end_tile):
        first_row, end_row = _rows_of(tile, tiles, rows)
        x = scratch + 2 * _SUMS_BYTES + (tile - first_tile) * op.tile_bytes
        if block != held_block:
            _lay_out(op, first_row, end_row, x)
        if op.added:
            _fetch_added(op, first_row, end_row, column * LANES)
        for part in range(parts):
            panel = panels + part * panel_bytes
            if end_tile - first_tile == 1:  # memory is the limit: stay just ahead
                ahead, pace = op.stream_ahead, bytes_per_input
            else:  # arithmetic is the limit: each tile fetches its share of the next task's panel
                pace = _ceil(bytes_per_input, end_tile - first_tile)
                ahead = parts * panel_bytes + (tile - first_tile) * panel_bytes // (end_tile - first_tile)
            sums = scratch + part * _SUMS_BYTES
            _multiply(op.kind, end_row - first_row, x, panel, op.plane_bytes, op.runs, sums, np.int64(0), ahead, pace)
        _finish(op, first_row, end_row, column * LANES, scratch)
    return block


@kernel
def _project_codes(
    op: Arguments, column: int, first_tile: int, end_tile: int, rows: int, scratch: Address, is_laid_out: bool
) -> None:
    """Every tile of the block uses a stretch of the panel while it is widened, so each has sums of its own."""
    tiles, parts, inputs = _ceil(rows, op.tile_rows), 1 + op.gated, op.runs * RUN
    stride, count = 2 * _SUMS_BYTES + op.tile_bytes, end_tile - first_tile
    plane_bytes, ahead = op.plane_bytes, op.stream_ahead
    factors, widened = codes.room_for_factors(), codes.room_for_weights()
    for index in range(count):
        (first_row, end_row), sums = _rows_of(first_tile + index, tiles, rows), scratch + index * stride
        if not is_laid_out:
            _lay_out(op, first_row, end_row, sums + 2 * _SUMS_BYTES)
        for row in range((end_row - first_row) * max(op.rounds, 1)):
            store(sums, row * LANES, splat(0.0))
            store(sums + _SUMS_BYTES, row * LANES, splat(0.0))
    for part in range(parts):
        panel = column * parts + part
        for start in range(0, inputs, codes.STRETCH):
            spans, stretch = codes.read_factors(op, panel, start, factors), codes.codes_at(op, panel, start)
            if not op.rounds and rows > codes.FEW_ROWS:
                codes.widen_stretch(op, stretch, factors, spans, widened)
            for index in range(count):
                (first_row, end_row), place = _rows_of(first_tile + index, tiles, rows), scratch + index * stride
                height, sums, x = end_row - first_row, place + part * _SUMS_BYTES, place + 2 * _SUMS_BYTES
                if op.rounds:
                    integers.multiply_rounded(
                        op.coding, height * op.rounds, x, sums, stretch, plane_bytes, ahead, factors, start, spans
                    )
                    continue
                x += 4 * TILE_ROWS * start
                if rows <= codes.FEW_ROWS:
                    turns = op.span // TURN
                    codes.multiply_codes(
                        op.coding, height, x, sums, stretch, plane_bytes, ahead, factors, op.table, spans, turns
                    )
                else:
                    runs, none, apart = spans * op.span // RUN, np.int64(0), np.int64(codes.WIDENED_PLANE_BYTES)
                    _multiply(np.int64(FLOAT32), height, x, widened, apart, runs, sums, np.int64(1), none, none)
    for index in range(count):
        (first_row, end_row), sums = _rows_of(first_tile + index, tiles, rows), scratch + index * stride
        height = end_row - first_row
        for part in range(parts if op.rounds == 2 else 0):
            for at in range(part * TILE_ROWS * LANES, (part * TILE_ROWS + height) * LANES, LANES):
                store(sums, at, load(sums, at) + load(sums, at + height * LANES))
        _finish(op, first_row, end_row, column * LANES, sums)


@inlined
def _fetch_added(op: Arguments, first_row: int, end_row: int, at: int) -> None:
    """Another core may have written it, and `_finish` has no other work to do while it waits."""
    for row in range(first_row * (1 + op.gated), end_row * (1 + op.gated)):
        for line in range(0, 4 * LANES, CACHE_LINE):
            prefetch(op.added + 4 * (row * op.width + at) + line)


@inlined
def _rows_of(tile: int, tiles: int, rows: int) -> tuple[int, int]:
    """The first tiles have a row more than the others."""
    least, taller = divmod(rows, tiles)
    return tile * least + min(tile, taller), (tile + 1) * least + min(tile + 1, taller)


@kernel
def _multiply(
    kind: int,
    rows: int,
    x: Address,
    panel: Address,
    plane_bytes: int,
    runs: int,
    out: Address,
    adds: int,
    ahead: int,
    pace: int,
) -> None:
    """Both callers share this one copy of the tile's code."""
    multiply_tile(kind, rows, x, panel, plane_bytes, runs, out, adds, ahead, pace)


@kernel
def _lay_out(op: Arguments, first_row: int, end_row: int, tile: Address) -> None:
    inputs, runs, order, gain, shift, rounds = op.inputs, op.runs, op.order, op.gain, op.shift, op.rounds
    height, unrounded = end_row - first_row, codes.room_for_a_run()
    for row in range(height):
        x = op.x + 4 * (first_row + row) * inputs
        mean, spread = moments(x, inputs, op.centered, op.eps) if gain else (np.float32(0), np.float32(1))
        for run in range(runs):
            place, first = unrounded if rounds else tile + 4 * (run * TILE_ROWS + row) * RUN, run * RUN
            if not (order or gain) and first + RUN <= inputs:
                for at in range(0, RUN, LANES):
                    store(place, at, load(x, first + at))
            elif order:
                for at in range(first, first + RUN, LANES):
                    value = _reordered(op, x, load(order, at), mean, spread)
                    store(place, at - first, if_less(lane_numbers(), inputs - at, value, 0.0))
            else:
                for at in range(first, first + RUN, LANES):
                    value = normalized(x, at, inputs, mean, spread, gain, shift) if gain else load_until(x, at, inputs)
                    store(place, at - first, value)
            for again in range(rounds):
                integers.round_run(op.coding, unrounded, tile, run, row + again * height)


@inlined
def _reordered(op: Arguments, x: Address, places: Vector, mean: float, spread: float) -> Vector:
    value = gather(x, places)
    if op.gain:
        value = (value - mean) * spread * gather(op.gain, places)
    return value + gather(op.shift, places) if op.shift else value


@kernel
def _finish(op: Arguments, first_row: int, end_row: int, at: int, sums: Address) -> None:
    width, bias, residual, out = op.width, op.bias, op.residual, op.out
    activation, gated, soft_cap = op.activation, op.gated, op.soft_cap
    if not (gated or soft_cap) and at + LANES <= width:  # most are so, and a narrow model feels the branches below
        shift, added = load(bias, at) if bias else splat(0.0), op.added
        for row in range(first_row, end_row):
            value, place = load(sums, (row - first_row) * LANES) + shift, row * width + at
            value = activate(activation, value + load(added, place) if added else value)
            store(out, place, value + load(residual, place) if residual else value)
        return
    for row in range(first_row, end_row):
        value = load(sums, (row - first_row) * LANES)
        added = op.added and op.added + 4 * row * (1 + gated) * width
        if added:
            value += load_until(added, at, width)
        if bias:
            value += load_until(bias, at, width)
        value = activate(activation, value)
        if gated:
            up = load(sums + _SUMS_BYTES, (row - first_row) * LANES)
            if added:
                up += load_until(added + 4 * width, at, width)
            value *= up + load_until(bias + 4 * width, at, width) if bias else up
        if soft_cap:
            value = tanh(value / soft_cap) * soft_cap
        if residual:
            value += load_until(residual + 4 * row * width, at, width)
        store_until(out + 4 * row * width, at, width, value)
