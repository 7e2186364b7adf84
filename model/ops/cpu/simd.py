"""A vector of floats for Numba, and raw memory access. The only other LLVM IR is the inner loops'.

The vector is portable: LLVM lowers it to two AVX-512 or AVX2 registers, or to four of Arm's. Memory is reached by
address and element index, because a recorded program has no array objects to hand around.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from .linking import inlined

Vector = Any  # for annotations: it exists only in compiled code
Address = int
Value = Any  # of LLVM's
Builder = Any

numba_settings: Any = config  # its names are made at run time
_FEATURES = tuple((numba_settings.CPU_FEATURES or codegen.get_host_cpu_features()).split(","))


def has_feature(name: str) -> bool:
    return f"+{name}" in _FEATURES


_IS_X86, _HAS_AVX2, HAS_AVX512 = map(has_feature, ("sse2", "avx2", "avx512f"))
CONVERTS_FLOAT16 = has_feature("f16c") or not _IS_X86  # some virtual machines hide the instruction
LANES = 32 if HAS_AVX512 else 16
REGISTER_LANES = 16 if HAS_AVX512 else 8 if _HAS_AVX2 else 4

FLOAT, INT8, INT32, INT64 = ir.FloatType(), ir.IntType(8), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
_EIGHT = ir.VectorType(FLOAT, 8)

_index, _float = types.int64, types.float32


class _VectorType(types.Type):
    pass


vector = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def primitive(result: Any, *parameters: Any, names: tuple[Any, ...] = ()) -> Callable[[Any], Any]:
    """Make a function that writes IR callable from kernels. A scalar may stand in for all vectors but one."""
    choices = itertools.product(*([vector, _float] if kind is vector else [kind] for kind in parameters))
    signatures = [kinds for kinds in choices if vector in kinds or vector not in parameters]

    def register(emit: Any) -> Any:
        def lower(context: Any, builder: Builder, _: Any, values: list[Value]) -> Value:
            pairs = zip(values, parameters, strict=True)
            value = emit(builder, *(spread(builder, value) if kind is vector else value for value, kind in pairs))
            return context.get_dummy_value() if result is types.void else value

        for name in names or (emit,):
            typing = {"key": staticmethod(name), "cases": [result(*kinds) for kinds in signatures]}
            infer_global(name, types.Function(type("Typing", (ConcreteTemplate,), typing)))
            for kinds in signatures:
                lower_builtin(name, *kinds)(lower)
        return emit

    return register


def spread(builder: Builder, value: Value, lanes: int = LANES) -> Value:
    if isinstance(value.type, ir.VectorType):
        return value
    kind = ir.VectorType(value.type, lanes)
    first = builder.insert_element(kind(None), value, INT32(0))
    return builder.shuffle_vector(first, kind(None), ir.VectorType(INT32, lanes)(None))


def lanes_of(builder: Builder, whole: Value, first: int, count: int) -> Value:
    return builder.shuffle_vector(whole, whole, ir.VectorType(INT32, count)(list(range(first, first + count))))


def registers_of(builder: Builder, whole: Value) -> list[Value]:
    return [lanes_of(builder, whole, first, REGISTER_LANES) for first in range(0, LANES, REGISTER_LANES)]


def joined(builder: Builder, parts: list[Value]) -> Value:
    while len(parts) > 1:
        order = ir.VectorType(INT32, 2 * parts[0].type.count)(list(range(2 * parts[0].type.count)))
        parts = [builder.shuffle_vector(*parts[at : at + 2], order) for at in range(0, len(parts), 2)]
    return parts[0]


def in_order(builder: Builder, value: Value) -> Value:
    """The value, computed just here. LLVM would start too much of an unrolled loop at once, and spill registers."""
    if not (_IS_X86 or has_feature("neon")):
        return value
    if value.type.element == FLOAT and value.type.count > REGISTER_LANES:
        return joined(builder, [in_order(builder, part) for part in registers_of(builder, value)])
    constraints = f"={'v' if _IS_X86 else 'w'},0,~{{memory}}"
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", constraints, [value], True)


def pointer(builder: Builder, base: Value, index: Value, element: Any, to: Any = None) -> Value:
    address = builder.gep(builder.inttoptr(base, element.as_pointer()), [index])
    return builder.bitcast(address, (to or element).as_pointer())


def call(builder: Builder, name: str, result: Any, *values: Value, **flags: Any) -> Value:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **flags)


def _first_lanes(builder: Builder, count: Value) -> Value:
    return builder.icmp_signed("<", INTS(list(range(LANES))), spread(builder, builder.trunc(count, INT32)))


# Arithmetic

for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    primitive(vector, vector, vector, names=(getattr(operator, _name), getattr(operator, f"i{_name}")))(
        lambda builder, left, right, instruction=_instruction: getattr(builder, instruction)(left, right)
    )


@primitive(vector, _float)
def splat(builder: Builder, value: Value) -> Value:
    return spread(builder, value)


@primitive(vector)
def lane_numbers(builder: Builder) -> Value:
    return FLOATS(list(map(float, range(LANES))))


def emit_multiply_add(builder: Builder, left: Value, right: Value, addend: Value) -> Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, addend)


multiply_add = primitive(vector, vector, vector, vector)(lambda builder, *terms: emit_multiply_add(builder, *terms))


@primitive(vector, vector, vector, vector, vector)
def if_less(builder: Builder, left: Value, right: Value, then: Value, otherwise: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


@primitive(types.boolean, vector, vector)
def any_less(builder: Builder, left: Value, right: Value) -> Value:
    bits = builder.bitcast(builder.fcmp_ordered("<", left, right), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@primitive(vector, vector)
def absolute(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, value)


@primitive(vector, vector)
def low_bits_as_exponent(builder: Builder, value: Value) -> Value:
    return builder.bitcast(builder.shl(builder.bitcast(value, INTS), INTS([23] * LANES)), FLOATS)


@primitive(_float, vector)
def total(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", FLOAT, FLOAT(-0.0), value, fastmath=("reassoc",))


@primitive(_float, vector)
def largest(builder: Builder, value: Value) -> Value:
    return call(builder, f"llvm.vector.reduce.fmax.v{LANES}f32", FLOAT, value)


def emit_look_up(builder: Builder, sixteen: Value, indices: Value) -> Value:
    """For each lane, the one of 16 floats that its index's low 4 bits choose."""

    def on_avx2(eight: Value) -> Value:
        low, high = (
            call(builder, "llvm.x86.avx2.permps", _EIGHT, lanes_of(builder, sixteen, at, 8), eight) for at in (0, 8)
        )
        is_high = builder.icmp_signed("<", builder.shl(eight, eight.type([28] * 8)), eight.type(None))
        return builder.select(is_high, high, low)

    def on_avx512(some: Value) -> Value:
        return call(builder, "llvm.x86.avx512.permvar.sf.512", sixteen.type, sixteen, some)

    if HAS_AVX512 or _HAS_AVX2:
        return joined(builder, list(map(on_avx512 if HAS_AVX512 else on_avx2, registers_of(builder, indices))))
    result, indices = FLOATS(None), builder.and_(indices, INTS([15] * LANES))
    for lane in map(INT32, range(LANES)):
        chosen = builder.extract_element(sixteen, builder.extract_element(indices, lane))
        result = builder.insert_element(result, chosen, lane)
    return result


