"""A forward pass that can pause after every block, be looked into, and be forked.

It needs neither the KV pool nor the prefix cache, so nothing that is changed here can reach another request.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import ragged
from ...batch import Batch, Cache, LayerCache, Observation
from ...config import AttentionConfig
from ...residual import Update
from ...transformer import Block, Stack, Transformer
from ..graphs import span_table
from ..messages.inspection import Heads
from ..packing import adapter_column, upload_spans, whole_batch

Steps = Iterator[int]  # work that pauses after each bounded part, and yields the number of tokens that the part took
Observer = Callable[[Observation, slice], None]  # also told which of the pass's rows it sees
Text = Sequence[int] | np.ndarray


class SeenEnough(Exception):
    """An observer raises this to leave the rest of the block undone. The pass is of no use afterwards."""


@dataclass(frozen=True)
class Subject:
    """The model as one request sees it."""

    model: Transformer
    budget: int  # tokens in one step
    adapter: int
    masked: Sequence[Heads] = ()


class Sources:
    """What an encoder made of its texts. A decoder's pass has one for each of its own texts, or one for them all."""

    def __init__(self, encoded: Tensor, lengths: np.ndarray, adapter: int) -> None:
        self.lengths = lengths
        self._adapter = adapter
        self.slots = torch.arange(len(encoded), dtype=torch.int32, device=encoded.device)
        self._encoded = encoded
        self._caches: dict[int, LayerCache] = {}

    def cache(self, stack: Stack, layer: int) -> LayerCache:
        if layer not in self._caches:
            if len(self.lengths) > 1:  # only a single source is read by one pass after another
                self._caches.clear()
            attention = stack.blocks[layer].source_reader
            assert attention
            self._caches[layer] = LayerCache(_empty_kv(attention.config, self._encoded), self.slots)
            adapters = adapter_column(stack.ops, self._adapter, len(self.slots))
            attention.remember(self._encoded, self._caches[layer], self.slots, adapters)
        return self._caches[layer]


