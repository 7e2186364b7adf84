"""The name and shape of every tensor that a configuration calls for."""

import math
from collections.abc import Iterator

from .config import Dense, LearnedPositions, ModelConfig, NormConfig, ReadoutConfig, StackConfig

Shape = tuple[int, ...]
Parameters = Iterator[tuple[str, Shape]]


def parameter_shapes(config: ModelConfig) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {"embedding.weight": (config.vocab_size, config.width)}
    for name, stack in config.stacks.items():
        shapes.update(_stack(name, stack, config.width, cross=name == "decoder" and config.encoder is not None))
    if config.head and not config.head.tied:
        shapes["head.weight"] = (config.vocab_size, config.width)
    if config.head and config.head.bias:
        shapes["head.bias"] = (config.vocab_size,)
    for name, readout in {"embedder": config.embedder, "classifier": config.classifier}.items():
        if readout:
            shapes.update(_readout(name, readout, config.width))
    return shapes


def parameter_count(config: ModelConfig, prefix: str = "") -> int:
    return sum(math.prod(shape) for name, shape in parameter_shapes(config).items() if name.startswith(prefix))


def _stack(name: str, stack: StackConfig, width: int, cross: bool) -> Parameters:
    if isinstance(stack.positions, LearnedPositions):
        yield f"{name}.positions.weight", (stack.positions.rows, width)
    if stack.relative_bias:
        yield f"{name}.relative_bias.weight", (stack.relative_bias.buckets, stack.attention.heads)
    if stack.token_types:
        yield f"{name}.token_types.weight", (stack.token_types, width)
    if stack.embedding_norm:
        yield from _norm(f"{name}.embedding_norm", stack.norm, width)
    sublayers = {"attention": _attention, "cross_attention": _attention, "feed_forward": _feed_forward}
    if not cross:
        del sublayers["cross_attention"]
    for layer in range(len(stack.layers)):
        for role, parameters in sublayers.items():
            sublayer = f"{name}.{layer}.{role}"
            yield from parameters(sublayer, stack, width)
            if stack.first_norm or (layer, role) != (0, "attention"):
                yield from _norm(f"{sublayer}.norm", stack.norm, width)
            if stack.norm.placement == "both":
                yield from _norm(f"{sublayer}.output_norm", stack.norm, width)
    if stack.final_norm:
        yield from _norm(f"{name}.final_norm", stack.norm, width)


def _attention(name: str, stack: StackConfig, width: int) -> Parameters:
    attention = stack.attention
    for role, heads in {"query": attention.heads, "key": attention.kv_heads, "value": attention.kv_heads}.items():
        yield from _linear(f"{name}.{role}", width, heads * attention.head_size, attention.qkv_bias)
    yield from _linear(f"{name}.output", attention.heads * attention.head_size, width, attention.output_bias)
    if attention.qk_norm:
        yield from _norm(f"{name}.query_norm", stack.norm, attention.head_size)
        yield from _norm(f"{name}.key_norm", stack.norm, attention.head_size)


def _feed_forward(name: str, stack: StackConfig, width: int) -> Parameters:
    inner = stack.feed_forward
    if inner.gated:
        yield from _linear(f"{name}.gate", width, inner.width, inner.bias)
    yield from _linear(f"{name}.up", width, inner.width, inner.bias)
    yield from _linear(f"{name}.down", inner.width, width, inner.bias)


def _readout(name: str, readout: ReadoutConfig, width: int) -> Parameters:
    width *= len(readout.pooling)
    for index, step in enumerate(readout.steps):
        if isinstance(step, Dense):
            yield from _linear(f"{name}.{index}", step.inputs, step.outputs, step.bias)
            width = step.outputs
        elif isinstance(step, NormConfig):
            yield from _norm(f"{name}.{index}", step, width)


def _linear(name: str, inputs: int, outputs: int, bias: bool) -> Parameters:
    yield f"{name}.weight", (outputs, inputs)
    if bias:
        yield f"{name}.bias", (outputs,)


def _norm(name: str, norm: NormConfig, width: int) -> Parameters:
    yield f"{name}.weight", (width,)
    if norm.bias:
        yield f"{name}.bias", (width,)
