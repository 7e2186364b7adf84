"""Turns named tensors, as `parameters.py` lists them, into operands on the device."""

from collections.abc import Mapping

import torch
from torch import Tensor

from . import positions
from .config import (
    Activation,
    LearnedPositions,
    ModelConfig,
    NormConfig,
    RotaryConfig,
    SinusoidalPositions,
    StackConfig,
)
from .ops.operands import Embedding, Linear, Norm, Rotation
from .ops.reference import Ops


class Loader:
    """Reads each tensor when it is asked for, so the model is never held twice."""

    def __init__(self, config: ModelConfig, tensors: Mapping[str, Tensor], ops: Ops, max_len: int) -> None:
        self.ops = ops
        self._config = config
        self._tensors = tensors
        self._max_len = max_len
        self._rotary_tables: dict[RotaryConfig, Tensor] = {}
        self._tokens = ops.pack(tensors["embedding.weight"], lookup_only=not (config.head and config.head.tied))

    def floats(self, name: str) -> Tensor | None:
        return self._place(self._tensors[name]) if name in self._tensors else None

    def linear(self, *names: str, activation: Activation | None = None, gated: bool = False) -> Linear:
        """One projection that does the work of all those named."""
        parts = [self._tensors[f"{name}.weight"].to(self.ops.device) for name in names]
        weight = torch.cat(parts) if len(parts) > 1 else parts[0]
        biases = [self._tensors[f"{name}.bias"] for name in names if f"{name}.bias" in self._tensors]
        bias = self._place(torch.cat(biases)) if biases else None
        return Linear(self.ops.pack(weight, gated), bias, activation, gated)

    def norm(self, name: str, config: NormConfig) -> Norm | None:
        gain = self.floats(f"{name}.weight")
        return None if gain is None else Norm(gain, self.floats(f"{name}.bias"), config.eps, config.kind == "layer")

    def head(self) -> Linear | None:
        if not (head := self._config.head):
            return None
        matrix = self._tokens if head.tied else self.ops.pack(self._tensors["head.weight"])
        return Linear(matrix, self.floats("head.bias"), soft_cap=head.soft_cap)

    def embedding(self, name: str, stack: StackConfig) -> Embedding:
        match stack.positions:
            case LearnedPositions(offset=offset):
                table = self.floats(f"{name}.positions.weight")
            case SinusoidalPositions(offset=offset) as config:
                table = self._place(positions.sinusoidal_table(config, offset + self._max_len, self._config.width))
                if stack.uncounted_token is not None:
                    table[stack.uncounted_token] = 0
            case _:
                table, offset = None, 0
        return Embedding(self._tokens, stack.embedding_scale, table, offset, self.floats(f"{name}.token_types.weight"))

    def rotation(self, name: str, stack: StackConfig, layer: int) -> Rotation | None:
        if not (rotary := stack.layers[layer].rotary):
            return None
        if rotary not in self._rotary_tables:
            table = positions.rotary_table(rotary, self._max_len, stack.attention.head_size)
            self._rotary_tables[rotary] = self._place(table)
        query_norm, key_norm = (self.norm(f"{name}.{role}_norm", stack.norm) for role in ("query", "key"))
        return Rotation(self._rotary_tables[rotary], query_norm, key_norm)

    def relative_bias(self, name: str, stack: StackConfig) -> Tensor | None:
        if not stack.relative_bias:
            return None
        bucket_bias = self._tensors[f"{name}.relative_bias.weight"]
        return self._place(positions.relative_bias_table(stack.relative_bias, bucket_bias, causal=name == "decoder"))

    def _place(self, tensor: Tensor) -> Tensor:
        # Always a copy: a view would keep the checkpoint's file mapped.
        return tensor.to(self.ops.device, torch.float32, copy=True).contiguous()
