"""adapt: the adapters' terms for one projection, which `project` then adds before its activation.

A task is one adapter's term of one part, for that adapter's rows within a run of the batch. So a term is read once for
all of those rows, wherever they stand, and not at all if there are none.
"""

from collections.abc import Sequence

import numpy as np

from ..adapters import PADDING, Terms
from .arguments import NORM_FIELDS, Arguments, layout
from .linking import inlined, kernel
from .panels import KINDS
from .rowwise import moments, normalized
from .simd import (
    LANES,
    Address,
    float_at,
    int_at,
    load,
    load_until,
    multiply_add,
    prefetch,
    record_at,
    set_float,
    set_int,
    splat,
    store,
    store_until,
    total,
)
from .tile import CACHE_LINE, FLOAT32, WEIGHT_BYTES, weights_at

ADAPT = layout(f"out x inputs outputs adapters terms term_count {NORM_FIELDS}", "eps")
_TERM = layout("adapter rank kind down up scales first outputs")
_TERM_BYTES = _TERM.itemsize

_RUN = 64  # rows
_AT_ONCE = 4  # rows that share each load of a weight
_STREAM_AHEAD = 2048  # bytes


def term_records(parts: Sequence[Terms]) -> np.ndarray:
    records, first = [], 0
    for part in parts:
        for adapter, rank in enumerate(part.ranks):
            before = sum(part.ranks[:adapter])
            starts = (tensor[before:].data_ptr() for tensor in (part.down, part.up, part.scales))
            records.append((adapter, rank, KINDS[part.down.dtype], *starts, first, part.outputs))
        first += part.outputs
    return np.array(records, dtype=_TERM)


def scratch_bytes(inputs: int, parts: Sequence[Terms]) -> int:
    return 4 * _AT_ONCE * (LANES + inputs + PADDING + max(max(part.ranks) for part in parts))


@inlined
def task_count(op: Arguments, rows: int) -> int:
    return op.term_count * ((rows + _RUN - 1) // _RUN)


@kernel
def adapt(op: Arguments, task: int, rows: int, scratch: Address) -> None:
    run, number = divmod(task, op.term_count)
    term, found, end = record_at(op.terms + number * _TERM_BYTES, _TERM), 0, min((run + 1) * _RUN, rows)
    for row in range(run * _RUN, end):
        if int_at(op.adapters, row) == term.adapter:
            set_int(scratch, found, row)
            found += 1
        if found == _AT_ONCE or (found and row == end - 1):
            if term.kind == FLOAT32:  # as peft saves them. They get loops with no branch on the kind.
                _add_term(op, term, np.int64(FLOAT32), found, scratch)
            else:
                _add_term(op, term, term.kind, found, scratch)
            found = 0


@inlined
def _add_term(op: Arguments, term: Arguments, kind: int, count: int, rows: Address) -> None:
    _up(op, term, kind, count, rows, _down(op, term, kind, count, rows) if term.rank else rows)


@inlined
def _down(op: Arguments, term: Arguments, kind: int, count: int, rows: Address) -> Address:
    """Norm the listed rows into the scratch after the list. Returns their products with `down`, [rank, 4]."""
    inputs, down, size = op.inputs, term.down, WEIGHT_BYTES[kind]
    padded, up_bytes = inputs + -inputs % PADDING, (term.outputs + -term.outputs % PADDING) * size
    states = rows + 4 * _AT_ONCE * LANES
    inner = states + 4 * _AT_ONCE * padded
    for place in range(count):
        x = op.x + 4 * int_at(rows, place) * inputs
        mean, spread = moments(x, inputs, op.centered, op.eps) if op.gain else (np.float32(0), np.float32(1))
        for at in range(0, padded, LANES):
            value = normalized(x, at, inputs, mean, spread, op.gain, op.shift) if op.gain else load_until(x, at, inputs)
            store(states, place * padded + at, value)
    # Where there are fewer than four rows, the last stands in for the others.
    second, third, fourth = min(count - 1, 1) * padded, min(count - 1, 2) * padded, min(count - 1, 3) * padded
    for rank in range(term.rank):
        for line in range(0, up_bytes, CACHE_LINE):  # `_up` reads across its rows, which no prefetcher would guess
            prefetch(term.up + rank * up_bytes + line)
        a = b = c = d = splat(0.0)
        for at in range(0, padded, LANES):
            for line in range(0, 4 * LANES, CACHE_LINE):
                prefetch(down + (rank * padded + at) * size + _STREAM_AHEAD + line)
            weight = weights_at(kind, down, rank * padded + at)
            a, b = multiply_add(weight, load(states, at), a), multiply_add(weight, load(states, second + at), b)
            c, d = multiply_add(weight, load(states, third + at), c), multiply_add(weight, load(states, fourth + at), d)
        for place, sums in enumerate((a, b, c, d)):
            set_float(inner, _AT_ONCE * rank + place, total(sums) * float_at(term.scales, rank))
    return inner


@inlined
def _up(op: Arguments, term: Arguments, kind: int, count: int, rows: Address, inner: Address) -> None:
    up, outputs = term.up, term.outputs
    padded = outputs + -outputs % PADDING
    for at in range(0, outputs, LANES):
        a = b = c = d = splat(0.0)
        for rank in range(term.rank):
            weight, factors = weights_at(kind, up, rank * padded + at), inner + 4 * _AT_ONCE * rank
            a, b = multiply_add(weight, float_at(factors, 0), a), multiply_add(weight, float_at(factors, 1), b)
            c, d = multiply_add(weight, float_at(factors, 2), c), multiply_add(weight, float_at(factors, 3), d)
        for place, sums in enumerate((a, b, c, d)):
            if place < count:
                store_until(op.out + 4 * (int_at(rows, place) * op.outputs + term.first), at, outputs, sums)
