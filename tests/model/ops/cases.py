"""Checks of each op against the reference, for any back end. A case is a function of the `Ops` under test."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from tercet.model.config import Clamp, QueryGrowth
from tercet.model.engine.graphs import span_table, split_spans
from tercet.model.loader import Loader
from tercet.model.ops.adapters import LowRank
from tercet.model.ops.operands import (
    Convolution,
    DeltaRule,
    Draws,
    Embedding,
    Experts,
    Linear,
    Norm,
    Rotation,
    Runs,
    Scoring,
    Spans,
    Store,
    split_heads,
)
from tercet.model.ops.reference import NO_TOKEN, Ops
from tercet.model.ragged import ranges, starts
from tests.model.ops.formats import FORMATS

TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}  # of the largest float


class Side:
    """Makes the same seeded operands for the reference and for the back end under test."""

    def __init__(self, ops, rounding, weights=None):
        """`weights` is one of `FORMATS`, or None for floats."""
        self._weights = weights
        self.ops = ops
        self._rounding = rounding
        self._random = torch.Generator().manual_seed(0)

    def normal(self, *shape):
        return torch.randn(shape, generator=self._random)

    def floats(self, *shape):
        return self.normal(*shape).to(self.ops.device)

    def activations(self, *shape):
        return self.normal(*shape).to(self._rounding).to(self.ops.device, self.ops.dtype)

    def ints(self, values):
        return torch.as_tensor(values, dtype=torch.int32).contiguous().to(self.ops.device)

    def shuffled(self, count):
        return self.ints(torch.randperm(count, generator=self._random))

    def matrix(self, outputs, inputs, stored=torch.float32, **flags):
        weight = (self.normal(outputs, inputs) * inputs**-0.5).to(self._rounding).to(stored)
        return self.ops.pack(FORMATS[self._weights](weight) if self._weights else weight, **flags)

    def norm(self, width, kind):
        if kind:
            return Norm(
                1 + self.floats(width) / 4, self.floats(width) if kind == "layer" else None, 1e-5, kind == "layer"
            )
        return None


def agrees(compute, ops, weights=None, **settings):
    reference = Ops(torch.device("cpu"), torch.float32)
    wanted, got = (compute(Side(one, ops.dtype, weights), **settings) for one in (reference, ops))
    for expected, actual in zip(wanted, got, strict=True):
        bound = TOLERANCE[ops.dtype] * np.abs(expected.numpy()).max(initial=0) * expected.is_floating_point()
        torch.testing.assert_close(actual.float().cpu(), expected.float(), rtol=0, atol=bound, equal_nan=True)


def embed(side, width, extras, marked=False, **packing):
    tables = (side.floats(12, width), 2, side.floats(2, width)) if extras else (None, 0, None)
    embedding = Embedding(side.matrix(77, width, **packing), 3.0 if extras else 1.0, *tables)
    ids, cells = side.shuffled(77), side.ints([5, 76, 0, 5, 33])
    if marked:
        ids = side.ints(range(77))
        embedding = replace(embedding, marker=side.floats(width), marker_token=5)
    return [side.ops.embed(embedding, ids, cells, side.ints([0, 1, 9, -1, 4]), side.ints([0, 1, 1, 0, 0]))]


def norm(side, rows, width, kind, residual):
    x = side.activations(rows, width) + 2
    return [side.ops.norm(x, side.norm(width, kind), side.activations(rows, width) if residual else None)]


def project(
    side, rows, inputs=72, outputs=100, norm=None, residual=False, bias=False, out=False, stored=torch.float32, **tail
):
    matrix = side.matrix(outputs, inputs, stored, gated=tail.get("gated", False))
    linear = Linear(matrix, side.floats(outputs) if bias else None, **tail)
    return [
        side.ops.project(
            side.activations(rows, inputs),
            linear,
            side.norm(inputs, norm),
            side.activations(rows, linear.width) if residual else None,
            side.floats(rows, linear.width) if out else None,
        )
    ]


def adapt(side, rows, stored=torch.float32, norm=None):
    """A gated projection with three adapters, of which one has no term and one has only the gate's."""

    def term(rank):
        down, up = ((side.normal(*shape) / 8).to(side._rounding).to(stored) for shape in [(rank, 72), (50, rank)])
        return LowRank(down, up, 1.5)

    terms = {"a": {"gate": term(3), "up": term(9)}, "b": {}, "c": {"gate": term(16)}}
    parts = Loader({}, side.ops, 1, terms=terms).terms({"gate": (50, 72), "up": (50, 72)})
    x, norm, adapters = side.activations(rows, 72), side.norm(72, norm), (side.shuffled(rows) + 1) % 4
    added = side.ops.adapt(x, parts, adapters, norm)
    linear = Linear(side.matrix(100, 72, gated=True), side.floats(100), "silu", gated=True)
    return [added, side.ops.project(x, linear, norm, added=added)]


