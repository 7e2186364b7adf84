"""sample and top. A task is one row of logits, and nothing is sorted but the few values that `top` returns."""

import numpy as np

from ..reference import MIX_MULTIPLIERS, NO_TOKEN
from .arguments import Arguments, layout
from .functions import exp, maximum
from .linking import inlined, kernel
from .simd import (
    LANES,
    Address,
    Vector,
    any_less,
    float_at,
    if_less,
    int_at,
    lane_numbers,
    largest,
    load,
    load_until,
    set_float,
    set_int,
    splat,
    total,
)

SAMPLE = layout("out logits width history temperature top_p min_p top_k key_low key_high position cell")
TOP = layout("values columns x width count normalizes")


def scratch_bytes(width: int) -> int:
    return 4 * (width + LANES)


@inlined
def _logits(row: Address, at: int, width: int) -> Vector:
    if at + LANES <= width:
        return load(row, at)
    return if_less(lane_numbers(), width - at, load_until(row, at, width), -np.inf)


@kernel
def sample(op: Arguments, row: int, scratch: Address) -> None:
    logits = op.logits + 4 * row * op.width
    token = _arg_max(logits, op.width)
    if token != NO_TOKEN and float_at(op.temperature, row) > 0:
        token = _draw(op, row, logits, token, scratch)
    set_int(op.out, row, token)
    set_int(op.history, int_at(op.cell, row), max(token, 0))


@kernel
def _arg_max(logits: Address, width: int) -> int:
    peaks, poison = splat(-np.inf), splat(0.0)
    for at in range(0, width, LANES):
        values = _logits(logits, at, width)
        peaks = maximum(peaks, values)
        poison += maximum(values, 0.0)  # keeps a NaN, and drops minus infinity
    best = largest(peaks)
    if np.isnan(total(poison)) or not np.isfinite(best):
        return NO_TOKEN
    at = 0
    while not any_less(0.0, if_less(_logits(logits, at, width), best, 0.0, 1.0)):
        at += LANES
    while float_at(logits, at) != best:
        at += 1
    return at


@kernel
def _draw(op: Arguments, row: int, logits: Address, best_token: int, scratch: Address) -> int:
    """Top-p needs no threshold: a winner outside the nucleus rules out all below it, and the rest race again."""
    width, top_k, top_p = op.width, int_at(op.top_k, row), float_at(op.top_p, row)
    best, temperature = float_at(logits, best_token), float_at(op.temperature, row)
    floor = np.float32(-np.inf)  # only logits above it take part
    if 0 < top_k < width:
        _keep_largest(logits, width, top_k, scratch)
        floor = np.nextafter(float_at(logits, int_at(scratch, 0)), floor)
    nucleus = top_p * _mass_above(logits, width, floor, best, temperature) if top_p < 1 else np.float32(np.inf)
    least_likely = np.float32(best + temperature * np.log(float_at(op.min_p, row)))
    floor = max(floor, np.nextafter(least_likely, np.float32(-np.inf)))

    _fill_uniform(scratch, width, int_at(op.key_low, row), int_at(op.key_high, row), int_at(op.position, row))
    while True:
        winner = _race(logits, width, floor, best_token, temperature, scratch)
        floor = float_at(logits, winner)
        if top_p >= 1 or floor == best or _mass_above(logits, width, floor, best, temperature) < nucleus:
            return winner


@kernel
def _mass_above(logits: Address, width: int, floor: float, best: float, temperature: float) -> np.float32:
    mass = splat(0.0)
    for at in range(0, width, LANES):
        values = _logits(logits, at, width)
        if any_less(floor, values):
            mass += if_less(floor, values, exp((values - best) / temperature), 0.0)
    return total(mass)


@kernel
def _race(logits: Address, width: int, floor: float, best_token: int, temperature: float, uniforms: Address) -> int:
    """The arg-max of score + Gumbel noise. Since -log(u) >= 1 - u, most tokens are ruled out with no logarithm."""
    best = float_at(logits, best_token)
    winner, record = best_token, -np.log(-np.log(float_at(uniforms, best_token)))
    for at in range(0, width, LANES):
        values = _logits(logits, at, width)
        if not any_less(floor, values):
            continue
        chances = if_less(floor, values, exp((values - best) / temperature - record + 1e-3), 0.0)
        if any_less(1.0 - load(uniforms, at), chances):
            for token in range(at, min(at + LANES, width)):
                logit = float_at(logits, token)
                score = (logit - best) / temperature - np.log(-np.log(float_at(uniforms, token)))
                if logit > floor and score > record:
                    winner, record = token, score
    return winner


@inlined
def _mix(bits: np.uint32) -> np.uint32:
    bits = np.uint32(np.uint32(bits ^ bits >> 16) * np.uint32(MIX_MULTIPLIERS[0]))
    bits = np.uint32(np.uint32(bits ^ bits >> 15) * np.uint32(MIX_MULTIPLIERS[1]))
    return np.uint32(bits ^ bits >> 15)


@kernel
def _fill_uniform(out: Address, width: int, key_low: int, key_high: int, position: int) -> None:
    stream = _mix(np.uint32(key_low ^ _mix(np.uint32(position ^ key_high))))
    for token in range(width + LANES):
        bits = _mix(np.uint32(_mix(np.uint32(token ^ stream)) ^ key_high))
        set_float(out, token, (np.float32(np.int32(bits >> 9)) + np.float32(0.5)) * np.float32(2.0**-23))


@kernel
def top(op: Arguments, row: int) -> None:
    x, heap = op.x + 4 * row * op.width, op.columns + 4 * row * op.count
    _keep_largest(x, op.width, op.count, heap)
    for last in range(op.count - 1, -1, -1):  # taking the smallest to the end, again and again, sorts the heap
        smallest = int_at(heap, 0)
        _sink(x, heap, last, 0, int_at(heap, last))
        set_int(heap, last, smallest)
    best = log_mass = np.float32(0)
    if op.normalizes:
        best, mass = float_at(x, int_at(heap, 0)), splat(0.0)
        for at in range(0, op.width, LANES):
            mass += exp(_logits(x, at, op.width) - best)
        log_mass = np.log(total(mass))
    for place in range(op.count):
        set_float(op.values, row * op.count + place, float_at(x, int_at(heap, place)) - best - log_mass)


@kernel
def _keep_largest(x: Address, width: int, count: int, heap: Address) -> None:
    """Leave the columns of the `count` largest values in a heap, with the smallest of them first."""
    for column in range(count - 1, -1, -1):
        _sink(x, heap, count, column, column)
    least = float_at(x, int_at(heap, 0))
    for at in range(count, width, LANES):
        if any_less(least, _logits(x, at, width)):
            for column in range(at, min(at + LANES, width)):
                if float_at(x, column) > least:
                    _sink(x, heap, count, 0, column)
                    least = float_at(x, int_at(heap, 0))


@kernel
def _sink(x: Address, heap: Address, size: int, place: int, column: int) -> None:
    """Put a column at that place of the heap, or as far below it as its value requires."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and float_at(x, int_at(heap, child + 1)) < float_at(x, int_at(heap, child)):
            child += 1
        if not float_at(x, int_at(heap, child)) < float_at(x, column):
            break
        set_int(heap, place, int_at(heap, child))
        place = child
    set_int(heap, place, column)