class Pass:
    """Texts on their way through a stack. `x` is the residual stream before block `layer`, a row for each token.

    Text i may have its first `shared[i]` tokens in common with text 0. Where attention is causal those get no rows
    of their own, and a text longer than the budget is cut into pieces.
    """

    def __init__(
        self,
        subject: Subject,
        stack: Stack,
        texts: Sequence[Text],
        sources: Sources | None = None,
        shared: Sequence[int] | None = None,
        start: tuple[int, Tensor] | None = None,
    ) -> None:
        self.subject = subject
        self.stack = stack
        self.lengths = np.array([len(text) for text in texts])
        self._ids = np.concatenate(texts)
        self._sources = sources
        attentions = [layer.mixer for layer in stack.config.layers if isinstance(layer.mixer, AttentionConfig)]
        divisible = stack is subject.model.decoder and len(attentions) == len(stack.blocks)
        self._shared = np.array(shared) if shared and divisible else np.zeros_like(self.lengths)
        self.bounds = ragged.bounds(self.lengths - self._shared)  # text i has the rows from bounds[i] to bounds[i + 1]
        self.wanted: np.ndarray | None = None  # if set, only these rows of `x` are right after the last block
        self._slots: Tensor | None = None  # only where pieces read each other's keys
        self._lent: dict[int, Tensor] = {}  # by layer, the keys and values that later layers will read
        lends = any(attention.lends_kv for attention in attentions)
        divides = divisible and (lends or self._shared.any() or self.lengths.max() > subject.budget)
        self._pieces = list(self._even_pieces() if divides else self._whole_texts())
        self.layer, self.x = start or (0, torch.cat([next(stack.states(batch)) for _, batch in self._pieces]))

    @property
    def done(self) -> bool:
        return self.layer == len(self.stack.blocks)

    def fork(self, copies: int) -> "Pass":
        """Copies of a pass of one text, which go on from where it is."""
        start = self.layer, self.x.repeat(copies, 1)
        forked = Pass(self.subject, self.stack, [self._ids] * copies, self._sources, start=start)
        forked._lent = {layer: kv.repeat(1, 1, copies, 1) for layer, kv in self._lent.items()}
        return forked

    def last_rows(self, count: int, trailing: int = 0) -> np.ndarray:
        """Of each text, the `count` rows before its last `trailing`."""
        ends = self.bounds[1:] - trailing
        return ragged.ranges(ends - count, np.full_like(ends, count))

    def mix(self, observer: Observer | None = None) -> Generator[int, None, Update]:
        """Run only the next block's mixer, up to its last projection. `advance` can go on from there."""
        block, updates = self.stack.blocks[self.layer], []
        for rows, batch in self._batches(observer):
            updates.append(block.mixer(block.mixer_norm.before(self.x[rows], batch), batch))
            yield rows.stop - rows.start
        return replace(updates[0], inner=torch.cat([update.inner for update in updates]))

    def advance(self, observer: Observer | None = None, mixed: Update | None = None) -> Steps:
        """Run the next block, or with `mixed` what follows its mixer."""
        block = self.stack.blocks[self.layer]
        # No later block reads the last one's rows, so those that are not wanted serve only as its keys and values.
        is_last = self.layer == len(self.stack.blocks) - 1
        wanted = self.wanted if is_last and not block.cross_attention else None
        if wanted is not None and not mixed:
            mixed = yield from self.mix(observer)
        for rows, batch in self._batches(observer):
            if wanted is not None:
                own = self.stack.ops.upload(wanted[(rows.start <= wanted) & (wanted < rows.stop)])
                rows, batch = own, batch.only(own - rows.start)
            if len(x := self.x[rows]):
                with suppress(SeenEnough):
                    self.x[rows] = (_after_mixer(block, mixed, rows) if mixed else block)(x, batch)
                yield len(x)
        self.layer += 1

    def finish(self) -> Generator[int, None, "Pass"]:
        while not self.done:
            yield from self.advance()
        return self

    def output(self, rows: slice | Tensor = slice(None)) -> Tensor:
        """What the stack would give for these rows if it ended here."""
        x, norm = self.x[rows], self.stack.final_norm
        return self.stack.ops.norm(x, norm) if norm else x.clone()

    def as_sources(self) -> Sources:
        return Sources(self.output(), self.lengths, self.subject.adapter)

    def _batches(self, observer: Observer | None) -> Iterator[tuple[slice, Batch]]:
        """The pieces, as the next block takes them."""
        cache = self._cache()
        for rows, batch in self._pieces:
            observe = partial(self._observe, observer, rows) if observer or self.subject.masked else None
            yield rows, replace(batch, cache=cache, observer=observe)

    def _observe(self, observer: Observer | None, rows: slice, seen: Observation) -> None:
        for masked in self.subject.masked:
            if masked.kind == seen.kind and seen.layer in masked.layers:
                seen.mixed.view(seen.queries.shape)[:, masked.heads] = 0
        if observer:
            observer(seen, rows)

    def _cache(self) -> Cache:
        """The next block's alone: all the pieces go through one block before any goes through the next."""
        cache: Cache = {("cross", self.layer): self._sources.cache(self.stack, self.layer)} if self._sources else {}
        mixer = self.stack.config.layers[self.layer].mixer
        if self._slots is None or not isinstance(mixer, AttentionConfig):
            return cache
        layer = self.layer if mixer.kv_layer is None else mixer.kv_layer
        kv = self._lent[layer] if layer in self._lent else _empty_kv(mixer, self.x)
        if mixer.lends_kv:
            self._lent[layer] = kv
        return {**cache, ("decoder", layer): LayerCache(kv, self._slots)}

    def _whole_texts(self) -> Iterator[tuple[slice, Batch]]:
        for texts in runs_within(self.lengths, self.subject.budget):
            rows, lengths = slice(int(self.bounds[texts.start]), int(self.bounds[texts.stop])), self.lengths[texts]
            batch = whole_batch(self.stack, self._ids[rows], lengths, adapters=self.subject.adapter)
            yield rows, self._with_sources(batch, np.arange(texts.start, texts.stop), lengths, 0)

    def _even_pieces(self) -> Iterator[tuple[slice, Batch]]:
        """A row's keys and values go into the slot of its number. A shared token's are in text 0's slots."""
        upload, starts, total = self.stack.ops.upload, ragged.starts(self.lengths), int(self.bounds[-1])
        whole = whole_batch(self.stack, self._ids, self.lengths)
        own_cells = ragged.ranges(starts + self._shared, self.lengths - self._shared).astype(np.int32)
        slots = ragged.ranges(0, self.lengths).astype(np.int32)
        slots[own_cells] = np.arange(total)
        self._slots = upload(slots)
        for first, end in pairwise([*range(0, total, self.subject.budget), total]):
            counts = np.diff(self.bounds.clip(first, end))
            (texts,) = counts.nonzero()
            counts, positions = counts[texts], (self._shared + (first - self.bounds[:-1]).clip(min=0))[texts]
            table = span_table(ragged.starts(counts), counts, positions, starts[texts], positions + counts)
            cells, spans = upload(own_cells[first:end]), upload_spans(self.stack, table, self._slots)
            batch = replace(whole, cells=cells, positions=whole.positions[cells], types=whole.types[cells], spans=spans)
            batch = replace(batch, adapters=adapter_column(self.stack.ops, self.subject.adapter, end - first))
            yield slice(first, end), self._with_sources(batch, texts, counts, positions)

    def _with_sources(self, batch: Batch, texts: np.ndarray, counts: np.ndarray, positions: np.ndarray | int) -> Batch:
        """The batch has `counts` tokens of each of these texts, from these positions on."""
        if not self._sources:
            return batch
        lengths = self._sources.lengths
        read = texts if len(lengths) > 1 else np.zeros_like(texts)
        table = span_table(ragged.starts(counts), counts, positions, ragged.starts(lengths)[read], lengths[read])
        return replace(batch, source_spans=upload_spans(self.stack, table, self._sources.slots))


def runs_within(lengths: np.ndarray, room: int) -> Iterator[slice]:
    """Neighbours that fit in `room` together. One that is longer stands alone."""
    bounds, first = ragged.bounds(lengths), 0
    while first < len(lengths):
        end = max(ragged.end_within(bounds, first, room), first + 1)
        yield slice(first, end)
        first = end


def _after_mixer(block: Block, mixed: Update, rows: slice | Tensor) -> Block:
    """The same block, with a mixer that hands over these rows of its known result."""
    rest: Any = copy(block)
    rest.mixer = lambda x, _batch: x.update(mixed.inner[rows], mixed.linear)
    return rest


def _empty_kv(config: AttentionConfig, states: Tensor) -> Tensor:
    return states.new_empty((2, config.kv_heads, len(states), config.head_size))
