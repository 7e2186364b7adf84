"""Runs a stack over whole texts a slice at a time, so that other work can go between the slices."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...batch import Batch, Cache, LayerCache
from ...config import AttentionConfig
from ...transformer import Stack
from ..graphs import span_table
from ..packing import upload_spans

Result = TypeVar("Result")
Sliced = Generator[float, None, Result]  # yields what each slice cost, where one token through a whole stack is 1


class Texts(NamedTuple):
    """The texts of one pass. The fields are those of `Embed`."""

    ids: np.ndarray
    lengths: np.ndarray
    types: np.ndarray | None
    picked: np.ndarray | None
    visible: np.ndarray | None
    adapters: np.ndarray | None  # [tokens], from the name of each request's model


def by_blocks(stack: Stack, chunks: Sequence[Batch]) -> Sliced[Tensor]:
    """The stack's output. Every chunk goes through a block, in order, before any goes through the next."""
    passes = [stack.states(chunk) for chunk in chunks]
    states = [next(states) for states in passes]
    for _ in stack.blocks:
        keys = 0
        for index in range(len(chunks)):
            states[index] = next(passes[index])
            tokens, width = states[index].shape
            keys += tokens
            # For each token, a block's projections take about 24 * width**2 operations and attention 4 * keys * width.
            yield tokens * (1 + keys / (6 * width)) / len(stack.blocks)
    return torch.cat(states) if len(states) > 1 else states[0]


def causal_chunks(stack: Stack, text: Batch, size: int) -> list[Batch]:
    """One text in chunks, each of which finds what those before it left in a cache."""
    if (length := len(text.cells)) <= size:
        return [text]
    cache = _cache(stack, text.cells, size)

    def chunk(first: int, end: int) -> Batch:
        zero = np.zeros(1)
        spans = upload_spans(stack, span_table(zero, zero + end - first, first, zero, zero + end), text.cells)
        # Copies, since kernels are compiled for the alignment of their pointers.
        columns = {name: getattr(text, name)[first:end].clone() for name in ("cells", "positions", "types")}
        adapters = None if text.adapters is None else text.adapters[first:end].clone()
        return replace(text, spans=spans, cache=cache, adapters=adapters, **columns)

    return [chunk(first, min(first + size, length)) for first in range(0, length, size)]


def _cache(stack: Stack, cells: Tensor, size: int) -> Cache:
    """`by_blocks` is done with one layer's keys before it makes the next's, so most layers use the same memory."""
    cache, memory = {}, {}
    # Only the state at a chunk's end is kept. Chunks use two slots in turn, as none may write the one that it reads.
    state_slots = torch.where((cells + 1) % size == 0, 1 + cells // size % 2, 0)
    for layer, mixer in enumerate(layer.mixer for layer in stack.config.layers):
        if not isinstance(mixer, AttentionConfig):
            state = torch.zeros((3, mixer.state_size), device=cells.device)
            cache["decoder", layer] = LayerCache(state, state_slots)
        elif mixer.kv_layer is None:
            shape = 2, mixer.kv_heads, len(cells), mixer.head_size
            if (key := layer if mixer.lends_kv else shape) not in memory:
                memory[key] = torch.empty(shape, dtype=stack.ops.dtype, device=cells.device)
            cache["decoder", layer] = LayerCache(memory[key], cells)
    return cache
