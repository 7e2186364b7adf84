"""Picks a token from each row of logits, as the arg-max of score plus Gumbel noise, in two kernels and with no sort.

The first surveys the vocabulary in chunks, across the whole card. The second merges a row's chunks, and for a row with
no filter that is all. Filters only ever drop the logits up to some floor, so the rest is a search for that floor. It
reads just the blocks of neighbouring tokens whose peak is above it, and those are usually few.
"""

# Kernels are in Triton's language, whose types are not Python's.
# pyright: reportArgumentType=false, reportGeneralTypeIssues=false, reportReturnType=false

import torch
import triton
import triton.language as tl
from torch import Tensor

from .. import reference
from ..operands import Draws
from .card import Card, blocks_for, power_of_two, wait_for_inputs

_CHUNK = tl.constexpr(2048)  # tokens for one program of the survey
_BLOCK = tl.constexpr(32)  # tokens in a block: one cache line
_BLOCKS_AT_ONCE = tl.constexpr(128)
_NO_TOKEN = tl.constexpr(reference.NO_TOKEN)
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = map(tl.constexpr, reference.MIX_MULTIPLIERS)
_INFINITY = tl.constexpr(float("inf"))
_SETTINGS = ["temperatures", "top_ps", "min_ps", "top_ks", "keys_low", "keys_high", "positions"]


def sample(card: Card, logits: Tensor, draws: Draws, history: Tensor) -> Tensor:
    rows, vocab_size = logits.shape
    chunks, blocks = blocks_for(vocab_size, _CHUNK.value), blocks_for(vocab_size, _BLOCK.value)
    peaks, bids, masses = (logits.new_empty((rows, chunks)) for _ in range(3))
    block_peaks = logits.new_empty((rows, blocks))
    winners, lists, tokens = (
        logits.new_empty(shape, dtype=torch.int32) for shape in ((rows, chunks), (rows, blocks), (rows,))
    )
    settings = draws.temperature, draws.top_p, draws.min_p, draws.top_k, draws.key_low, draws.key_high, draws.position
    shared = logits, *settings, peaks, winners, bids, masses, block_peaks
    card.launch(_survey, (rows, chunks), *shared, VOCAB=vocab_size)
    card.launch(
        _pick,
        (rows,),
        *(*shared, lists, draws.cell, history, tokens),
        VOCAB=vocab_size,
        ALL_CHUNKS=power_of_two(chunks),
        ALL_BLOCKS=power_of_two(blocks),
        num_warps=8,
        enable_fp_fusion=False,  # fused sums can round differently in each thread, and all must take one branch
    )
    return tokens


