"""A pass whose readout looks at few tokens, as a classifier's does. Only those go through the stack's tail."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...batch import Batch, Cache, LayerCache
from ...config import AttentionConfig, AttentionKind
from ...ragged import bounds
from ...readout import Readout
from ...readout_config import Pool
from ...transformer import Stack
from ..graphs import span_table
from ..messages.pooling import Embed
from ..packing import PackedPass, upload_spans
from .slices import Texts
from .vectors import token_of_each

_TOKENS_FOR_EACH_READ = 4  # or else little is saved


def tokens_read(steps: Readout, texts: Texts, request: Embed) -> np.ndarray | None:
    """Their places in the batch, if they are few."""
    read = None
    if texts.picked is not None:
        read = np.flatnonzero(texts.picked)
    elif steps and isinstance(steps[0], Pool):
        match (request.pooling,) if request.pooling else steps[0].modes:
            case ["cls" | "lasttoken" as mode]:
                read = token_of_each(texts.lengths, mode, request.skipped)
    return read if read is not None and 0 < _TOKENS_FOR_EACH_READ * len(read) <= len(texts.ids) else None


class NarrowedPass(PackedPass):
    """The trunk is a graph, and the tail runs eagerly."""

    def __init__(self, stack: Stack, kind: AttentionKind, max_tokens: int, max_texts: int) -> None:
        super().__init__(stack, stack.ops.buckets(max_tokens), max_tokens, max_texts)
        layer = stack.config.tail_start
        mixer = stack.config.layers[layer].mixer
        assert isinstance(mixer, AttentionConfig)
        shape = 2, mixer.kv_heads, max_tokens, mixer.head_size
        kv = torch.empty(shape, dtype=stack.ops.dtype, device=stack.ops.device)
        self._cache: Cache = {(kind, layer): LayerCache(kv, self._cells)}

    def states_of(self, texts: Texts, read: np.ndarray) -> Tensor:
        stack, ends = self._stack, bounds(texts.lengths)
        x = self(texts.ids, texts.lengths, texts.types, visible=texts.visible, adapters=texts.adapters)
        owners, each, rows = ends.searchsorted(read, side="right") - 1, np.arange(len(read)), stack.ops.upload(read)
        keys = (texts.lengths if texts.visible is None else texts.visible)[owners]
        table = span_table(each, np.ones_like(each), read - ends[owners], ends[owners], keys)
        return stack.tail(x[rows], replace(self._batch.only(rows), spans=upload_spans(stack, table, self._cells)))

    def _through(self, batch: Batch) -> Tensor:
        self._batch = replace(batch, cache=self._cache)  # its tensors are the graph's, which each replay fills anew
        return self._stack.trunk(self._batch)
