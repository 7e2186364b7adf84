"""The one transformer: an optional encoder stack, an optional decoder stack and a head.

Activations are [tokens, width], for all the sequences of a flat batch at once. The forward pass calls nothing but ops,
so a back end can record it once and replay it.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Literal

import torch
from torch import Tensor

from .batch import Batch, Observation
from .config import AttentionKind, ModelConfig, StackConfig
from .loader import Loader
from .ops.operands import Linear, Scoring, Spans, Store
from .ops.reference import Ops, split_heads
from .readout import Readout

StackName = Literal["encoder", "decoder"]


class Sublayer:
    """The norm and the residual connection around attention or a feed-forward network."""

    def __init__(self, load: Loader, name: str, stack: StackConfig) -> None:
        self.ops = load.ops
        norm = load.norm(f"{name}.norm", stack.norm)
        self.pre_norm, self.post_norm = (None, norm) if stack.norm.placement == "post" else (norm, None)
        self.output_norm = load.norm(f"{name}.output_norm", stack.norm)

    def enter(self, x: Tensor, linear: Linear) -> Tensor:
        return self.ops.project(x, linear, norm=self.pre_norm)

    def leave(self, x: Tensor, inner: Tensor, linear: Linear) -> Tensor:
        if self.output_norm:
            return self.ops.norm(self.ops.project(inner, linear), self.output_norm, residual=x)
        x = self.ops.project(inner, linear, residual=x)
        return self.ops.norm(x, self.post_norm) if self.post_norm else x


class FeedForward(Sublayer):
    """down(activation(up(x))), or with a gate down(activation(gate(x)) * up(x))"""

    def __init__(self, load: Loader, name: str, stack: StackConfig) -> None:
        super().__init__(load, name, stack)
        config = stack.feed_forward
        parts = [f"{name}.gate", f"{name}.up"] if config.gated else [f"{name}.up"]
        self.up = load.linear(*parts, activation=config.activation, gated=config.gated)
        self.down = load.linear(f"{name}.down")

    def __call__(self, x: Tensor) -> Tensor:
        return self.leave(x, self.enter(x, self.up), self.down)


class Attention(Sublayer):
    """output(softmax(Q K.T * scale + bias) V)"""

    def __init__(
        self, load: Loader, name: str, stack: StackConfig, kind: AttentionKind, layer: int, scoring: Scoring
    ) -> None:
        super().__init__(load, name, stack)
        self.kind: AttentionKind = kind
        self.layer = layer
        self.scoring = scoring
        self.kv_heads = stack.attention.kv_heads
        self.head_size = stack.attention.head_size
        self.output = load.linear(f"{name}.output")

    def as_heads(self, x: Tensor) -> Tensor:
        return x.view(len(x), -1, self.head_size)

    def attend(self, x: Tensor, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, batch: Batch) -> Tensor:
        mixed = self.ops.attend(queries, keys, values, spans, self.scoring)
        if batch.observer:
            batch.observer(Observation(self.kind, self.layer, queries, keys, self.scoring, mixed))
        return self.leave(x, mixed, self.output)


class SelfAttention(Attention):
    def __init__(self, load: Loader, side: StackName, stack: StackConfig, layer: int, bias: Tensor | None) -> None:
        name, config = f"{side}.{layer}.attention", stack.attention
        scoring = Scoring(config.scale, side == "decoder", stack.layers[layer].window, config.soft_cap, bias)
        super().__init__(load, name, stack, side, layer, scoring)
        self.qkv = load.linear(f"{name}.query", f"{name}.key", f"{name}.value")
        self.rotation = load.rotation(name, stack, layer)

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        qkv = self.as_heads(self.enter(x, self.qkv))  # [tokens, heads + 2 * kv_heads, head_size]
        store = batch.store(self.layer)
        if self.rotation or store:
            self.ops.rotate_and_store(qkv, self.kv_heads, batch.positions, self.rotation, store)
        queries, keys, values = split_heads(qkv, self.kv_heads)
        keys, values = store.cache if store else (keys.transpose(0, 1), values.transpose(0, 1))
        return self.attend(x, queries, keys, values, batch.spans, batch)


class CrossAttention(Attention):
    def __init__(self, load: Loader, stack: StackConfig, layer: int) -> None:
        name = f"decoder.{layer}.cross_attention"
        super().__init__(load, name, stack, "cross", layer, Scoring(stack.attention.scale))
        self.query = load.linear(f"{name}.query")
        self.kv = load.linear(f"{name}.key", f"{name}.value")

    def remember(self, encoded: Tensor, store: Store) -> None:
        kv = self.as_heads(self.ops.project(encoded, self.kv))
        self.ops.rotate_and_store(kv, self.kv_heads, store.cells, None, store)

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        assert batch.source_cache is not None and batch.source_spans
        keys, values = batch.source_cache[self.layer]
        return self.attend(x, self.as_heads(self.enter(x, self.query)), keys, values, batch.source_spans, batch)


class Block:
    def __init__(
        self, load: Loader, side: StackName, stack: StackConfig, layer: int, bias: Tensor | None, cross: bool
    ) -> None:
        self.attention = SelfAttention(load, side, stack, layer, bias)
        self.cross_attention = CrossAttention(load, stack, layer) if cross else None
        self.feed_forward = FeedForward(load, f"{side}.{layer}.feed_forward", stack)

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        x = self.attention(x, batch)
        if self.cross_attention:
            x = self.cross_attention(x, batch)
        return self.feed_forward(x)


class Stack:
    def __init__(self, load: Loader, side: StackName, config: StackConfig, cross: bool = False) -> None:
        self.ops = load.ops
        self.config = config
        self.embedding = load.embedding(side, config)
        self.embedding_norm = load.norm(f"{side}.embedding_norm", config.norm)
        bias = load.relative_bias(side, config)
        self.blocks = [Block(load, side, config, layer, bias, cross) for layer in range(len(config.layers))]
        self.final_norm = load.norm(f"{side}.final_norm", config.norm)

    def states(self, batch: Batch) -> Iterator[Tensor]:
        """Each block's input, then the stack's output. Asking for the next state may overwrite the last."""
        x = self.ops.embed(self.embedding, batch.ids, batch.cells, batch.positions, batch.types)
        if self.embedding_norm:
            x = self.ops.norm(x, self.embedding_norm)
        for block in self.blocks:
            yield x
            x = block(x, batch)
        yield self.ops.norm(x, self.final_norm) if self.final_norm else x

    def __call__(self, batch: Batch) -> Tensor:
        return deque(self.states(batch), maxlen=1).pop()


class Transformer:
    def __init__(self, config: ModelConfig, tensors: Mapping[str, Tensor], ops: Ops, max_len: int) -> None:
        load = Loader(config, tensors, ops, max_len)
        self.config = config
        self.ops = ops
        self.max_len = max_len
        self.encoder = config.encoder and Stack(load, "encoder", config.encoder)
        self.decoder = config.decoder and Stack(load, "decoder", config.decoder, cross=bool(config.encoder))
        self.head = load.head()
        self.embedder = Readout(load, "embedder", config.embedding_readout)
        self.classifier = config.classifier and Readout(load, "classifier", config.classifier)

    @property
    def first_stack(self) -> Stack:
        """The stack that reads the input."""
        stack = self.encoder or self.decoder
        assert stack
        return stack

    def new_cache(self, slots: int) -> Tensor:
        """Room for the decoder's keys and values: [layers, 2, kv_heads, slots, head_size]."""
        assert self.decoder
        attention = self.decoder.config.attention
        shape = (len(self.decoder.blocks), 2, attention.kv_heads, slots, attention.head_size)
        return torch.empty(shape, dtype=self.ops.dtype, device=self.ops.device)

    def remember_source(self, encoded: Tensor, cache: Tensor, slots: Tensor, cells: Tensor) -> None:
        """Write the keys and values that cross-attention will read, once for the whole output."""
        assert self.decoder
        for layer, block in enumerate(self.decoder.blocks):
            assert block.cross_attention
            block.cross_attention.remember(encoded, Store(cache[layer], slots, cells))

    def logits(self, hidden: Tensor, out: Tensor | None = None) -> Tensor:
        """[tokens, vocab] in float32."""
        assert self.head
        if out is None:
            out = hidden.new_empty((len(hidden), self.config.vocab_size), dtype=torch.float32)
        return self.ops.project(hidden, self.head, out=out)
