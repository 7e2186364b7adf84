"""The one transformer: an optional encoder stack, an optional decoder stack and a head.

Activations are [tokens, width], for all the sequences of a flat batch at once. The forward pass calls nothing but ops,
so a back end can record it once and replay it. The constructors are the only statement of a model's parameters.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

from .batch import Batch, Cache
from .config import AttentionConfig, LayerConfig, LearnedPositions, ModelConfig, SinusoidalPositions, StackConfig
from .ops.matrix import Matrix
from .ops.operands import Embedding, Linear
from .parts import Parts
from .readout import load_readouts
from .residual import Norms, project
from .sublayers.attention import CrossAttention, MergedAttention, SelfAttention
from .sublayers.feed_forward import feed_forward
from .sublayers.layer_input import LayerInput
from .sublayers.recurrent import recurrent_mixer
from .sublayers.relative import Relative, relative_positions

if TYPE_CHECKING:
    from torch import Tensor

StackName = Literal["encoder", "decoder"]


class Block:
    def __init__(
        self,
        parts: Parts,
        side: StackName,
        layer: int,
        config: LayerConfig,
        embedding: Embedding,
        relative: Relative,
        width: int,
        source_width: int,
    ) -> None:
        self.ops, self.parallel = parts.ops, config.parallel
        if isinstance(config.mixer, AttentionConfig):
            name, attention = f"{side}.{layer}.attention", MergedAttention if config.merged_attention else SelfAttention
            self.mixer = attention(parts, name, width, config.mixer, side, layer, relative)
        else:
            name = f"{side}.{layer}.recurrence"
            self.mixer = recurrent_mixer(parts, name, width, config.mixer, layer)
        self.mixer_norm = Norms(parts, name, width, config.norm if config.mixer_norm else None, config.update_scale)

        name, cross = f"{side}.{layer}.cross_attention", None if config.merged_attention else config.cross_attention
        self.cross_attention = cross and CrossAttention(parts, name, width, source_width, cross, layer)
        self.source_reader = self.mixer if isinstance(self.mixer, MergedAttention) else self.cross_attention
        self.cross_norm = Norms(parts, name, width, cross and config.norm, config.update_scale)

        name = f"{side}.{layer}.feed_forward"
        self.feed_forward = feed_forward(parts, name, width, config.feed_forward)
        self.feed_forward_norm = Norms(parts, name, width, config.norm, config.update_scale)

        name, own = f"{side}.{layer}.layer_input", config.layer_input
        self.layer_input = own and LayerInput(parts, name, width, own, config.norm, embedding)
        self.scale = parts.floats({f"{side}.{layer}.output.scale": (1,)}) if config.output_scale else None

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        """A pre-norm model has only the norms `before`, and a post-norm model only those `after`."""
        if self.parallel:  # both read x before either sum overwrites it
            mixed = self.mixer(self.mixer_norm.before(x, batch), batch)
            fed = self.feed_forward(self.feed_forward_norm.before(x, batch))
            return x + mixed + fed
        x = self.mixer_norm.after(x + self.mixer(self.mixer_norm.before(x, batch), batch))
        if self.cross_attention:
            x = self.cross_norm.after(x + self.cross_attention(self.cross_norm.before(x, batch), batch))
        x = self.feed_forward_norm.after(x + self.feed_forward(self.feed_forward_norm.before(x, batch)))
        if self.layer_input:
            x = x + self.layer_input(x, batch)
        return x if self.scale is None else self.ops.multiply(x, self.scale)

    def cache_keys(self, x: Tensor, batch: Batch) -> None:
        assert isinstance(self.mixer, SelfAttention)
        self.mixer.operands(self.mixer_norm.before(x, batch), batch)


class Stack:
    def __init__(
        self, parts: Parts, side: StackName, width: int, config: StackConfig, tokens: Matrix, source_width: int = 0
    ) -> None:
        self.ops = parts.ops
        self.config = config
        self.embedding = _embedding(parts, side, width, config, tokens)
        relatives = relative_positions(parts, side, width, config)
        self.embedding_norm = config.embedding_norm and parts.norm(
            f"{side}.embedding_norm", width, config.embedding_norm
        )
        self.blocks = [
            Block(parts, side, index, layer, self.embedding, relatives[index], width, source_width)
            for index, layer in enumerate(config.layers)
        ]
        self.final_norm = config.final_norm and parts.norm(f"{side}.final_norm", width, config.final_norm)
        outputs = config.output_width
        self.output = parts.linear({f"{side}.output": outputs}, width, bias=False) if outputs else None
        self.has_tail = config.tail_start < len(self.blocks)

    def states(self, batch: Batch) -> Iterator[Tensor]:
        """Each block's input, then the stack's output. Asking for the next state may overwrite the last."""
        x = self.ops.embed(self.embedding, batch.ids, batch.cells, batch.positions, batch.types)
        return self._states_from(0, self.ops.norm(x, self.embedding_norm) if self.embedding_norm else x, batch)

    def __call__(self, batch: Batch) -> Tensor:
        return _last(self.states(batch))

    def trunk(self, batch: Batch) -> Tensor:
        """The part of the stack that every token must go through, for the sake of later ones."""
        x = next(islice(self.states(batch), self.config.tail_start, None))
        if self.has_tail:
            self.blocks[self.config.tail_start].cache_keys(x, batch)
        return x

    def tail(self, x: Tensor, batch: Batch) -> Tensor:
        """The rest, for any of the trunk's tokens."""
        if not self.has_tail:
            return x
        return _last(self._states_from(self.config.tail_start, x, replace(batch, is_cached=True)))

    def _states_from(self, layer: int, x: Tensor, batch: Batch) -> Iterator[Tensor]:
        for block in self.blocks[layer:]:
            yield x
            x = block(x, batch)
        x = self.ops.norm(x, self.final_norm) if self.final_norm else x
        yield project(self.ops, x, self.output, batch.adapters) if self.output else x