def rotate_and_store(side, heads, kv_heads, head_size, rotary=True, qk_norm=None, cached=True):
    qkv = side.activations(7, heads + 2 * kv_heads, head_size)
    angles = side.floats(20, head_size // 2)
    norms = side.norm(head_size, qk_norm), side.norm(head_size, qk_norm)
    table = torch.cat([angles.cos(), angles.sin()], 1) if rotary else None
    rotation = Rotation(table, *norms) if rotary or qk_norm else None
    cache = side.activations(2, kv_heads, 30, head_size)
    store = Store(cache, side.shuffled(30), side.ints([3, 4, 5, 20, 0, 9, 29])) if cached else None
    side.ops.rotate_and_store(qkv, kv_heads, side.ints([0, 1, 2, 19, 7, 7, 3]), rotation, store)
    return [split_heads(qkv, kv_heads)[0], cache] if cached else [qkv]


def rotate_unusually(side, kv_heads=2, turned=40, widths=(40, 40, 0), growth=None):
    """`widths` are those of the norms of queries, keys and values."""
    qkv, angles = side.activations(7, 4 + 2 * kv_heads, 40), side.floats(20, turned // 2)
    norms = [side.norm(width, width and "rms") for width in widths]
    rotation = Rotation(torch.cat([angles.cos(), angles.sin()], 1), *norms, growth and QueryGrowth(*growth))
    cache = side.activations(2, kv_heads, 30, 40)
    store = Store(cache, side.shuffled(30), side.ints([3, 4, 5, 20, 0, 9, 29])) if kv_heads else None
    side.ops.rotate_and_store(qkv, kv_heads, side.ints([0, 1, 2, 19, 7, 7, 3]), rotation, store)
    return [qkv[:, :4], cache]


def multiply(side, factors, activation=None, residual=False):
    x = side.activations(6, 90)[:, 10:82]
    by = side.floats(1) if factors == "learned" else side.activations(6, 80)[:, :factors] if factors else 0.7
    return [side.ops.multiply(x, by, activation, side.activations(6, 72) if residual else None)]


def experts(side, rows, count, chosen, renormalized=True, extras=False, width=64):
    up, down = (
        Linear(side.matrix(count * outputs, inputs), side.floats(count * outputs) if extras else None)
        for outputs, inputs in [(2 * 96, width), (width, 96)]
    )
    scales, clamp = (side.floats(count), Clamp(1.5, 1.7)) if extras else (None, None)
    logits = side.floats(rows, count) + side.floats(count)  # some experts are chosen far more than others
    mixture = Experts(up, down, "silu", count, chosen, renormalized, scales, clamp)
    return [side.ops.experts(side.activations(rows, width), logits, mixture)]


def _runs(side, values, cached):
    """Runs that start afresh or resume, keep their state in place or elsewhere or not at all, and then padding."""
    firsts, positions, counts = np.array([(0, 0, 18), (107, 7, 1), (201, 1, 2), (320, 20, 14), (400, 0, 1)]).T
    cells, positions = (
        side.ints([*ranges(first, counts), last, last]) for first, last in [(firsts, 499), (positions, 0)]
    )
    slots = np.zeros(500, dtype=np.int32)
    slots[[15, 17, 106, 107, 200, 201, 202, 319, 320, 333]] = [1, 2, 3, 3, 4, 5, 6, 7, 7, 8]
    states = (side.floats(9, values + 5) / 2)[:, 5:]
    states[:3] = torch.nan
    return Runs(cells, positions, states, side.ints(slots)) if cached else Runs(cells[:18], positions[:18])


def convolve(side, size, width, cached=True, activation=None):
    runs = _runs(side, (size - 1) * width, cached)
    convolution = Convolution(side.floats(size, width), None if activation else side.floats(width), activation)
    y = side.ops.convolve(side.activations(len(runs.cells), width + 3)[:, :width], convolution, runs)
    return [y, runs.states[1:]] if cached else [y]


def delta_rule(side, key_size, value_size, cached=True):
    runs = _runs(side, 4 * key_size * value_size, cached)
    qkv = side.activations(len(runs.cells), 2 * 2 * key_size + 4 * value_size)
    qkv[36:] = torch.nan  # padding may hold anything
    rule = DeltaRule(2, key_size, side.floats(4) - 2, side.floats(4))
    y = side.ops.delta_rule(qkv, *side.activations(len(qkv), 8).split(4, dim=1), rule, runs)
    return [y[:36], runs.states[1:]] if cached else [y]


def attend(
    side,
    sequences,
    heads=4,
    kv_heads=2,
    head_size=32,
    reach=0,
    paged=True,
    sinks=False,
    distances=False,
    mass=False,
    **scoring,
):
    """`sequences` are (queries, keys). The queries are the last positions, and unused slots hold NaN."""
    counts, lengths = np.array(sequences).T
    tokens, used = int(counts.sum()), int(lengths.sum())
    queries, keys, values = split_heads(side.activations(tokens, heads + 2 * kv_heads, head_size), kv_heads)
    if paged:
        slots = side.shuffled(used + 9)
        cache = side.activations(2, kv_heads, used + 9, head_size)
        cache[:, :, slots[used:].long()] = torch.nan
        keys, values = cache
    else:
        slots, keys, values = side.ints(range(used)), keys.transpose(0, 1), values.transpose(0, 1)
    tiles = side.ops.span_tiles(heads // kv_heads)
    tile = next((tile for tile in tiles if tile >= counts.max()), tiles[-1])
    table = split_spans(span_table(starts(counts), counts, (lengths - counts).clip(0), starts(lengths), lengths), tile)
    outline = side.ops.outline([table])
    spans = Spans(side.ints(np.pad(table, ((0, 2), (0, 0)))), side.ints([len(table)]), slots, tile, outline)
    bias = side.floats(heads, 2 * reach + 1) if reach else None
    if sinks:
        scoring["sinks"] = 3 * side.floats(heads)
    if distances:
        tables = side.activations(2, heads, head_size, 2 * lengths.max() + 1)
        scoring["distance_queries"], scoring["distance_keys"] = tables
    operands = queries, keys, values, spans, Scoring(2 * head_size**-0.5, bias=bias, **scoring)
    return side.ops.attend_with_mass(*operands) if mass else [side.ops.attend(*operands)]


def take(side):
    x, rows = side.activations(9, 50), side.ints([8, 0, 8, 3])
    return [side.ops.take(x, rows), side.ops.take(x, rows, out=side.activations(4, 50))]


def top(side, count, normalizes=False):
    return side.ops.top(side.floats(5, 1013), count, normalizes)


def draws_for(side, settings):
    """`settings` are (temperature, top_p, min_p, top_k), one a row."""
    rows = len(settings)
    *floats, top_k = torch.tensor(settings, dtype=torch.float32).T.contiguous().to(side.ops.device)
    keys = side.ints(side.normal(2, rows).view(torch.int32))
    return Draws(*floats, top_k.int(), *keys, side.ints(range(3, 3 + rows)), side.shuffled(rows))


def sample(side, vocab_size, repeats):
    settings = [
        (0, 1, 0, 0),
        (1, 1, 0, 0),
        (2, 1, 0, 5),
        (1.5, 0.6, 0, 0),
        (3, 1, 0.3, 0),
        (2, 0.7, 0.05, 40),
        (1e-8, 1, 0, 0),
        (1, 1e-9, 0, 0),
        (4, 1, 0, 10**6),
    ] * repeats
    logits = side.floats(len(settings), vocab_size) * 2
    logits[1::2, ::3] = -torch.inf
    history = side.ints([-7] * len(settings))
    return [side.ops.sample(logits, draws_for(side, settings), history), history]


def sample_refuses_what_is_not_finite(ops):
    side = Side(ops, ops.dtype)
    logits = side.floats(6, 300)
    logits[0, 299] = logits[3, 17] = torch.nan
    logits[1] = logits[4] = -torch.inf
    history = side.ints([-7] * 6)
    draws = draws_for(side, [(0, 1, 0, 0)] * 3 + [(1, 0.9, 0, 4)] * 3)
    tokens = ops.sample(logits, draws, history)
    assert (tokens == NO_TOKEN).tolist() == [True, True, False] * 2
    assert history[draws.cell.long()].tolist() == tokens.clamp(min=0).tolist()


def textbook_attention(ops):
    side = Side(ops, ops.dtype)
    identity = torch.eye(2, dtype=ops.dtype, device=ops.device)[None]
    spans = Spans(side.ints([[0, 1, 0, 0, 2]]), side.ints([1]), side.ints([0, 1]), ops.span_tiles(1)[0])
    mixed = ops.attend(identity[:, :1], identity, identity, spans, Scoring(2**-0.5))
    torch.testing.assert_close(
        mixed.float().cpu(), torch.tensor([[0.670, 0.330]]), rtol=0, atol=5e-4 + TOLERANCE[ops.dtype]
    )


def _case(compute, **settings):
    name = "-".join([compute.__name__, *(f"{key}={value}" for key, value in settings.items())])
    return name.replace(" ", "").replace("torch.", ""), partial(agrees, compute, **settings)


_DECODE = [(1, 1), (1, 16), (1, 17), (1, 300)]
_MIXED = [(1, 40), (70, 70), (33, 200), (2, 2), (5, 140)]
_WHOLE = [(1, 1), (37, 37), (150, 150)]

# The cases that read a packed weight, and so differ with its format.
WEIGHT_CASES = dict(
    [
        _case(embed, width=40, extras=False),
        _case(embed, width=40, extras=True, marked=True),
        _case(embed, width=96, extras=True, lookup_only=True),
        _case(embed, width=50, extras=True, stored=torch.bfloat16),
        _case(embed, width=50, extras=False, stored=torch.float16, lookup_only=True),
        *(_case(project, rows=rows, norm="rms", activation="silu", gated=True) for rows in (1, 2, 3, 7, 16, 45)),
        *(_case(project, rows=rows, bias=True, residual=True, outputs=53) for rows in (1, 5, 13)),
        *(_case(project, rows=rows, out=True, soft_cap=2.0, outputs=211, bias=True) for rows in (1, 20)),
        *(
            _case(project, rows=rows, norm="layer", bias=True, activation=activation)
            for rows in (1, 18)
            for activation in ("gelu", "gelu_tanh", "relu", "tanh")
        ),
        _case(project, rows=4, bias=True, activation="gelu_tanh", gated=True, outputs=128, inputs=64),
        _case(project, rows=1, inputs=1100, stored=torch.bfloat16, norm="layer"),
        _case(project, rows=230, inputs=1100, stored=torch.float16, residual=True),
        _case(experts, rows=1, count=40, chosen=3, renormalized=False),
        _case(experts, rows=50, count=6, chosen=2, extras=True),
    ]
)
CASES = WEIGHT_CASES | dict(
    [
        *(_case(norm, rows=3, width=width, kind="rms", residual=True) for width in (64, 100)),
        _case(norm, rows=40, width=70, kind="layer", residual=False),
        _case(rotate_and_store, heads=6, kv_heads=2, head_size=64),
        _case(rotate_and_store, heads=3, kv_heads=3, head_size=20, qk_norm="rms"),
        _case(rotate_and_store, heads=2, kv_heads=2, head_size=80, cached=False),
        _case(rotate_and_store, heads=2, kv_heads=1, head_size=32, rotary=False),
        _case(rotate_and_store, heads=2, kv_heads=1, head_size=32, rotary=False, qk_norm="rms"),
        *(_case(attend, sequences=sequences, causal=True) for sequences in (_DECODE, _MIXED)),
        *(_case(attend, sequences=sequences, causal=True, window=19, soft_cap=3.0) for sequences in (_DECODE, _MIXED)),
        *(_case(attend, sequences=sequences, causal=True, reach=9, kv_heads=4) for sequences in (_DECODE, _MIXED)),
        *(_case(attend, sequences=_MIXED, causal=True, heads=3, kv_heads=1, head_size=size) for size in (6, 80, 256)),
        _case(attend, sequences=[(1, 1500)], causal=True, heads=9, kv_heads=3, head_size=64),
        _case(attend, sequences=[(4, 50), (1, 3), (40, 7)]),
        _case(attend, sequences=_WHOLE, paged=False, reach=20, kv_heads=4),
        _case(attend, sequences=_WHOLE, paged=False, window=5),
        *(_case(attend, sequences=sequences, causal=True, window=70, sinks=True) for sequences in (_DECODE, _MIXED)),
        _case(attend, sequences=[(1, 1500)], causal=True, sinks=True),
        *(_case(attend, sequences=sequences, causal=True, window=70, mass=True) for sequences in (_DECODE, _MIXED)),
        _case(attend, sequences=[(3, 700)], mass=True),
        _case(attend, sequences=_WHOLE, paged=False, kv_heads=4, distances=True),
        _case(rotate_unusually, turned=10),
        _case(rotate_unusually, widths=(160, 80, 0)),
        _case(rotate_unusually, widths=(40, 40, 40), growth=(0.3, 3)),
        _case(rotate_unusually, kv_heads=0, widths=(40, 0, 0)),
        *(_case(multiply, factors=factors, residual=True) for factors in (0, "learned", 1)),
        *(_case(multiply, factors=factors, activation="sigmoid") for factors in (3, 72)),
        _case(experts, rows=130, count=3, chosen=2, width=1056),
        _case(convolve, size=4, width=300, activation="silu"),
        _case(convolve, size=7, width=40),
        _case(convolve, size=3, width=40, cached=False),
        _case(delta_rule, key_size=40, value_size=36),
        _case(delta_rule, key_size=8, value_size=8, cached=False),
        _case(adapt, rows=1, norm="rms"),
        _case(adapt, rows=7, stored=torch.bfloat16),
        _case(adapt, rows=90, norm="layer"),
        _case(take),
        *(_case(top, count=count) for count in (0, 1, 8, 200)),
        _case(top, count=8, normalizes=True),
        _case(sample, vocab_size=211, repeats=6),
        _case(sample, vocab_size=9001, repeats=1),
        ("sample_refuses_what_is_not_finite", sample_refuses_what_is_not_finite),
        ("textbook_attention", textbook_attention),
    ]
)
