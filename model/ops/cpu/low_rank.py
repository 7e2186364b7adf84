"""adapt: the adapters' terms for one projection, which `project` then adds before its activation.

A task is one adapter's term of one part, for that adapter's rows within a run of the batch. So a term comes from memory
once for all of those rows, wherever they stand, and not at all if there are none. Rows go two at a time, and the ranks
are read as four streams, for the reason that `tile.py` gives.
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
    if_less,
    int_at,
    lane_numbers,
    load,
    load_until,
    multiply_add,
    prefetch,
    record_at,
    set_float,
    splat,
    store_halves,
    store_until,
    total,
)
from .tile import CACHE_LINE, FLOAT32, WEIGHT_BYTES, weights_at, weights_twice

ADAPT = layout(f"out x inputs outputs adapters terms term_count {NORM_FIELDS}", "eps")
_TERM = layout("adapter rank kind down up scales first outputs")
_TERM_BYTES = _TERM.itemsize

_RUN = 64  # rows
_STREAMS = 4
_OPENING_BYTES = 256  # of each stream, fetched before it is read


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
    return 8 * (inputs + 2 * PADDING + max(max(part.ranks) for part in parts))


@inlined
def task_count(op: Arguments, rows: int) -> int:
    return op.term_count * ((rows + _RUN - 1) // _RUN)


@kernel
def adapt(op: Arguments, task: int, rows: int, scratch: Address) -> None:
    run, number = divmod(task, op.term_count)
    term, end = record_at(op.terms + number * _TERM_BYTES, _TERM), min((run + 1) * _RUN, rows)
    first = _next_row(op, term, run * _RUN, end)
    while first < end:
        second = _next_row(op, term, first + 1, end)
        pair = first, second if second < end else first  # a row with no partner is taken twice
        if not term.rank:
            for row in pair:
                for at in range(0, term.outputs, LANES):
                    store_until(_result(op, term, row), at, term.outputs, splat(0.0))
        elif term.kind == FLOAT32:  # as peft saves them. They get loops with no branch on the kind.
            _up(op, term, np.int64(FLOAT32), pair, _down(op, term, np.int64(FLOAT32), pair, scratch))
        else:
            _up(op, term, term.kind, pair, _down(op, term, term.kind, pair, scratch))
        first = _next_row(op, term, second + 1, end)


@inlined
def _next_row(op: Arguments, term: Arguments, row: int, end: int) -> int:
    while row < end and int_at(op.adapters, row) != term.adapter:
        row += 1
    return row


@inlined
def _result(op: Arguments, term: Arguments, row: int) -> Address:
    return op.out + 4 * (row * op.outputs + term.first)


@inlined
def _padded(size: int) -> int:
    return size + -size % PADDING


@inlined
def _turns(term: Arguments) -> int:
    return (term.rank + _STREAMS - 1) // _STREAMS


@inlined
def _ranks(term: Arguments, turn: int) -> tuple[int, int, int, int]:
    """One of each stream. The last rank stands in for those that are missing."""
    apart, last = _turns(term), term.rank - 1
    return turn, min(turn + apart, last), min(turn + 2 * apart, last), min(turn + 3 * apart, last)


@inlined
def _open_streams(first: Address, apart: int) -> None:
    for line in range(0, _OPENING_BYTES, CACHE_LINE):
        for stream in range(_STREAMS):
            prefetch(first + stream * apart + line)


@kernel
def _lay_out(op: Arguments, pair: tuple[int, int], states: Address) -> None:
    """Normed, and so that each vector has the first row in its lower half and the second in its upper."""
    inputs, gain, shift = op.inputs, op.gain, op.shift
    for side, row in enumerate(pair):
        x = op.x + 4 * row * inputs
        mean, spread = moments(x, inputs, op.centered, op.eps) if gain else (np.float32(0), np.float32(1))
        for at in range(0, _padded(inputs), LANES):
            value = normalized(x, at, inputs, mean, spread, gain, shift) if gain else load_until(x, at, inputs)
            store_halves(states, 2 * at + side * LANES // 2, LANES, value)


@inlined
def _down(op: Arguments, term: Arguments, kind: int, pair: tuple[int, int], states: Address) -> Address:
    """Returns where the rows' scaled products with `down` are, as [turns, streams, 2]."""
    down, padded, turns = term.down, _padded(op.inputs), _turns(term)
    products = states + 8 * padded
    _lay_out(op, pair, states)
    for turn in range(turns):
        if turn == turns - 1:
            _open_streams(term.up, turns * _padded(term.outputs) * WEIGHT_BYTES[kind])
        ranks = _ranks(term, turn)
        a = b = c = d = splat(0.0)
        for at in range(0, padded, LANES // 2):
            both = load(states, 2 * at)
            a = multiply_add(weights_twice(kind, down, ranks[0] * padded + at), both, a)
            b = multiply_add(weights_twice(kind, down, ranks[1] * padded + at), both, b)
            c = multiply_add(weights_twice(kind, down, ranks[2] * padded + at), both, c)
            d = multiply_add(weights_twice(kind, down, ranks[3] * padded + at), both, d)
        for stream, sums in enumerate((a, b, c, d)):
            rank, place = turn + stream * turns, 2 * (turn * _STREAMS + stream)
            scaled = sums * (float_at(term.scales, rank) if rank < term.rank else np.float32(0))
            set_float(products, place, total(if_less(lane_numbers(), LANES // 2, scaled, 0.0)))
            set_float(products, place + 1, total(if_less(lane_numbers(), LANES // 2, 0.0, scaled)))
    return products


@inlined
def _up(op: Arguments, term: Arguments, kind: int, pair: tuple[int, int], products: Address) -> None:
    up, outputs, padded, turns = term.up, term.outputs, _padded(term.outputs), _turns(term)
    first, second = _result(op, term, pair[0]), _result(op, term, pair[1])
    for turn in range(turns):
        if turn == turns - 1:  # the next task is likely the next adapter's
            row_bytes = _padded(op.inputs) * WEIGHT_BYTES[kind]
            _open_streams(term.down + term.rank * row_bytes, turns * row_bytes)
        ranks, own = _ranks(term, turn), products + 8 * turn * _STREAMS
        firsts = float_at(own, 0), float_at(own, 2), float_at(own, 4), float_at(own, 6)
        seconds = float_at(own, 1), float_at(own, 3), float_at(own, 5), float_at(own, 7)
        for at in range(0, outputs, LANES):
            a = b = splat(0.0)
            if turn:
                a, b = load_until(first, at, outputs), load_until(second, at, outputs)
            for stream in range(_STREAMS):
                weight = weights_at(kind, up, ranks[stream] * padded + at)
                a, b = multiply_add(weight, firsts[stream], a), multiply_add(weight, seconds[stream], b)
            store_until(first, at, outputs, a)
            store_until(second, at, outputs, b)
