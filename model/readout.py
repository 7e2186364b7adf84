"""One vector for each text of a flat batch: an embedding, or a classifier's logits."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .config import Dense, Normalize, NormConfig, Pooling, ReadoutConfig
from .loader import Loader
from .ops.reference import ACTIVATIONS, normalize
from .ragged import ranges, starts


class Readout:
    def __init__(self, load: Loader, name: str, config: ReadoutConfig) -> None:
        self._ops = load.ops
        self._pooling = config.pooling
        self._steps = [(step, _load_step(load, f"{name}.{index}", step)) for index, step in enumerate(config.steps)]

    def __call__(
        self,
        hidden: Tensor,
        lengths: np.ndarray,
        pooling: Pooling | None = None,
        skipped: int = 0,
        unit_length: bool | None = None,
    ) -> Tensor:
        """[texts, width] in float32. Pooling leaves out each text's first `skipped` tokens.

        `pooling` and `unit_length` override what the checkpoint declares.
        """
        modes: tuple[Pooling, ...] = (pooling,) if pooling else self._pooling
        x = torch.cat([self._pool(hidden.float(), lengths, mode, skipped) for mode in modes], dim=1)
        for step, apply in self._steps:
            if unit_length is not False or not isinstance(step, Normalize):
                x = apply(x)
        return F.normalize(x) if unit_length else x

    def _pool(self, hidden: Tensor, lengths: np.ndarray, mode: Pooling, skipped: int) -> Tensor:
        upload = self._ops.upload
        first = np.minimum(skipped, lengths - 1)
        if mode in ("cls", "lasttoken"):
            return hidden[upload(starts(lengths) + (first if mode == "cls" else lengths - 1))]
        counts = lengths - first
        tokens, bags = upload(ranges(starts(lengths) + first, counts)), upload(starts(counts))
        if mode in ("mean", "max"):
            return F.embedding_bag(tokens, hidden, bags, mode=mode)
        if mode == "weightedmean":  # by position, counted from 1
            weights = ranges(first + 1, counts) / np.repeat(counts * (first + 1 + lengths) / 2, counts)
        else:
            weights = np.repeat(counts**-0.5, counts)
        return F.embedding_bag(tokens, hidden, bags, mode="sum", per_sample_weights=upload(weights.astype(np.float32)))


def _load_step(load: Loader, name: str, step: Dense | NormConfig | Normalize) -> Callable[[Tensor], Tensor]:
    match step:
        case Normalize():
            return F.normalize
        case NormConfig():
            norm = load.norm(name, step)
            assert norm
            return lambda x: normalize(x, norm)
        case Dense(activation=activation):
            weight, bias = load.floats(f"{name}.weight"), load.floats(f"{name}.bias")
            assert weight is not None
            activate = ACTIVATIONS[activation] if activation else torch.nn.Identity()
            return lambda x: activate(F.linear(x, weight, bias))
