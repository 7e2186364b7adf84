"""Attention inspection: the ordinary forward pass, with an observer that takes the queries and keys of chosen layers.

It needs neither the KV pool nor the prefix cache, so switching heads off here cannot reach any other request.
"""

from collections.abc import Generator
from dataclasses import replace
from itertools import islice

import numpy as np
from torch import Tensor

from ..batch import Batch, Observation
from ..transformer import Stack, Transformer
from .inspection_maps import MapReader
from .jobs import Job
from .logprobs import score_targets
from .messages import Inspect
from .packing import decoder_batch, whole_batch

_SCORED_AT_ONCE = 128  # tokens


def inspect(model: Transformer, request: Inspect) -> Job:
    """Runs only as deep as the last thing asked for."""
    observer = _Observer(model, request)
    source, tokens = (np.array(ids, dtype=np.int32) for ids in (request.source, request.tokens))
    source_lengths, lengths = np.array([len(source)]), np.array([len(tokens)])
    decoder_depth = None if request.targets else observer.depth("decoder", "cross")
    encoded, logprobs = None, []
    if model.encoder:
        depth = observer.depth("encoder") if decoder_depth == 0 else None
        encoded = yield from observer.run(model.encoder, whole_batch(model.encoder, source, source_lengths), depth)
    if model.decoder and decoder_depth != 0:
        if encoded is None:
            batch = whole_batch(model.decoder, tokens, lengths)
        else:
            batch = decoder_batch(model, tokens, lengths, encoded, source_lengths)
        hidden = yield from observer.run(model.decoder, batch, decoder_depth)
        for first in range(0, len(request.targets), _SCORED_AT_ONCE):
            rows = slice(first, first + _SCORED_AT_ONCE)
            logprobs += [scored.chosen for scored in score_targets(model, hidden[rows], request.targets[rows], 0)()]
            yield
    arrays = {"logprobs": np.array(logprobs, dtype=np.float32)}
    for kind, reader in observer.readers.items():
        arrays |= {f"{kind}.{name}": array for name, array in (yield from reader.finish()).items()}
    return arrays


class _Observer:
    def __init__(self, model: Transformer, request: Inspect) -> None:
        self.readers = {chosen.kind: MapReader(model.ops, request, chosen) for chosen in request.maps}
        self._masked = request.masked
        self._unread: list[Observation] = []

    def depth(self, *kinds: str) -> int:
        """How many blocks must run to see every chosen layer of these kinds."""
        return max((max(reader.layers) + 1 for kind, reader in self.readers.items() if kind in kinds), default=0)

    def run(self, stack: Stack, batch: Batch, depth: int | None) -> Generator[None, None, Tensor]:
        """The state after `depth` blocks, or after all. A block cannot pause, so its maps are read when it is done."""
        states = stack.states(replace(batch, observer=self._observe))
        hidden = next(states)
        for hidden in islice(states, depth):  # noqa: B007
            yield
            while self._unread:
                seen = self._unread.pop()
                yield from self.readers[seen.kind].read(seen)
        return hidden

    def _observe(self, seen: Observation) -> None:
        if seen.kind in self.readers and seen.layer in self.readers[seen.kind].layers:
            self._unread.append(replace(seen, queries=seen.queries.clone(), keys=seen.keys.clone()))
        for masked in self._masked:
            if masked.kind == seen.kind and seen.layer in masked.layers:
                seen.mixed.view(seen.queries.shape)[:, masked.heads] = 0