# Memory


@primitive(vector, _index, _index)
def load(builder: Builder, base: Value, index: Value) -> Value:
    return builder.load(pointer(builder, base, index, FLOAT, FLOATS), align=4)


@primitive(types.void, _index, _index, vector)
def store(builder: Builder, base: Value, index: Value, value: Value) -> None:
    builder.store(value, pointer(builder, base, index, FLOAT, FLOATS), align=4)


@primitive(types.void, _index, _index, _index, vector)
def store_halves(builder: Builder, base: Value, index: Value, apart: Value, value: Value) -> None:
    for first, place in (0, index), (LANES // 2, builder.add(index, apart)):
        half = lanes_of(builder, value, first, LANES // 2)
        builder.store(half, pointer(builder, base, place, FLOAT, half.type), align=4)


def emit_load_first(builder: Builder, base: Value, index: Value, count: Value) -> Value:
    source, mask = pointer(builder, base, index, FLOAT, FLOATS), _first_lanes(builder, count)
    return call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, source, INT32(4), mask, FLOATS(None))


_load_masked = primitive(vector, _index, _index, _index)(lambda builder, *place: emit_load_first(builder, *place))


@primitive(types.void, _index, _index, vector, _index)
def _store_masked(builder: Builder, base: Value, index: Value, value: Value, count: Value) -> None:
    target, mask = pointer(builder, base, index, FLOAT, FLOATS), _first_lanes(builder, count)
    call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), value, target, INT32(4), mask)


