"""The ops in plain torch. They define the results, and they serve any device that has no faster back end."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import Activation
from . import mixture, recurrence
from .adapters import Terms
from .launching import Launching
from .matrix import Matrix
from .operands import (
    Convolution,
    DeltaRule,
    Draws,
    Embedding,
    Experts,
    Linear,
    Norm,
    Rotation,
    Runs,
    Scoring,
    Spans,
    Store,
    split_heads,
)
from .packing import dequantize, row_slices
from .scores import attention_weights, run_scores, soft_cap
from .tuning import Tuning

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "tanh": torch.tanh,
}
NO_TOKEN = -1  # what `sample` gives for logits with a NaN or with nothing finite
_WIDENED_VALUES = 1 << 24  # how much of a quantized weight exists in full width at once
MIX_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)


class Ops(Launching):
    """A back end overrides what it can do faster.

    An op may overwrite its `residual`, and no other argument unless it says so.
    """

    name = "reference"

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(device)
        self.dtype = dtype  # of activations and KV
        self.tuning = Tuning()

    # Weights

    def pack(self, weight: Tensor | Matrix, gated: bool = False, lookup_only: bool = False) -> Matrix:
        """Move floats or a quantized matrix to the device. The flags tell a back end how it will be read."""
        if isinstance(weight, Matrix):
            return weight.map(self.place)
        return Matrix(weight.to(self.device, self.dtype, copy=True).contiguous(), len(weight), weight.shape[1])

    def place(self, tensor: Tensor) -> Tensor:
        """A contiguous copy on the device, of a parameter that keeps its layout."""
        return tensor.to(self.device, copy=True).contiguous()

    def rounds_inputs(self, matrix: Matrix) -> bool:
        """Whether activations are rounded to bytes before they meet this packed weight."""
        return False

    def _rows(self, matrix: Matrix, rows: Tensor | slice = slice(None)) -> Tensor:
        return dequantize(matrix.rows(rows)).to(self.dtype)

    def _multiply(self, x: Tensor, matrix: Matrix) -> Tensor:
        if not matrix.format and matrix.data.dtype == x.dtype:
            return F.linear(x, matrix.data)
        slices = row_slices(matrix.outputs, matrix.inputs, _WIDENED_VALUES)
        return torch.cat([F.linear(x, self._rows(matrix, rows)) for rows in slices], dim=-1)

    # The forward pass

    def embed(self, embedding: Embedding, ids: Tensor, cells: Tensor, positions: Tensor, types: Tensor) -> Tensor:
        """[tokens, width], where token t's id is `ids[cells[t]]`."""
        x = self._rows(embedding.tokens, ids[cells]).float() * embedding.scale
        if embedding.marker is not None:
            x = torch.where(ids[cells, None] == embedding.marker_token, embedding.marker, x)
        if embedding.types is not None:
            x = x + embedding.types[types]
        if embedding.positions is not None:
            x = x + embedding.positions[positions + embedding.position_offset]
        return x.to(self.dtype)

    def norm(self, x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
        """residual + norm(x)"""
        y = normalize(x, norm)
        return y if residual is None else residual + y

    def project(
        self,
        x: Tensor,
        linear: Linear,
        norm: Norm | None = None,
        residual: Tensor | None = None,
        out: Tensor | None = None,
        added: Tensor | None = None,
    ) -> Tensor:
        """residual + activation(norm(x) @ weight.T + added + bias). `out` is float32, whatever the activations are."""
        y = self._multiply(normalize(x, norm) if norm else x, linear.matrix).float()
        if added is not None:
            y = y + added
        if linear.bias is not None:
            y = y + linear.bias
        if linear.activation and linear.gated:
            gate, up = y.chunk(2, dim=-1)
            y = ACTIVATIONS[linear.activation](gate) * up
        elif linear.activation:
            y = ACTIVATIONS[linear.activation](y)
        y = soft_cap(y, linear.soft_cap)
        if residual is not None:
            y = y + residual
        return y.to(self.dtype) if out is None else out.copy_(y)

    def adapt(self, x: Tensor, parts: tuple[Terms, ...], adapters: Tensor, norm: Norm | None = None) -> Tensor:
        """[tokens, outputs]: for each row of norm(x), the term of the adapter that `adapters` [tokens] names for it.

        Every row meets every term, and keeps only its own. That needs no sorting of rows, so a graph can hold it.
        """
        x, results = normalize(x, norm) if norm else x, []
        for part in parts:
            inner = F.linear(x, part.down[:, : x.shape[1]].to(x.dtype)) * part.scales
            own = inner.where(part.owners == adapters[:, None], 0.0).to(x.dtype)
            results.append(own @ part.up[:, : part.outputs].to(x.dtype))
        return torch.cat(results, dim=1)

    def multiply(
        self, x: Tensor, by: Tensor | float, activation: Activation | None = None, residual: Tensor | None = None
    ) -> Tensor:
        """residual + x * activation(by). `by` is one number, or [tokens, n] with a factor for each nth of a row."""
        if isinstance(by, Tensor):
            factors = ACTIVATIONS[activation](by.float()) if activation else by.float()
            y = (x.unflatten(1, (by.shape[-1], -1)) * factors[..., None]).flatten(1)
        else:
            y = x.float() * by
        return (y if residual is None else residual + y).to(self.dtype)

    def experts(self, x: Tensor, logits: Tensor, experts: Experts) -> Tensor:
        """The sum of share * expert(x) over the experts with a token's highest logits, which are [tokens, count]."""
        chosen, shares = mixture.route(logits, experts)
        size = self._expert_block(chosen.numel(), experts)
        rows, owners = mixture.group(chosen.flatten(), experts.count, size)
        blocks = x.new_zeros((len(owners), size, x.shape[1]))
        blocks.flatten(0, 1)[rows.view(chosen.shape)] = x[:, None]
        gate, up = self._project_blocks(blocks, owners, experts.up, experts.count).float().chunk(2, dim=-1)
        activate = ACTIVATIONS[experts.activation]
        if clamp := experts.clamp:
            gate, up = (
                gate.clamp(max=clamp.limit) * clamp.slope,
                (up.clamp(-clamp.limit, clamp.limit) + 1) / clamp.slope,
            )
        results = self._project_blocks((activate(gate) * up).to(self.dtype), owners, experts.down, experts.count)
        return (results.flatten(0, 1)[rows.view(chosen.shape)] * shares[..., None]).sum(dim=1).to(self.dtype)

    def _expert_block(self, choices: int, experts: Experts) -> int:
        """The rows of a block, when the tokens have made that many choices."""
        return max(choices // experts.count, 1)

    def _project_blocks(self, blocks: Tensor, owners: Tensor, linear: Linear, count: int) -> Tensor:
        return mixture.project_blocks(blocks, owners, linear, count)

    def convolve(self, x: Tensor, convolution: Convolution, runs: Runs) -> Tensor:
        """activation(the sum over a token and those just before it of tap * x + bias), each channel by itself."""
        y = recurrence.convolve(x, convolution, runs)
        return (ACTIVATIONS[convolution.activation](y) if convolution.activation else y).to(self.dtype)

    def delta_rule(self, qkv: Tensor, strengths: Tensor, steps: Tensor, rule: DeltaRule, runs: Runs) -> Tensor:
        """[tokens, heads * value_size], from `strengths` and `steps` of [tokens, heads].

        Each head has a state S of [value_size, key_size]. With q and k of unit length, a token does this:
            S *= exp(-rate * softplus(step + bias))
            S += sigmoid(strength) * (v - S k) k.T
            result = S q / sqrt(key_size)
        """
        return recurrence.delta_rule(qkv, strengths, steps, rule, runs).to(self.dtype)

    def rotate_and_store(
        self, qkv: Tensor, kv_heads: int, positions: Tensor, rotation: Rotation | None, store: Store | None
    ) -> None:
        """Turn the queries and keys of qkv [tokens, heads + 2 * kv_heads, head_size] in place, and cache the KV."""
        if rotation:
            rotate(qkv, kv_heads, positions, rotation)
        if store:
            _, keys, values = split_heads(qkv, kv_heads)
            store.cache[:, :, store.slots[store.cells]] = torch.stack([keys, values]).transpose(1, 2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, scoring: Scoring) -> Tensor:
        """softmax(Q K.T * scale + bias) V, as [tokens, heads * head_size].

        Queries are [tokens, heads, head_size], keys and values [kv_heads, slots, head_size]; only their last axis
        is contiguous. Tokens in no span get arbitrary values.
        """
        mixed = queries.new_zeros(queries.shape)
        group = queries.shape[1] // len(keys)
        for tokens, slots, position in _each_span(spans, scoring):
            weights = attention_weights(queries[tokens], keys[:, slots], position, scoring)
            seen = values[:, slots].float().repeat_interleave(group, dim=0)
            mixed[tokens] = (weights @ seen).transpose(0, 1)
        return mixed.flatten(1)

    def attend_with_mass(
        self, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, scoring: Scoring
    ) -> tuple[Tensor, Tensor]:
        """`attend` without sinks, and the log of each softmax's denominator, as [tokens, heads] in float32."""
        log_mass = queries.new_zeros(queries.shape[:2], dtype=torch.float32)
        for tokens, slots, position in _each_span(spans, scoring):
            log_mass[tokens] = run_scores(queries[tokens], keys[:, slots], position, scoring).logsumexp(dim=-1).T
        return self.attend(queries, keys, values, spans, scoring), log_mass

    def take(self, x: Tensor, rows: Tensor, out: Tensor | None = None) -> Tensor:
        """x[rows]"""
        return torch.index_select(x, 0, rows, out=out)

    def top(self, x: Tensor, count: int, normalizes: bool = False) -> tuple[Tensor, Tensor]:
        """The `count` largest values in each row of x or of its log-softmax, largest first, and their int64 columns.

        No CPU graph calls it.
        """
        values, columns = (x.log_softmax(dim=1) if normalizes else x).topk(count, dim=1)
        return values, columns

    def sample(self, logits: Tensor, draws: Draws, history: Tensor) -> Tensor:
        """Pick a token from each row of float32 logits, and write it (0 in place of NO_TOKEN) into the history."""
        best = logits.amax(dim=1, keepdim=True)
        sampled = draws.temperature[:, None] > 0
        scores = (logits - best) / draws.temperature[:, None].where(sampled, 1.0)
        if self.runs_ahead or sampled.any():  # asking would wait for the device
            noisy = scores + gumbel_noise(draws, logits.shape[1])
            scores = torch.where(sampled, noisy.masked_fill(scores < _lowest_kept(scores, draws), -torch.inf), scores)
        tokens = scores.argmax(dim=1).int().where(best[:, 0].isfinite(), NO_TOKEN)
        history[draws.cell] = tokens.clamp(min=0)
        return tokens


def normalize(x: Tensor, norm: Norm) -> Tensor:
    y = x.float()
    if norm.centered:
        y = y - y.mean(-1, keepdim=True)
    y = y * torch.rsqrt(y.square().mean(-1, keepdim=True) + norm.eps) * norm.gain
    return (y if norm.bias is None else y + norm.bias).to(x.dtype)


def rotate(qkv: Tensor, kv_heads: int, positions: Tensor, rotation: Rotation) -> None:
    queries, keys, values = split_heads(qkv, kv_heads)
    for heads, norm in (queries, rotation.query_norm), (keys, rotation.key_norm):
        normed = _normalize_heads(heads, norm)
        heads.copy_(normed if rotation.table is None else _turn(normed, rotation.table[positions, None]))
    if rotation.value_norm:
        values.copy_(_normalize_heads(values, rotation.value_norm))
    if growth := rotation.query_growth:
        queries *= 1 + growth.rate * (positions // growth.period).log1p()[:, None, None]


def _normalize_heads(heads: Tensor, norm: Norm | None) -> Tensor:
    if not norm:
        return heads.float()
    return normalize(heads.float().reshape(len(heads), -1, len(norm.gain)), norm).view(heads.shape)


def _turn(heads: Tensor, angles: Tensor) -> Tensor:
    cos, sin = angles.chunk(2, dim=-1)
    first, second, rest = heads.tensor_split([cos.shape[-1], angles.shape[-1]], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def _each_span(spans: Spans, scoring: Scoring) -> Iterator[tuple[slice, Tensor, int]]:
    """Its tokens, the slots of its keys, and its first query's position among those."""
    for token, count, position, cell, length in spans.table[: int(spans.count)].tolist():
        first = max(position - scoring.window + 1, 0) if scoring.window else 0  # earlier slots were given back
        yield slice(token, token + count), spans.slots[cell + first : cell + length], position - first


def gumbel_noise(draws: Draws, vocab_size: int) -> Tensor:
    """[rows, vocab]. The arg-max of scores plus this noise is a draw from their softmax.

    It is a pure function of key, position and token id, so a draw ignores the batch and how its position was reached.
    """
    low, high, position = (
        part[:, None].long() & 0xFFFFFFFF for part in (draws.key_low, draws.key_high, draws.position)
    )
    stream = _mix(low ^ _mix(position ^ high))
    bits = _mix(_mix(torch.arange(vocab_size, device=low.device) ^ stream) ^ high)
    uniform = ((bits >> 9).float() + 0.5) / 2**23
    return -(-uniform.log()).log()


def _mix(bits: Tensor) -> Tensor:
    """A bijection of 32-bit integers in which every input bit moves every output bit."""
    bits = (bits ^ bits >> 16) * MIX_MULTIPLIERS[0] & 0xFFFFFFFF
    bits = (bits ^ bits >> 15) * MIX_MULTIPLIERS[1] & 0xFFFFFFFF
    return bits ^ bits >> 15


def _lowest_kept(scores: Tensor, draws: Draws) -> Tensor:
    """[rows, 1]: the lowest score that top-k, then top-p, then min-p let through. The best score is 0."""
    ranked = scores.sort(dim=1, descending=True).values
    top_k = draws.top_k.where(draws.top_k > 0, scores.shape[1]).clamp(max=scores.shape[1])
    ranked = ranked.masked_fill(ranked < ranked.gather(1, top_k[:, None].long() - 1), -torch.inf)
    probabilities = ranked.softmax(dim=1)
    mass_before = probabilities.cumsum(dim=1) - probabilities
    kept = ((mass_before < draws.top_p[:, None]) | (draws.top_p[:, None] >= 1)) & ranked.isfinite()
    lowest = ranked.where(kept, 0.0).amin(dim=1, keepdim=True)
    return torch.maximum(lowest, draws.min_p[:, None].log())
