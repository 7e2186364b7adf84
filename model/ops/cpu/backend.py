"""The ops on a CPU. Weights keep their own precision. Arithmetic is float32, or in integers if they are quantized."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...config import Activation
from ..adapters import Terms
from ..launching import Result
from ..matrix import Matrix
from ..operands import (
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
)
from ..reference import Ops
from . import attention, low_rank, mixture, projection, recurrence, rowwise, sampling
from .functions import ACTIVATIONS
from .panels import Packer, matrix_fields, rounded_span
from .program import OnlyViews, Program, as_record
from .team import start_team


class CpuOps(Ops):
    """Each op adds itself to the program being captured or, outside a capture, runs as a program of one."""

    name = "numba"

    def __init__(self, weight_dtype: torch.dtype | None = None) -> None:
        super().__init__(torch.device("cpu"), torch.float32)
        self._packer = Packer(weight_dtype)
        self._is_exact = weight_dtype == torch.float32
        self._run, self._threads = start_team()
        self._scratch = np.empty((self._threads, 0), dtype=np.uint8)
        self._capturing: Program | None = None

    def pack(self, weight: Tensor | Matrix, gated: bool = False, lookup_only: bool = False) -> Matrix:
        return self._packer.pack(weight, gated, lookup_only)

    def rounds_inputs(self, matrix: Matrix) -> bool:
        return not self._is_exact and bool(rounded_span(matrix))

    def place(self, tensor: Tensor) -> Tensor:
        return self._packer.placed(tensor)

    def embed(self, embedding: Embedding, ids: Tensor, cells: Tensor, positions: Tensor, types: Tensor) -> Tensor:
        matrix = embedding.tokens
        out = self._empty(len(cells), matrix.inputs)
        self._launch(
            rowwise.EMBED,
            len(out),
            out=out,
            width=matrix.inputs,
            lanes=matrix.data.shape[5],
            scale=embedding.scale,
            ids=ids,
            cells=cells,
            positions=positions,
            position_table=embedding.positions,
            position_offset=embedding.position_offset,
            types=types,
            type_table=embedding.types,
            marker=embedding.marker,
            marker_token=embedding.marker_token,
            **matrix_fields(matrix),
        )
        return out

    def norm(self, x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
        out = self._empty(*x.shape) if residual is None else residual
        self._launch(rowwise.NORM, len(x), out=out, x=x, residual=residual, width=x.shape[1], **_norm_fields(norm))
        return out

    def project(
        self,
        x: Tensor,
        linear: Linear,
        norm: Norm | None = None,
        residual: Tensor | None = None,
        out: Tensor | None = None,
        added: Tensor | None = None,
    ) -> Tensor:
        if out is None:
            out = self._empty(len(x), linear.width) if residual is None else residual
        fields = self._linear_fields(linear) | _norm_fields(norm)
        self._launch(projection.PROJECT, len(x), out=out, x=x, residual=residual, added=added, **fields)
        return out

    def adapt(self, x: Tensor, parts: tuple[Terms, ...], adapters: Tensor, norm: Norm | None = None) -> Tensor:
        out, terms = self._empty(len(x), sum(part.outputs for part in parts)), low_rank.term_records(parts)
        self._reserve(low_rank.scratch_bytes(x.shape[1], parts))
        fields = {"inputs": x.shape[1], "outputs": out.shape[1], "terms": terms, "term_count": len(terms)}
        self._launch(low_rank.ADAPT, len(x), out=out, x=x, adapters=adapters, **fields, **_norm_fields(norm))
        return out

    def _linear_fields(self, linear: Linear) -> dict[str, Any]:
        matrix = matrix_fields(linear.matrix)
        rounds, coding = self.rounds_inputs(linear.matrix) * (1 + linear.matrix.is_sensitive), matrix.get("coding", 0)
        if rounds:
            matrix["span"] = rounded_span(linear.matrix)
        shape = linear.matrix.inputs, linear.matrix.outputs, matrix["kind"], coding
        block_bytes = self.tuning.choose("project.block_bytes", *shape) or projection.BLOCK_BYTES
        tiling = projection.tiling(matrix["runs"], coding, rounds, block_bytes)
        self._reserve(projection.scratch_bytes(tiling))
        return dict(
            inputs=linear.matrix.inputs,
            width=linear.width,
            bias=linear.bias,
            activation=ACTIVATIONS.index(linear.activation),
            gated=linear.gated,
            soft_cap=linear.soft_cap,
            **tiling,
            stream_ahead=self.tuning.choose("project.stream_ahead", *shape),
            **matrix,
        )

    def multiply(
        self, x: Tensor, by: Tensor | float, activation: Activation | None = None, residual: Tensor | None = None
    ) -> Tensor:
        out = self._empty(*x.shape) if residual is None else residual
        fields: dict[str, Any] = {"factors": 1, "factor": by}
        if isinstance(by, Tensor):
            fields = {"factors": by.shape[-1], "by": by, "by_stride": by.dim() > 1 and by.stride(0)}
        fields |= {"x_stride": x.stride(0), "width": x.shape[1], "activation": ACTIVATIONS.index(activation)}
        self._launch(rowwise.MULTIPLY, len(x), out=out, x=x, residual=residual, **fields)
        return out

    def experts(self, x: Tensor, logits: Tensor, experts: Experts) -> Tensor:
        (tokens, width), inner = x.shape, experts.down.matrix.inputs
        choices = tokens * experts.chosen
        self._reserve(4 * experts.count)
        fields = {
            **vars(experts),
            **(vars(experts.clamp) if experts.clamp else {}),
            "activation": ACTIVATIONS.index(experts.activation),
            "ups": self._expert_records(experts.up, experts.count),
            "downs": self._expert_records(experts.down, experts.count),
            "choices": self._empty(choices, dtype=torch.int32),
            "places": self._empty(choices, dtype=torch.int32),
            # Never lent to a later op: a thread that is late still counts this op's tasks from it.
            "bounds": np.empty((3, experts.count + 1), dtype=np.int32),
            "shares": self._empty(choices),
            "sorted_rows": self._empty(choices, width),
            "gates_and_ups": self._empty(choices, 2 * inner),
            "activated": self._empty(choices, inner),
        }
        out = self._empty(tokens, width)
        for stage in mixture.STAGES:
            self._launch(
                mixture.EXPERTS, tokens, stage=stage, out=out, x=x, logits=logits, width=width, inner=inner, **fields
            )
        return out

    def _expert_records(self, linear: Linear, count: int) -> np.ndarray:
        """A projection for each expert, whose rows are a whole number of panels."""
        fields = self._linear_fields(linear) | {"width": linear.width // count}
        records = as_record(projection.PROJECT, fields).repeat(count)
        by_output = [linear.bias, fields["weights"], *linear.matrix.by_row.values()]
        for name, value in fields.items():
            if isinstance(value, Tensor) and any(value is tensor for tensor in by_output):
                records[name] += np.arange(count) * (value.nbytes // count)
        return records

    def convolve(self, x: Tensor, convolution: Convolution, runs: Runs) -> Tensor:
        out, (size, width) = self._empty(*x.shape), convolution.taps.shape
        self._reserve(recurrence.convolution_scratch_bytes(size))
        fields = vars(convolution) | _runs_fields(runs) | {"activation": ACTIVATIONS.index(convolution.activation)}
        self._launch(recurrence.CONVOLVE, len(x), out=out, x=x, x_stride=x.stride(0), width=width, size=size, **fields)
        return out

    def delta_rule(self, qkv: Tensor, strengths: Tensor, steps: Tensor, rule: DeltaRule, runs: Runs) -> Tensor:
        out, heads = self._empty(len(qkv), qkv.shape[1] - 2 * rule.key_heads * rule.key_size), steps.shape[1]
        self._reserve(recurrence.delta_scratch_bytes(rule.key_size))
        self._launch(
            recurrence.DELTA,
            len(qkv),
            out=out,
            qkv=qkv,
            strengths=strengths,
            strength_stride=strengths.stride(0),
            steps=steps,
            step_stride=steps.stride(0),
            heads=heads,
            value_size=out.shape[1] // heads,
            eps=rule.EPS,
            **vars(rule),
            **_runs_fields(runs),
        )
        return out

    def rotate_and_store(
        self, qkv: Tensor, kv_heads: int, positions: Tensor, rotation: Rotation | None, store: Store | None
    ) -> None:
        fields: dict[str, Any] = {"heads": qkv.shape[1] - 2 * kv_heads, "kv_heads": kv_heads, "head_size": qkv.shape[2]}
        if rotation:
            fields |= _rotation_fields(rotation) | {"positions": positions}
        if store:
            fields |= vars(store) | {"head_stride": store.head_stride}
        self._launch(rowwise.ROTATE, len(qkv), qkv=qkv, **fields)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, scoring: Scoring) -> Tensor:
        return self._attend(queries, keys, values, spans, scoring)

    def attend_with_mass(
        self, queries: Tensor, keys: Tensor, values: Tensor, spans: Spans, scoring: Scoring
    ) -> tuple[Tensor, Tensor]:
        log_mass = self._empty(*queries.shape[:2])
        return self._attend(queries, keys, values, spans, scoring, log_mass), log_mass

    def _attend(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        spans: Spans,
        scoring: Scoring,
        log_mass: Tensor | None = None,
    ) -> Tensor:
        tokens, heads, head_size = queries.shape
        out = self._empty(tokens, heads * head_size)
        by_distance = scoring.distance_keys if scoring.bias is None else scoring.bias
        self._reserve(attention.scratch_bytes(head_size))
        self._launch(
            attention.ATTEND,
            tokens,
            out=out,
            log_mass=log_mass,
            queries=queries,
            token_stride=queries.stride(0),
            keys=keys,
            values=values,
            head_stride=keys.stride(0),
            slot_stride=keys.stride(1),
            heads=heads,
            kv_heads=len(keys),
            head_size=head_size,
            spans=spans.table,
            count=spans.count,
            slots=spans.slots,
            reach=0 if by_distance is None else by_distance.shape[-1] // 2,
            **vars(scoring),
        )
        return out

    def take(self, x: Tensor, rows: Tensor, out: Tensor | None = None) -> Tensor:
        out = self._empty(len(rows), x.shape[1]) if out is None else out
        self._launch(rowwise.TAKE, len(rows), out=out, x=x, rows=rows.int(), width=x.shape[1])
        return out

    def top(self, x: Tensor, count: int, normalizes: bool = False) -> tuple[Tensor, Tensor]:
        values, columns = self._empty(len(x), count), self._empty(len(x), count, dtype=torch.int32)
        if count:
            fields = {"width": x.shape[1], "count": count, "normalizes": normalizes}
            self._launch(sampling.TOP, len(x), values=values, columns=columns, x=x, **fields)
        return values, columns.long()

    def sample(self, logits: Tensor, draws: Draws, history: Tensor) -> Tensor:
        rows, width = logits.shape
        out = self._empty(rows, dtype=torch.int32)
        self._reserve(sampling.scratch_bytes(width))
        self._launch(sampling.SAMPLE, rows, out=out, logits=logits, width=width, history=history, **vars(draws))
        return out

    def buckets(self, limit: int) -> list[int]:
        return [limit]  # a replay works only on the rows that are real, so one size serves all

    def span_tiles(self, group: int) -> tuple[int, ...]:
        return (32,)

    def capture(self, run: Callable[[], Result]) -> Callable[[int], Result]:
        self._capturing = program = Program()
        try:
            with OnlyViews():
                result = run()
        finally:
            self._capturing = None
        tables = program.tables(self._threads)

        def replay(rows: int, _keep_alive: object = (program, run)) -> Result:
            self._execute(*tables, rows)
            return result

        return replay

    def _launch(self, layout: np.dtype, row_count: int, **arguments: Any) -> None:
        program = self._capturing or Program()
        program.add(layout, arguments)
        if not self._capturing:
            self._execute(*program.tables(self._threads), row_count)

    def _execute(self, ops: np.ndarray, counters: np.ndarray, rows: int) -> None:
        counters.fill(0)
        self._run(ops, rows, self._threads, counters, self._scratch)

    def _empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self._capturing.empty(*shape, dtype=dtype) if self._capturing else torch.empty(shape, dtype=dtype)

    def _reserve(self, size: int) -> None:
        """Make each thread's scratch at least that many bytes."""
        if size > self._scratch.shape[1]:
            self._scratch = torch.empty((self._threads, size + -size % 4096), dtype=torch.uint8).numpy()


def _norm_fields(norm: Norm | None) -> dict[str, Any]:
    return {"gain": norm.gain, "shift": norm.bias, "centered": norm.centered, "eps": norm.eps} if norm else {}


def _rotation_fields(rotation: Rotation) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if rotation.table is not None:
        fields |= {"table": rotation.table, "turned": rotation.table.shape[1]}
    if growth := rotation.query_growth:
        fields |= {"growth_rate": growth.rate, "growth_period": growth.period}
    for role, norm in {"query": rotation.query_norm, "key": rotation.key_norm, "value": rotation.value_norm}.items():
        if norm:
            assert not norm.centered and fields.get("eps", norm.eps) == norm.eps, "heads have one kind of RMS norm"
            fields |= {f"{role}_gain": norm.gain, f"{role}_width": len(norm.gain), "eps": norm.eps}
    return fields


def _runs_fields(runs: Runs) -> dict[str, Any]:
    return vars(runs) | {"state_stride": 0 if runs.states is None else runs.states.stride(0)}
