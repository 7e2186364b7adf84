"""Runs a readout on the states of a flat batch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...ops.operands import Linear, Norm
from ...ops.reference import ACTIVATIONS, Ops, normalize
from ...ragged import ranges, starts
from ...readout import DenseLayer, SpladeLayer
from ...readout_config import Normalize, Pool, Pooling, Words
from ...transformer import Transformer
from ..messages.pooling import Embed
from .slices import Sliced, Texts
from .words import word_logits, word_weights

_UNIT_MEAN = [Pool(("mean",)), Normalize()]
_QUERY_TOKENS = 128


def read_out(model: Transformer, hidden: Tensor, texts: Texts, request: Embed) -> Sliced[dict[str, Tensor]]:
    """The arrays that `Embed` describes, in float32."""
    ops, x = model.ops, hidden.float()
    if texts.picked is not None:
        x = x[ops.upload(np.flatnonzero(texts.picked))]
    for step in model.readouts[request.readout]:
        match step:
            case Pool(declared):
                modes: tuple[Pooling, ...] = (request.pooling,) if request.pooling else declared
                x = torch.cat([_pool(ops, x, texts.lengths, mode, request.skipped) for mode in modes], dim=1)
            case DenseLayer(weight, bias, activation):
                x = F.linear(x, weight, bias)
                x = ACTIVATIONS[activation](x) if activation else x
            case Norm():
                x = normalize(x, step)
            case Normalize() if request.unit_length is not False:
                x = F.normalize(x)
            case Linear() | Words():
                words = step if isinstance(step, Linear) else model.head
                assert words
                return (yield from word_logits(ops, words, x, request, model.adapters.get(request.model, 0)))
            case SpladeLayer():
                x = yield from word_weights(ops, step, x, texts.lengths)
    return {"vectors": F.normalize(x) if request.unit_length else x}


def is_plain_query(model: Transformer, texts: Texts, request: Embed) -> bool:
    """One short text, with the readout that most embedders have."""
    is_changed = request.pooling or request.skipped or request.unit_length is False
    is_short = len(texts.lengths) == 1 and len(texts.ids) <= _QUERY_TOKENS
    return is_short and not is_changed and model.readouts[request.readout] == _UNIT_MEAN


def unit_mean(states: np.ndarray) -> np.ndarray:
    """A plain query's vector. On the host this takes a quarter of the time of `read_out`'s few calls to torch."""
    total = states.sum(axis=0)
    return (total / max(float(total @ total) ** 0.5, 1e-12))[None]


def token_of_each(lengths: np.ndarray, mode: Pooling, skipped: int) -> np.ndarray:
    """For the modes that take one token of a text: its place in the batch."""
    return starts(lengths) + (np.minimum(skipped, lengths - 1) if mode == "cls" else lengths - 1)


def _pool(ops: Ops, hidden: Tensor, lengths: np.ndarray, mode: Pooling, skipped: int) -> Tensor:
    upload = ops.upload
    if mode in ("cls", "lasttoken"):
        return hidden[upload(token_of_each(lengths, mode, skipped))]
    first = np.minimum(skipped, lengths - 1)
    counts = lengths - first
    tokens, bags = upload(ranges(starts(lengths) + first, counts)), upload(starts(counts))
    if mode in ("mean", "max"):
        return F.embedding_bag(tokens, hidden, bags, mode=mode)
    if mode == "weightedmean":  # by position, counted from 1
        weights = ranges(first + 1, counts) / np.repeat(counts * (first + 1 + lengths) / 2, counts)
    else:
        weights = np.repeat(counts**-0.5, counts)
    return F.embedding_bag(tokens, hidden, bags, mode="sum", per_sample_weights=upload(weights.astype(np.float32)))
