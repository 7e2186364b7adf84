"""A pass: some texts of one or more requests, through the stack and a readout."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ... import ragged
from ...transformer import Transformer
from ..limits import Limits
from ..messages.pooling import Embed
from ..packing import PackedPass, decoder_batch, whole_batch
from .narrowing import NarrowedPass, tokens_read
from .slices import Sliced, Texts, by_blocks, causal_chunks
from .vectors import is_plain_query, read_out, unit_mean

MAX_TEXTS = 1024  # in one pass
FULL_SPEED_TOKENS = 128  # a pass of this many no longer waits for the weights
_LARGE = 128  # texts in a request

Download = Callable[[], dict[str, np.ndarray]]  # waits for a pass's result


class Share(NamedTuple):
    """One request's part in a pass."""

    request: Embed
    texts: slice
    tokens: slice

    @property
    def size(self) -> int:
        return self.tokens.stop - self.tokens.start


class Passes:
    def __init__(self, model: Transformer, limits: Limits) -> None:
        self._model = model
        self._chunk = limits.max_batch_tokens
        self.step_tokens = min(limits.max_batch_tokens, limits.busy_batch_tokens)  # the most in a short pass
        # A model made to generate seldom embeds, so it spends no start-up time on many graphs for that.
        buckets = model.ops.buckets(self.step_tokens)
        if model.head and not model.config.readouts and model.ops.captures_each_size:
            buckets = []
        self.short_pass = PackedPass(model.first_stack, buckets, self.step_tokens, MAX_TEXTS)
        self._narrowed = None
        if model.first_stack.has_tail and not model.ops.captures_each_size:  # a card would need twice the graphs
            kind = "encoder" if model.encoder else "decoder"
            self._narrowed = NarrowedPass(model.first_stack, kind, self.step_tokens, MAX_TEXTS)

    def capture_all(self) -> None:
        for packed in filter(None, (self.short_pass, self._narrowed)):
            packed.graphs.capture_all()

    def run(self, shares: Sequence[Share]) -> Sliced[Download]:
        """A short pass is a graph, but for any narrowed tail. A longer one goes block by block."""
        model, texts, request = self._model, _joined(shares, self._model.adapters), shares[0].request
        ids, lengths = texts.ids, texts.lengths
        has_decoder = request.readout == "classifier" and model.encoder and model.decoder
        may_narrow = FULL_SPEED_TOKENS <= len(ids) <= self.step_tokens and not has_decoder
        read = tokens_read(model.readouts[request.readout], texts, request) if may_narrow else None
        if self._narrowed and read is not None:
            hidden = self._narrowed.states_of(texts, read)
            texts = texts._replace(lengths=np.ones_like(read), picked=None)
        elif len(ids) <= self.step_tokens:
            hidden = self.short_pass(ids, lengths, texts.types, visible=texts.visible, adapters=texts.adapters)
        else:
            batch = whole_batch(model.first_stack, ids, lengths, texts.types, texts.visible, texts.adapters)
            is_causal = not model.encoder and texts.visible is None
            chunks = causal_chunks(model.first_stack, batch, self._chunk) if is_causal else [batch]
            hidden = yield from by_blocks(model.first_stack, chunks)
        if has_decoder:
            assert model.decoder
            shifted = np.roll(ids, 1)  # the decoder reads the same text, one step behind
            shifted[ragged.starts(lengths)] = model.config.decoder_start_token
            hidden = yield from by_blocks(
                model.decoder, [decoder_batch(model, shifted, lengths, hidden, texts.adapters)]
            )
        if is_plain_query(model, texts, request):
            states = model.ops.download(hidden.float())
            return lambda: {"vectors": unit_mean(*states())}
        results = yield from read_out(model, hidden, texts, request)
        names, wait = list(results), model.ops.download(*results.values())
        return lambda: dict(zip(names, wait(), strict=True))


def kind_of(request: Embed, model: Transformer) -> tuple[object, ...]:
    """Requests of one kind can share a pass. A readout takes one adapter for all of its rows.

    A large request shares with none. A value's last bit can depend on the size of its pass, and a job that is stopped
    and resumed must get the bits of an unbroken run.
    """
    if len(request.lengths) >= _LARGE:
        return (request.id,)
    adapter = request.model if model.head and model.head.adapters else None
    reading = request.readout, request.pooling, request.skipped, request.unit_length, request.words, request.top
    return *reading, adapter, request.picked is None, request.visible is None


def _joined(shares: Sequence[Share], adapters: Mapping[str, int]) -> Texts:
    def join(parts: list[np.ndarray]) -> np.ndarray | None:
        return np.concatenate(parts) if parts else None

    types = numbers = None
    if any(share.request.types is not None for share in shares):
        types = join([np.zeros_like(r.ids[tokens]) if r.types is None else r.types[tokens] for r, _, tokens in shares])
    if adapters:
        numbers = join([np.full(share.size, adapters.get(share.request.model, 0)) for share in shares])
    return Texts(
        np.concatenate([request.ids[tokens] for request, _, tokens in shares]),
        np.concatenate([request.lengths[texts] for request, texts, _ in shares]),
        types,
        join([request.picked[tokens] for request, _, tokens in shares if request.picked is not None]),
        join([request.visible[texts] for request, texts, _ in shares if request.visible is not None]),
        numbers,
    )