class Transformer:
    def __init__(self, config: ModelConfig, parts: Parts) -> None:
        self.config = config
        self.ops = parts.ops
        self.adapters = parts.adapters
        width, head, table = config.width, config.head, (config.vocab_size, config.width)
        is_head = bool(head and head.tied and not parts.has("head.weight"))
        first_table = {"embedding.weight": (config.vocab_size, config.input_width)}
        tokens = parts.matrix(first_table, lookup_only=config.decoder_has_embedding or not is_head)
        self.encoder = config.encoder and Stack(parts, "encoder", config.input_width, config.encoder, tokens)
        if config.decoder_has_embedding:
            tokens = parts.matrix({"decoder.embedding.weight": table}, lookup_only=not is_head)
        self.decoder = config.decoder and Stack(parts, "decoder", width, config.decoder, tokens, config.input_width)
        self.head = head and Linear(
            tokens if is_head else parts.matrix({"head.weight": table}),
            parts.floats({"head.bias": (config.vocab_size,)}) if head.bias else None,
            soft_cap=head.soft_cap,
            adapters=parts.terms({"head.weight": table}),
        )
        self.readouts = load_readouts(parts, config)

    @property
    def first_stack(self) -> Stack:
        """The stack that reads the input."""
        stack = self.encoder or self.decoder
        assert stack
        return stack

    def remember_source(self, encoded: Tensor, cache: Cache, cells: Tensor, adapters: Tensor | None = None) -> None:
        """Write the keys and values that cross-attention will read, once for the whole output."""
        assert self.decoder
        for layer, block in enumerate(self.decoder.blocks):
            if block.source_reader:
                block.source_reader.remember(encoded, cache["cross", layer], cells, adapters)

    def logits(self, hidden: Tensor, out: Tensor, adapters: Tensor | None = None) -> Tensor:
        """`out` is [tokens, vocab] in float32."""
        assert self.head and self.config.head
        if self.config.head.scale != 1:
            hidden = self.ops.multiply(hidden, self.config.head.scale)
        return project(self.ops, hidden, self.head, adapters, out=out)


def _last(states: Iterator[Tensor]) -> Tensor:
    return deque(states, maxlen=1).pop()


def _embedding(parts: Parts, side: StackName, width: int, config: StackConfig, tokens: Matrix) -> Embedding:
    match config.positions:
        case LearnedPositions(rows, offset):
            table = parts.floats({f"{side}.positions.weight": (rows, width)})
        case SinusoidalPositions(offset):
            table = parts.sinusoids(config.positions, width, blank_row=config.uncounted_token)
        case _:
            table, offset = None, 0
    types = parts.floats({f"{side}.token_types.weight": (config.token_types, width)}) if config.token_types else None
    marker = None if config.marker_token is None else parts.floats({f"{side}.marker": (width,)})
    return Embedding(tokens, config.embedding_scale, table, offset, types, marker, config.marker_token)
