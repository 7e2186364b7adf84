"""The inner loop where activations are rounded to bytes, so that a block of products is summed in integers.

Each block of a row of activations has a scale of its own, and lies within one group of the weights:

    sum(x * weight) = sum(rounded x * code) * x's scale * the group's scale + sum(x) * the group's zero

A lane is one output, and one word holds four of its codes. So a step multiplies each lane's word by the same four
activations. With VNNI or Arm's dot products that is one instruction. Other x86 processors first add the products two
by two in 16 bits, so there a block's scale also keeps the sum of each two activations within a byte's range.

A sensitive matrix gets each row twice: rounded, and then what the rounding left. That is good to about 14 bits.
"""

from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..packing import EVERY_BYTE
from .codes import CODE_BITS, CODINGS, Stretch, emit_quads
from .simd import (
    FLOAT,
    FLOATS,
    HAS_AVX512,
    INT8,
    INT32,
    INT64,
    INTS,
    LANES,
    REGISTER_LANES,
    Builder,
    Value,
    call,
    emit_multiply_add,
    has_feature,
    in_order,
    joined,
    pointer,
    primitive,
    registers_of,
    spread,
)
from .tile import RUN, TURN, cases

_HAS_SDOT = has_feature("dotprod")
_HAS_VNNI = has_feature("avx512vnni" if HAS_AVX512 else "avxvnni")
_MULTIPLIES_BYTES = _HAS_SDOT or has_feature("avx512bw" if HAS_AVX512 else "avx2")
_WORDS = ir.VectorType(INT32, REGISTER_LANES)
_HALVES, _BYTES = ir.VectorType(ir.IntType(16), 2 * REGISTER_LANES), ir.VectorType(INT8, 4 * REGISTER_LANES)

# The inputs in a block, for each coding that this processor can multiply so. Codes of 6 bits come in groups of 16.
BLOCKS = {
    number: 16 if coding[1] == 6 else RUN
    for number, coding in enumerate(CODINGS)
    if coding and coding[0] == "integer" and _MULTIPLIES_BYTES
}
TILE_ROWS = 6 if _HAS_SDOT or _HAS_VNNI else 4
_FACTOR_BYTES = 8  # a block lies as its activations, then its scale and its sum
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the lowest bits


def tile_bytes(coding: int, runs: int) -> int:
    """A tile lies as [blocks, TILE_ROWS, block]."""
    return runs * RUN // BLOCKS[coding] * TILE_ROWS * (BLOCKS[coding] + _FACTOR_BYTES)