@triton.jit(do_not_specialize=_SETTINGS)
def _survey(
    logits: tl.tensor,
    temperatures: tl.tensor,
    top_ps: tl.tensor,
    min_ps: tl.tensor,
    top_ks: tl.tensor,
    keys_low: tl.tensor,
    keys_high: tl.tensor,
    positions: tl.tensor,
    peaks: tl.tensor,
    winners: tl.tensor,
    bids: tl.tensor,
    masses: tl.tensor,
    block_peaks: tl.tensor,
    VOCAB: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One chunk's largest logit, and its winner with no filter. For filters also its mass and its blocks' peaks.

    The winner's bid (score plus noise) and the mass are relative to the chunk's own peak.
    """
    row, chunk = tl.program_id(0), tl.program_id(1)
    tokens, place = chunk * _CHUNK + tl.arange(0, _CHUNK), row * tl.num_programs(1) + chunk
    wait_for_inputs(PDL)
    temperature = tl.load(temperatures + row)
    values = tl.load(logits + row.to(tl.int64) * VOCAB + tokens, tokens < VOCAB, -_INFINITY)
    values = tl.where(values == values, values, _INFINITY)  # a maximum would pass over a NaN
    peak, winner = tl.max(values, 0, return_indices=True)
    if temperature > 0:
        scores = (values - tl.where(tl.abs(peak) < _INFINITY, peak, 0.0)) / temperature
        stream, salt = _stream(keys_low + row, keys_high + row, positions + row)
        bid, winner = tl.max(scores + _noise(tokens, stream, salt), 0, return_indices=True)
        tl.store(bids + place, bid)
        if _filters(tl.load(top_ks + row), tl.load(top_ps + row), tl.load(min_ps + row)):
            BLOCKS: tl.constexpr = (VOCAB + _BLOCK - 1) // _BLOCK
            blocks = chunk * (_CHUNK // _BLOCK) + tl.arange(0, _CHUNK // _BLOCK)
            highest = tl.max(tl.reshape(values, (_CHUNK // _BLOCK, _BLOCK)), 1)
            tl.store(block_peaks + row * BLOCKS + blocks, highest, blocks < BLOCKS)
            tl.store(masses + place, tl.sum(tl.exp(scores)))
    tl.store(peaks + place, peak)
    tl.store(winners + place, chunk * _CHUNK + winner)


@triton.jit(do_not_specialize=[*_SETTINGS, "cells", "history"])
def _pick(
    logits: tl.tensor,
    temperatures: tl.tensor,
    top_ps: tl.tensor,
    min_ps: tl.tensor,
    top_ks: tl.tensor,
    keys_low: tl.tensor,
    keys_high: tl.tensor,
    positions: tl.tensor,
    peaks: tl.tensor,
    winners: tl.tensor,
    bids: tl.tensor,
    masses: tl.tensor,
    block_peaks: tl.tensor,
    lists: tl.tensor,
    cells: tl.tensor,
    history: tl.tensor,
    tokens: tl.tensor,
    VOCAB: tl.constexpr,
    ALL_CHUNKS: tl.constexpr,
    ALL_BLOCKS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One row's token: the winner among the chunks' winners, drawn again for as long as a filter drops it.

    Top-k and min-p set a floor. Top-p needs none: it keeps a token if those above it have less than p of the mass, and
    otherwise the winner lies above that token. The noise is the same in every round, so the result is the arg-max over
    what the filters keep, and a round ends the search with a chance of at least p.
    """
    CHUNKS: tl.constexpr = (VOCAB + _CHUNK - 1) // _CHUNK
    BLOCKS: tl.constexpr = (VOCAB + _BLOCK - 1) // _BLOCK
    row, chunks, blocks = tl.program_id(0), tl.arange(0, ALL_CHUNKS), tl.arange(0, ALL_BLOCKS)
    places, inside = row * CHUNKS + chunks, chunks < CHUNKS
    wait_for_inputs(PDL)
    temperature, cell = tl.load(temperatures + row), tl.load(cells + row)
    chunk_peaks, chunk_winners = tl.load(peaks + places, inside, -_INFINITY), tl.load(winners + places, inside, 0)
    best, chunk = tl.max(chunk_peaks, 0, return_indices=True)
    is_finite = tl.abs(best) < _INFINITY
    is_drawn = is_finite & (temperature > 0)
    if is_drawn:
        chunk = tl.argmax(tl.load(bids + places, inside, 0.0) + (chunk_peaks - best) / temperature, 0)
    token = tl.sum(tl.where(chunks == chunk, chunk_winners, 0))

    top_k, top_p, min_p = tl.load(top_ks + row), tl.load(top_ps + row), tl.load(min_ps + row)
    if is_drawn & _filters(top_k, top_p, min_p):
        row_logits, listing = logits + row.to(tl.int64) * VOCAB, lists + row * BLOCKS
        highest = tl.load(block_peaks + row * BLOCKS + blocks, blocks < BLOCKS, -_INFINITY)
        stream, salt = _stream(keys_low + row, keys_high + row, positions + row)
        floor = _just_below(best + temperature * tl.log(tl.minimum(min_p, 1.0)))  # the best always stays
        if (top_k > 0) & (top_k < VOCAB):
            top_floor, listed = _top_k_floor(row_logits, highest, listing, top_k, VOCAB)
            total = _mass_above(row_logits, listing, listed, top_floor, best, temperature, VOCAB)
            floor = tl.maximum(floor, top_floor)
        else:
            total = tl.sum(tl.load(masses + places, inside, 0.0) * tl.exp((chunk_peaks - best) / temperature))

        level = tl.load(row_logits + token)
        is_dropped = level <= floor
        while is_dropped | ((top_p < 1) & (level < best)):
            floor = tl.maximum(floor, level)
            listed = _list_blocks_above(highest, floor, listing)
            if not is_dropped:
                is_dropped = _mass_above(row_logits, listing, listed, floor, best, temperature, VOCAB) >= top_p * total
            level = best  # which ends the loop
            if is_dropped:
                token = _draw_above(row_logits, listing, listed, floor, best, temperature, stream, salt, VOCAB)
                level = tl.load(row_logits + token)
            is_dropped = level <= floor

    tl.store(tokens + row, tl.where(is_finite, token, _NO_TOKEN))
    tl.store(history + cell, tl.where(is_finite, token, 0))


@triton.jit
def _filters(top_k: tl.tensor, top_p: tl.tensor, min_p: tl.tensor) -> tl.tensor:
    return (top_k > 0) | (top_p < 1) | (min_p > 0)


@triton.jit
def _just_below(x: tl.tensor) -> tl.tensor:
    return x - tl.abs(x) * 1.2e-7 - 1e-37


@triton.jit
def _top_k_floor(
    logits: tl.tensor, block_peaks: tl.tensor, listing: tl.tensor, top_k: tl.tensor, VOCAB: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The largest float with k logits above it, found bit by bit, and how many blocks it listed on the way.

    The k largest logits lie in the k blocks with the highest peaks, so the same search finds those blocks first.
    """
    rank = tl.zeros((), tl.uint32)
    for bit in range(32):
        trial = rank | (tl.full((), 1, tl.uint32) << (31 - bit)).to(tl.uint32)
        rank = tl.where(tl.sum((block_peaks > _float_at(trial)).to(tl.int32)) >= top_k, trial, rank)
    listed = _list_blocks_above(block_peaks, _float_at(rank), listing)

    rank = tl.zeros((), tl.uint32)
    _, leading = _load_blocks(logits, listing, 0, listed, VOCAB)  # for most k that is all of them
    for bit in range(32):
        trial = rank | (tl.full((), 1, tl.uint32) << (31 - bit)).to(tl.uint32)
        above = (leading > _float_at(trial)).to(tl.int32)
        for first in range(_BLOCKS_AT_ONCE, listed, _BLOCKS_AT_ONCE):
            above += (_load_blocks(logits, listing, first, listed, VOCAB)[1] > _float_at(trial)).to(tl.int32)
        rank = tl.where(tl.sum(above) >= top_k, trial, rank)
    return _float_at(rank), listed


@triton.jit
def _float_at(rank: tl.tensor) -> tl.tensor:
    """The floats in rising order, by a 32-bit rank. The NaNs at the bottom count as minus infinity."""
    bits = tl.where(rank >> 31 == 1, rank ^ 0x80000000, tl.maximum(rank, 0x007FFFFF) ^ 0xFFFFFFFF)
    return bits.to(tl.uint32).to(tl.float32, bitcast=True)


@triton.jit
def _list_blocks_above(block_peaks: tl.tensor, floor: tl.tensor, listing: tl.tensor) -> tl.tensor:
    """Write the numbers of the blocks with a logit above the floor, and return how many there are."""
    chosen = (block_peaks > floor).to(tl.int32)
    tl.debug_barrier()  # every thread has done with the last list
    tl.store(listing + tl.cumsum(chosen, 0) - 1, tl.arange(0, block_peaks.shape[0]), chosen == 1)
    tl.debug_barrier()
    return tl.sum(chosen)


@triton.jit
def _load_blocks(
    logits: tl.tensor, listing: tl.tensor, first: tl.tensor, listed: tl.tensor, VOCAB: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The tokens and logits of the next blocks in the list."""
    entries = first + tl.arange(0, _BLOCKS_AT_ONCE)[:, None]
    tokens = tl.load(listing + entries, entries < listed, 0) * _BLOCK + tl.arange(0, _BLOCK)[None, :]
    return tokens, tl.load(logits + tokens, (entries < listed) & (tokens < VOCAB), -_INFINITY)


@triton.jit
def _mass_above(
    logits: tl.tensor,
    listing: tl.tensor,
    listed: tl.tensor,
    floor: tl.tensor,
    best: tl.tensor,
    temperature: tl.tensor,
    VOCAB: tl.constexpr,
) -> tl.tensor:
    mass = tl.zeros((_BLOCKS_AT_ONCE, _BLOCK), tl.float32)
    for first in range(0, listed, _BLOCKS_AT_ONCE):
        _, values = _load_blocks(logits, listing, first, listed, VOCAB)
        mass += tl.where(values > floor, tl.exp((values - best) / temperature), 0.0)
    return tl.sum(mass)


@triton.jit
def _draw_above(
    logits: tl.tensor,
    listing: tl.tensor,
    listed: tl.tensor,
    floor: tl.tensor,
    best: tl.tensor,
    temperature: tl.tensor,
    stream: tl.tensor,
    salt: tl.tensor,
    VOCAB: tl.constexpr,
) -> tl.tensor:
    """The winner among the tokens above the floor."""
    leading_bids = tl.full((_BLOCKS_AT_ONCE, _BLOCK), -_INFINITY, tl.float32)
    leaders = tl.zeros((_BLOCKS_AT_ONCE, _BLOCK), tl.int32)
    for first in range(0, listed, _BLOCKS_AT_ONCE):
        tokens, values = _load_blocks(logits, listing, first, listed, VOCAB)
        bids = (values - best) / temperature + _noise(tokens, stream, salt)
        leads = (values > floor) & (bids > leading_bids)
        leading_bids, leaders = tl.where(leads, bids, leading_bids), tl.where(leads, tokens, leaders)
    return tl.min(tl.where(leading_bids == tl.max(leading_bids), leaders, VOCAB - 1))


@triton.jit
def _stream(key_low: tl.tensor, key_high: tl.tensor, position: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The two words that a row's noise depends on."""
    salt = tl.load(key_high).to(tl.uint32)
    return _mix(tl.load(key_low).to(tl.uint32) ^ _mix(tl.load(position).to(tl.uint32) ^ salt)), salt


@triton.jit
def _noise(tokens: tl.tensor, stream: tl.tensor, salt: tl.tensor) -> tl.tensor:
    """The reference's `gumbel_noise`."""
    bits = _mix(_mix(tokens.to(tl.uint32) ^ stream) ^ salt)
    return -tl.log(-tl.log(((bits >> 9).to(tl.float32) + 0.5) * 2.0**-23))


@triton.jit
def _mix(bits: tl.tensor) -> tl.tensor:
    bits = (bits ^ bits >> 16) * _FIRST_MULTIPLIER
    bits = (bits ^ bits >> 15) * _SECOND_MULTIPLIER
    return bits ^ bits >> 15
