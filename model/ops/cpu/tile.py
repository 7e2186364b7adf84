"""The inner loop of every projection: a few rows of activations times one panel of weights, all in registers.

A panel is LANES outputs wide and lies input by input, in the checkpoint's own precision. A matrix's panels are dealt
out to PLANES stretches of memory, TURN inputs at a time, and each plane is read once, front to back. A core's
prefetchers draw up to half as much again from four streams as from one.

The activations lie as [inputs / RUN, TILE_ROWS, RUN], so that one pointer reaches every row.
"""

from collections.abc import Iterable, Iterator

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import (
    CONVERTS_FLOAT16,
    FLOAT,
    FLOATS,
    HAS_AVX512,
    INT8,
    INT32,
    INT64,
    INTS,
    LANES,
    Builder,
    Value,
    emit_multiply_add,
    emit_prefetch,
    in_order,
    joined,
    pointer,
    primitive,
    spread,
    vector,
)

TILE_ROWS = 12 if HAS_AVX512 else 6  # their sums take three quarters of the registers

RUN = 32  # the inputs of one row that lie together
TURN = 8  # the inputs of a panel that lie together
PLANES = RUN // TURN

FLOAT32, BFLOAT16, FLOAT16, BYTES = range(4)  # only scales and zeros are ever bytes
WEIGHT_BYTES = (4, 2, 2, 1)
_STORED_AS = (FLOAT, ir.IntType(16), ir.HalfType(), INT8)
CACHE_LINE = 64


def _load_weights(builder: Builder, kind: int, base: Value, index: Value, lanes: int = LANES) -> Value:
    stored, floats, ints = (ir.VectorType(element, lanes) for element in (_STORED_AS[kind], FLOAT, INT32))
    value = builder.load(pointer(builder, base, index, _STORED_AS[kind], stored), align=1)
    if kind == BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(value, ints), ints([16] * lanes)), floats)
    if kind == FLOAT16 and CONVERTS_FLOAT16:
        return builder.fpext(value, floats)
    if kind == FLOAT16:  # move the sign, exponent and fraction into place, then correct the exponent's bias
        bits = builder.sext(builder.bitcast(value, ir.VectorType(ir.IntType(16), lanes)), ints)
        bits = builder.and_(builder.shl(bits, ints([13] * lanes)), ints([0x8FFFE000] * lanes))
        return builder.fmul(builder.bitcast(bits, floats), floats([2.0**112] * lanes))
    return builder.sitofp(value, floats) if kind == BYTES else value


def _load_input(builder: Builder, kind: int, start: Value, before: Value, step: int) -> Value:
    """One input's weights. In bfloat16, each two inputs share a word, so that widening is one shift or one mask."""
    index = builder.mul(builder.add(before, INT64(step - step % 2 if kind == BFLOAT16 else step)), INT64(LANES))
    if kind != BFLOAT16:
        return _load_weights(builder, kind, start, index)
    words = builder.load(pointer(builder, start, index, _STORED_AS[kind], INTS), align=1)
    bits = builder.and_(words, INTS([0xFFFF0000] * LANES)) if step % 2 else builder.shl(words, INTS([16] * LANES))
    return builder.bitcast(bits, FLOATS)


def cases(builder: Builder, selector: Value, values: Iterable[int]) -> Iterator[int]:
    """Yields each value while the builder is inside its branch of a switch."""
    end = builder.append_basic_block()
    switch = builder.switch(selector, end)
    for value in values:
        branch = builder.append_basic_block()
        switch.add_case(INT64(value), branch)
        builder.position_at_end(branch)
        yield value
        builder.branch(end)
    builder.position_at_end(end)


def emit_place(builder: Builder, input: Value) -> tuple[Value, Value]:
    """An input's plane, and how many of its panel's inputs come before it there."""
    turn, within = builder.udiv(input, INT64(TURN)), builder.urem(input, INT64(TURN))
    before = builder.add(builder.mul(builder.udiv(turn, INT64(PLANES)), INT64(TURN)), within)
    return builder.urem(turn, INT64(PLANES)), before


@primitive(types.UniTuple(types.int64, 2), types.int64)
def place_of(builder: Builder, input: Value) -> Value:
    return cgutils.pack_array(builder, emit_place(builder, input))