@primitive(types.void, *[types.int64] * 5)
def round_run(builder: Builder, coding: Value, floats: Value, tile: Value, run: Value, row: Value) -> None:
    """Round RUN activations into their place in a tile, and leave in `floats` what that lost."""
    for case in cases(builder, coding, BLOCKS):
        size = BLOCKS[case]
        for part in range(RUN // size):
            block = builder.add(builder.mul(run, INT64(RUN // size)), INT64(part))
            index = builder.add(builder.mul(block, INT64(TILE_ROWS)), row)
            source = pointer(builder, floats, INT64(part * size), FLOAT, ir.VectorType(FLOAT, size))
            place = builder.add(tile, builder.mul(index, INT64(size + _FACTOR_BYTES)))
            builder.store(_emit_rounding(builder, builder.load(source, align=4), place), source, align=4)


def _emit_rounding(builder: Builder, values: Value, place: Value) -> Value:
    """Sizes are compared as integers, so a NaN or an infinity becomes the scale, and reaches the result."""
    size = values.type.count
    ints, rounder = ir.VectorType(INT32, size), values.type([_ROUNDER] * size)

    def sizes_of(floats: Value) -> Value:
        return builder.and_(builder.bitcast(floats, ints), ints([2**31 - 1] * size))

    sizes = sizes_of(values)
    if not (_HAS_SDOT or _HAS_VNNI):
        pairs = builder.fadd(values, builder.shuffle_vector(values, values, ints([n ^ 1 for n in range(size)])))
        sizes = call(builder, f"llvm.smax.v{size}i32", ints, sizes, sizes_of(pairs))
    largest = builder.bitcast(call(builder, f"llvm.vector.reduce.smax.v{size}i32", INT32, sizes), FLOAT)
    scale = builder.fadd(builder.fmul(largest, FLOAT(1 / 127)), FLOAT(2.0**-80))  # never 0
    steps = builder.fmul(values, spread(builder, builder.fdiv(FLOAT(1), scale), size))
    whole = builder.sub(builder.bitcast(builder.fadd(steps, rounder), ints), builder.bitcast(rounder, ints))
    total = builder.sitofp(call(builder, f"llvm.vector.reduce.add.v{size}i32", INT32, whole), FLOAT)
    rounded = builder.trunc(whole, ir.VectorType(INT8, size))
    builder.store(rounded, pointer(builder, place, INT64(0), INT8, rounded.type), align=4)
    for offset, factor in enumerate([scale, builder.fmul(total, scale)]):
        builder.store(factor, pointer(builder, place, INT64(size // 4 + offset), FLOAT))
    return builder.fsub(values, builder.fmul(builder.sitofp(whole, values.type), spread(builder, scale, size)))


@primitive(types.void, *[types.int64] * 10)
def multiply_rounded(builder: Builder, coding: Value, rows: Value, *operands: Value) -> None:
    """(coding, rows, tile, out, *stretch, factors, first input, blocks): out [rows, LANES] += tile @ stretch."""
    for coding_case in cases(builder, coding, BLOCKS):
        for rows_case in cases(builder, rows, range(1, TILE_ROWS + 1)):
            _emit_tile(builder, coding_case, rows_case, *operands)


def _emit_tile(builder: Builder, coding: int, rows: int, tile: Value, out: Value, *operands: Value) -> None:
    stretch, (factors, first_input, blocks) = Stretch(*operands[:3]), operands[3:]
    bits, size = CODE_BITS[coding], BLOCKS[coding]
    shifts_codes = _HAS_SDOT and bits == 8  # Arm's instruction takes only signed bytes

    def floats_at(base: Value, index: Value) -> Value:
        return pointer(builder, base, builder.mul(index, INT64(LANES)), FLOAT, FLOATS)

    def activations(x: Value, row: int, word: int, kind: ir.Type) -> Value:
        return spread(builder, builder.load(pointer(builder, x, INT64(row * (size + _FACTOR_BYTES) // 4 + word), kind)))

    first = builder.udiv(first_input, INT64(size))
    results = [floats_at(out, INT64(row)) for row in range(rows)]
    # Where registers are left over, the results stay in them from block to block.
    held = [cgutils.alloca_once(builder, FLOATS) for _ in results] if rows <= TILE_ROWS // 2 else results
    _copy(builder, results, held)
    with cgutils.for_range(builder, blocks) as block:
        x = builder.add(tile, builder.mul(builder.add(first, block.index), INT64(TILE_ROWS * (size + _FACTOR_BYTES))))
        sums = [_Sum(builder, bits) for _ in range(rows)]
        for step in range(size // TURN):
            turn = builder.add(builder.mul(block.index, INT64(size // TURN)), INT64(step))
            for word, quad in enumerate(emit_quads(builder, bits, stretch, turn, masked=True), 2 * step):
                quad = builder.xor(quad, INTS([128 * EVERY_BYTE] * LANES)) if shifts_codes else quad
                for row, partial in enumerate(sums):
                    partial.add(quad, activations(x, row, word, INT32))
        pair = builder.mul(block.index, INT64(2))
        scale, zero = (builder.load(floats_at(factors, builder.add(pair, INT64(at))), align=4) for at in (0, 1))
        zero = emit_multiply_add(builder, scale, FLOATS([128.0] * LANES), zero) if shifts_codes else zero
        for row, partial in enumerate(sums):
            x_scale, x_sum = (activations(x, row, size // 4 + at, FLOAT) for at in (0, 1))
            value = emit_multiply_add(builder, zero, x_sum, builder.load(held[row], align=4))
            value = emit_multiply_add(builder, partial.total(), builder.fmul(scale, x_scale), value)
            builder.store(value, held[row], align=4)
    _copy(builder, held, results)


def _copy(builder: Builder, sources: list[Value], targets: list[Value]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if source is not target:
            builder.store(builder.load(source, align=4), target, align=4)


class _Sum:
    """One row's sum over a block, register by register."""

    def __init__(self, builder: Builder, bits: int) -> None:
        self._builder = builder
        self._is_narrow = bits < 8 and not (_HAS_SDOT or _HAS_VNNI)  # 16 bits hold the products of a whole block
        self._sums = [(_HALVES if self._is_narrow else _WORDS)(None)] * (LANES // REGISTER_LANES)

    def add(self, codes: Value, activations: Value) -> None:
        builder = self._builder
        for index, words in enumerate(
            zip(*(registers_of(builder, each) for each in (codes, activations)), strict=True)
        ):
            total = self._sums[index]
            as_bytes = [builder.bitcast(each, _BYTES) for each in words]
            if _HAS_SDOT:
                total = call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", _WORDS, total, *as_bytes)
            elif _HAS_VNNI:
                total = call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * REGISTER_LANES}", _WORDS, total, *words)
            else:
                name = "avx512.pmaddubs.w.512" if HAS_AVX512 else "avx2.pmadd.ub.sw"
                pairs = call(builder, f"llvm.x86.{name}", _HALVES, *as_bytes)
                total = builder.add(total, pairs if self._is_narrow else self._widened(pairs))
            self._sums[index] = in_order(builder, total)

    def total(self) -> Value:
        parts = [self._widened(part) if self._is_narrow else part for part in self._sums]
        return self._builder.sitofp(joined(self._builder, parts), FLOATS)

    def _widened(self, pairs: Value) -> Value:
        name = "avx512.pmaddw.d.512" if HAS_AVX512 else "avx2.pmadd.wd"
        return call(self._builder, f"llvm.x86.{name}", _WORDS, pairs, _HALVES([1] * _HALVES.count))