@inlined
def load_until(base: Address, index: int, end: int) -> Vector:
    """Elements from `end` on are not read, and count as 0."""
    return load(base, index) if index + LANES <= end else _load_masked(base, index, end - index)


@inlined
def store_until(base: Address, index: int, end: int, value: Vector) -> None:
    if index + LANES <= end:
        store(base, index, value)
    else:
        _store_masked(base, index, value, end - index)


@primitive(vector, _index, vector)
def gather(builder: Builder, base: Value, indices: Value) -> Value:
    whole, result = builder.fptosi(indices, INTS), FLOATS(None)
    for lane in map(INT32, range(LANES)):
        element = builder.load(pointer(builder, base, builder.extract_element(whole, lane), FLOAT))
        result = builder.insert_element(result, element, lane)
    return result


def _reader(kind: Any, element: Any) -> Any:
    return primitive(kind, _index, _index)(lambda builder, base, at: builder.load(pointer(builder, base, at, element)))


def _writer(kind: Any, element: Any) -> Any:
    return primitive(types.void, _index, _index, kind)(
        lambda builder, base, at, value: builder.store(value, pointer(builder, base, at, element))
    )


float_at, set_float = _reader(_float, FLOAT), _writer(_float, FLOAT)
int_at, set_int = _reader(types.int32, INT32), _writer(types.int32, INT32)


def _record_at(_: Any, address: Any, layout: Any) -> Any:
    """The record of that NumPy layout which lies at the address."""

    def lower(context: Any, builder: Builder, _: Any, values: list[Value]) -> Value:
        return builder.inttoptr(values[0], context.get_value_type(layout.dtype))

    return layout.dtype(_index, layout), lower


record_at: Any = intrinsic(_record_at)


def emit_prefetch(builder: Builder, address: Value) -> None:
    target = builder.inttoptr(address, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), target, INT32(0), INT32(3), INT32(1))


prefetch = primitive(types.void, _index)(lambda builder, address: emit_prefetch(builder, address))


# Between threads


@primitive(types.void, *[_index] * 8)
def call_at(builder: Builder, address: Value, *arguments: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@primitive(_index, _index, _index)
def fetch_add(builder: Builder, address: Value, amount: Value) -> Value:
    return builder.atomic_rmw("add", pointer(builder, address, INT64(0), INT64), amount, "acq_rel")


@primitive(_index, _index)
def load_shared(builder: Builder, address: Value) -> Value:
    return builder.load_atomic(pointer(builder, address, INT64(0), INT64), "acquire", 8)


@primitive(types.void)
def spin_hint(builder: Builder) -> None:
    if _IS_X86:
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(types.void, types.int32)
def sleep_microseconds(builder: Builder, count: Value) -> None:
    call(builder, "usleep", INT32, count)
