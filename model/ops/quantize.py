"""8-bit weights: each run of 32 inputs of a row shares one scale."""

import torch
import torch.nn.functional as F
from torch import Tensor

GROUP = 32
_ROWS_AT_ONCE = 4096  # bounds the float32 scratch


def quantize(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] -> int8 of the same shape, and bfloat16 scales [outputs, ceil(inputs / GROUP)]."""
    values, scales = zip(*map(_quantize_rows, weight.split(_ROWS_AT_ONCE)), strict=True)
    return torch.cat(values), torch.cat(scales)


def dequantize(values: Tensor, scales: Tensor) -> Tensor:
    return values.float() * scales.float().repeat_interleave(GROUP, dim=-1)[..., : values.shape[-1]]


def _quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    inputs = weight.shape[1]
    groups = F.pad(weight.float(), (0, -inputs % GROUP)).unflatten(1, (-1, GROUP))
    scales = (groups.abs().amax(-1) / 127).clamp(min=1e-30).bfloat16()
    values = (groups / scales[..., None].float()).round().clamp(-127, 127).to(torch.int8)
    return values.flatten(1)[:, :inputs], scales
