"""The ops that treat each token alone: embed, norm, multiply, rotate and store, take. A task is one token."""

import numpy as np

from . import codes
from .arguments import NORM_FIELDS, Arguments, layout
from .functions import activate
from .linking import inlined, kernel
from .simd import (
    LANES,
    Address,
    Vector,
    float_at,
    if_less,
    int_at,
    lane_numbers,
    load_until,
    multiply_add,
    set_float,
    splat,
    store_until,
    total,
)
from .tile import BFLOAT16, TURN, place_of, weight_at

EMBED = layout(
    f"out width lanes ids cells positions position_table position_offset types type_table marker marker_token"
    f" {codes.MATRIX_FIELDS}",
    "scale",
)
NORM = layout(f"out x residual width {NORM_FIELDS}", "eps")
MULTIPLY = layout("out x x_stride by by_stride factors activation residual width", "factor")
ROTATE = layout(
    "qkv heads kv_heads head_size positions table turned query_gain query_width key_gain key_width value_gain"
    " growth_period cache head_stride slots cells",
    "eps growth_rate",
)
TAKE = layout("out x rows width")


@kernel
def moments(x: Address, width: int, centered: int, eps: float) -> tuple[np.float32, np.float32]:
    """A norm's mean (0 unless centered), and one over its deviation."""
    sums = splat(0.0)
    for at in range(0, width if centered else 0, LANES):
        sums += load_until(x, at, width)
    mean = np.float32(total(sums) / width)
    sums = splat(0.0)
    for at in range(0, width, LANES):
        deviation = if_less(lane_numbers(), width - at, load_until(x, at, width) - mean, 0.0)
        sums = multiply_add(deviation, deviation, sums)
    return mean, np.float32(1 / np.sqrt(total(sums) / width + eps))


@inlined
def normalized(x: Address, at: int, width: int, mean: float, spread: float, gain: Address, shift: Address) -> Vector:
    value = (load_until(x, at, width) - mean) * spread * load_until(gain, at, width)
    return value + load_until(shift, at, width) if shift else value


@kernel
def copy(out: Address, x: Address, width: int) -> None:
    for at in range(0, width, LANES):
        store_until(out, at, width, load_until(x, at, width))


@inlined
def dot(left: Address, right: Address, size: int) -> np.float32:
    sums = splat(0.0)
    for dim in range(0, size, LANES):
        sums = multiply_add(load_until(left, dim, size), load_until(right, dim, size), sums)
    return total(sums)


@kernel
def _add(out: Address, x: Address, width: int) -> None:
    for at in range(0, width, LANES):
        store_until(out, at, width, load_until(out, at, width) + load_until(x, at, width))


@kernel
def embed(op: Arguments, token: int) -> None:
    """Reads a column of one panel. Floats that are never multiplied have panels of one lane."""
    panel, lane = divmod(np.int64(int_at(op.ids, int_at(op.cells, token))), op.lanes)
    out = op.out + 4 * token * op.width
    if op.coding:
        widened = codes.room_for_weights()
        for start in range(0, op.width, codes.STRETCH):
            for at in range(min(codes.widen(op, panel, start, widened), op.width - start)):
                plane, before = place_of(at)
                value = float_at(widened + plane * codes.WIDENED_PLANE_BYTES, before * LANES + lane)
                set_float(out, start + at, value * op.scale)
    else:
        kind, lanes, scale = op.kind, op.lanes, op.scale
        for start in range(0, op.width, TURN):
            plane, before = place_of(start)
            weights, first = op.weights + plane * op.plane_bytes, (panel * op.runs * TURN + before) * lanes
            for step in range(min(TURN, op.width - start)):
                within = step // 2 * 2 * lanes + 2 * lane + step % 2 if kind == BFLOAT16 else step * lanes + lane
                set_float(out, start + step, weight_at(kind, weights, first + within) * scale)
    if op.marker and int_at(op.ids, int_at(op.cells, token)) == op.marker_token:
        copy(out, op.marker, op.width)
    if op.type_table:
        _add(out, op.type_table + 4 * op.width * int_at(op.types, token), op.width)
    if op.position_table:
        _add(out, op.position_table + 4 * op.width * (int_at(op.positions, token) + op.position_offset), op.width)


@kernel
def norm(op: Arguments, token: int) -> None:
    row, width = 4 * token * op.width, op.width
    mean, spread = moments(op.x + row, width, op.centered, op.eps)
    for at in range(0, width, LANES):
        value = normalized(op.x + row, at, width, mean, spread, op.gain, op.shift)
        if op.residual:
            value += load_until(op.residual + row, at, width)
        store_until(op.out + row, at, width, value)


@kernel
def multiply(op: Arguments, token: int) -> None:
    """With a factor for each value, the row is one stretch. With fewer, each factor has a stretch of its own."""
    by, is_each = op.by + 4 * token * op.by_stride, op.factors == op.width
    length = op.width if is_each else op.width // op.factors
    for first in range(0, op.width, length):
        x, place = op.x + 4 * (token * op.x_stride + first), 4 * (token * op.width + first)
        factor = activate(op.activation, splat(float_at(by, first // length) if op.by else op.factor))
        for at in range(0, length, LANES):
            if op.by and is_each:
                factor = activate(op.activation, load_until(by, at, length))
            value = load_until(x, at, length) * factor
            if op.residual:
                value += load_until(op.residual + place, at, length)
            store_until(op.out + place, at, length, value)


@kernel
def _normalize_heads(heads: Address, values: int, gain: Address, width: int, eps: float) -> None:
    for x in range(heads, heads + 4 * values if gain else heads, 4 * max(width, 1)):
        mean, spread = moments(x, width, 0, eps)
        for at in range(0, width, LANES):
            store_until(x, at, width, normalized(x, at, width, mean, spread, gain, 0))


@kernel
def rotate_and_store(op: Arguments, token: int) -> None:
    size, half = op.head_size, op.turned // 2
    query_values, key_values = op.heads * size, op.kv_heads * size
    qkv = op.qkv + 4 * token * (query_values + 2 * key_values)
    _normalize_heads(qkv, query_values, op.query_gain, op.query_width, op.eps)
    _normalize_heads(qkv + 4 * query_values, key_values, op.key_gain, op.key_width, op.eps)
    _normalize_heads(qkv + 4 * (query_values + key_values), key_values, op.value_gain, size, op.eps)
    for head in range(op.heads + op.kv_heads if op.table else 0):
        first, angles = qkv + 4 * head * size, op.table + 4 * op.turned * int_at(op.positions, token)
        for at in range(0, half, LANES):
            cos, sin = load_until(angles, at, half), load_until(angles + 4 * half, at, half)
            x, y = load_until(first, at, half), load_until(first + 4 * half, at, half)
            store_until(first, at, half, x * cos - y * sin)
            store_until(first + 4 * half, at, half, y * cos + x * sin)
    if op.growth_period:
        growth = np.float32(1 + op.growth_rate * np.log1p(int_at(op.positions, token) // op.growth_period))
        for at in range(0, query_values, LANES):
            store_until(qkv, at, query_values, load_until(qkv, at, query_values) * growth)
    if op.cache:
        slot = int_at(op.slots, int_at(op.cells, token))
        for head in range(2 * op.kv_heads):  # the keys, then the values
            copy(op.cache + 4 * (head * op.head_stride + slot) * size, qkv + 4 * (op.heads + head) * size, size)


@kernel
def take(op: Arguments, token: int) -> None:
    copy(op.out + 4 * token * op.width, op.x + 4 * int_at(op.rows, token) * op.width, op.width)