def _load_any_weights(builder: Builder, kind: Value, base: Value, index: Value, lanes: int) -> Value:
    result = cgutils.alloca_once_value(builder, ir.VectorType(FLOAT, lanes)(None))
    for case in cases(builder, kind, range(len(_STORED_AS))):
        builder.store(_load_weights(builder, case, base, index, lanes), result)
    return builder.load(result)


@primitive(types.float32, *[types.int64] * 3)
def weight_at(builder: Builder, kind: Value, base: Value, index: Value) -> Value:
    return builder.extract_element(_load_any_weights(builder, kind, base, index, 1), INT32(0))


@primitive(vector, *[types.int64] * 3)
def weights_at(builder: Builder, kind: Value, base: Value, index: Value) -> Value:
    return _load_any_weights(builder, kind, base, index, LANES)


@primitive(vector, *[types.int64] * 3)
def weights_twice(builder: Builder, kind: Value, base: Value, index: Value) -> Value:
    """Half a vector of them, in both halves."""
    return joined(builder, [_load_any_weights(builder, kind, base, index, LANES // 2)] * 2)


@primitive(types.void, *[types.int64] * 10)
def multiply_tile(builder: Builder, kind: Value, rows: Value, *operands: Value) -> None:
    """out [rows, LANES] = x @ panel, or with `adds` +=. The operands are those of `_emit_tile`.

    In each plane it prefetches from `ahead` bytes past the panel's start, `pace` bytes for each input.
    """
    for kind_case in cases(builder, kind, range(BYTES)):
        for rows_case in cases(builder, rows, range(1, TILE_ROWS + 1)):
            _emit_tile(builder, kind_case, rows_case, *operands)


def _emit_tile(
    builder: Builder,
    kind: int,
    rows: int,
    x: Value,
    panel: Value,
    plane_bytes: Value,
    runs: Value,
    out: Value,
    adds: Value,
    ahead: Value,
    pace: Value,
) -> None:
    def times_plus(value: Value, factor: int, offset: Value) -> Value:
        return builder.add(builder.mul(value, INT64(factor)), offset)

    def prefetch_half(address: Value) -> None:
        for offset in range(0, half, CACHE_LINE):
            emit_prefetch(builder, builder.add(address, INT64(offset)))

    half = TURN * LANES * WEIGHT_BYTES[kind] // 2  # of a turn's bytes
    # Few rows keep several sums each, or every multiply-add would wait for the one before it.
    chains = {1: 4, 2: 2, 3: 2}.get(rows, 1)
    sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in range(chains)] for _ in range(rows)]
    with builder.if_then(builder.icmp_signed("!=", adds, INT64(0))):
        for row in range(rows):
            builder.store(builder.load(pointer(builder, out, INT64(row * LANES), FLOAT, FLOATS), align=4), sums[row][0])
    with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, INT64(PLANES)) as plane:
        before = builder.mul(run.index, INT64(TURN))
        start = builder.add(panel, builder.mul(plane.index, plane_bytes))
        first_x = times_plus(before, PLANES * TILE_ROWS, builder.mul(plane.index, INT64(TURN)))
        wanted = builder.add(builder.add(start, ahead), builder.mul(before, pace))
        prefetch_half(wanted)
        with builder.if_then(builder.icmp_signed(">", pace, INT64(half // TURN))):  # not where tiles share the fetching
            prefetch_half(builder.add(wanted, INT64(half)))
        for step in range(TURN):
            weights = _load_input(builder, kind, start, before, step)
            for row in range(rows):
                factor = builder.load(pointer(builder, x, builder.add(first_x, INT64(row * RUN + step)), FLOAT))
                chain = sums[row][step % chains]
                terms = spread(builder, factor), weights, builder.load(chain)
                builder.store(in_order(builder, emit_multiply_add(builder, *terms)), chain)
    for row, (first, *others) in enumerate(sums):
        value = builder.load(first)
        for chain in others:
            value = builder.fadd(value, builder.load(chain))
        builder.store(value, pointer(builder, out, INT64(row * LANES), FLOAT, FLOATS), align=4)
