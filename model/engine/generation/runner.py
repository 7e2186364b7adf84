"""Carries steps out on the device: the trunk for every token, then the tail, the head and the sampler for the picks.

Nothing here waits for the device. Each request's tokens and KV slots live in rows of device tables, so a step can be
launched before the host has seen the token that it continues. A step that only decodes is one upload and one graph.
"""

from collections.abc import Callable
from dataclasses import fields
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...batch import Batch, Observation
from ...ops.operands import Draws
from ...ragged import ranges
from ...transformer import Transformer
from ..cache_layout import CacheLayout
from ..graphs import Graphs, Inputs, int_columns, span_table
from ..limits import Limits
from ..messages.generation import Logprobs
from .beam_step import BeamStep
from .beams import Candidates
from .encoding import Encoding
from .logprobs import LogprobReader, score_targets
from .masking import switching_off
from .memory import Memory
from .rules import apply_masks, apply_rules
from .step import DRAW, Picks, Step, Write

_TOKEN = int_columns("token_cell", "position", "adapter")
_DRAW = np.dtype(DRAW.descr + int_columns("position", "cell").descr)
_WRITE_BUCKETS = [1 << 10, 1 << 12, 1 << 14, 1 << 16]
_NO_TOKENS = np.zeros(0, dtype=np.int32)


class Outcome(NamedTuple):
    """What a step produced, in the order of its picks, its echoes and its searches."""

    tokens: np.ndarray  # those of the beams' picks mean nothing
    logprobs: dict[int, Logprobs]
    echoes: list[list[Logprobs]]
    candidates: list[Candidates]


class Runner:
    def __init__(self, model: Transformer, layout: CacheLayout, limits: Limits) -> None:
        assert model.decoder
        self._model, self._decoder, self._ops = model, model.decoder, model.ops
        ops, config, rows = model.ops, model.config, limits.rows_with_spares
        max_picks = max(rows, limits.max_draft_rows)

        self.memory = memory = Memory(ops, layout, limits)
        self._hidden = torch.zeros((limits.max_batch_tokens, config.width), dtype=ops.dtype, device=ops.device)
        self._logits = torch.empty((max_picks, config.vocab_size), device=ops.device)
        self._counting = torch.arange(limits.max_batch_tokens, dtype=torch.int32, device=ops.device)
        self._encoding = model.encoder and Encoding(model, memory, limits)
        self._advance_beams = BeamStep(ops, layout, memory, self._logits)
        self._echoed = self._hidden  # the stack's output in the last step that had echoes
        self._sampled: Tensor | None = None  # by the last `forward`, if its graph went on to the sampler

        # Every row may start a new page of each group in the same step.
        self._writes_per_row = sum(group.page_tokens for group in layout.groups if group.kind == "decoder")
        self._writes_per_row += bool(layout.state_sizes)
        self._graph_writes = ops.captures_each_size and memory.tables.numel() < 2**31
        writes = [(name, np.int32, self._writes_per_row) for name in ("places", "values") if self._graph_writes]
        decoding = np.dtype([*_DRAW.descr, *int_columns("token_cell", "adapter").descr, *writes])
        # Each attention layer puts its own table of slots in the place of these.
        lists, tiles = [memory.ids] * len(config.stacks), ops.span_tiles(model.decoder.config.largest_group)
        self._decode = Graphs(ops, self._run_decoding, ops.buckets(rows), decoding, lists, tiles[0], rows)
        self._trunk = Graphs(ops, self._run_trunk, ops.buckets(limits.max_batch_tokens), _TOKEN, lists, tiles[-1], rows)
        picking = np.dtype(_DRAW.descr + int_columns("batch_index", "token_cell", "adapter").descr)
        lists = lists if model.decoder.has_tail else []
        self._head = Graphs(ops, self._run_head, ops.buckets(max_picks), picking, lists, tiles[0], max_picks)
        buckets = _WRITE_BUCKETS if self._graph_writes and ops.buckets(rows) else []
        self._writer = Graphs(ops, self._run_writes, buckets, int_columns("places", "values"))
        self._sampler = Graphs(ops, self._run_sampler, ops.buckets(max_picks), _DRAW)

    def capture_all(self) -> None:
        for graphs in self._trunk, self._decode, self._head, self._sampler, self._writer:
            graphs.capture_all()
        if self._encoding:
            self._encoding.packed.graphs.capture_all()

    def forward(self, step: Step) -> None:
        """Launch all of a step that does not depend on a grammar."""
        self._sampled = None
        is_one_graph = step.only_decodes and step.size and not step.masked
        writes = self._places_and_values(step.writes) if step.writes else {}
        has_room = self._graph_writes and len(writes.get("places", ())) <= step.size * self._writes_per_row
        if writes and not (is_one_graph and has_room and not step.sources):
            self._write(writes)
            writes = {}
        if step.sources and self._encoding:
            self._encoding(step.sources, step.adapters)
        if not step.size:
            return
        picks = step.picks
        is_drawn_later = step.ruled or step.has_grammars  # so the graph's own draw is greedy, and not kept
        columns = {"position": picks.position} if is_drawn_later else self._draws(picks)
        if self._model.adapters:
            columns["adapter"] = step.adapters[picks.row]
        if is_one_graph:
            cells = picks.row * self.memory.stride + picks.position
            tokens = self._decode({"token_cell": cells} | columns | writes, *self._spans(step))
        else:
            tokens = self._forward_in_parts(step, columns | {"batch_index": picks.batch_index})
        self._sampled = None if is_drawn_later else tokens

    def _forward_in_parts(self, step: Step, by_pick: dict[str, np.ndarray]) -> Tensor | None:
        picks, runs, spans = step.picks, step.runs, self._spans(step)
        positions = ranges(runs.keys - runs.size, runs.size)
        by_token = {"token_cell": (runs.row * self.memory.stride).repeat(runs.size) + positions, "position": positions}
        if self._model.adapters:
            by_token["adapter"] = step.adapters[runs.row].repeat(runs.size)
        own_spans = []
        if self._decoder.has_tail:
            by_pick["token_cell"] = cells = by_token["token_cell"][picks.batch_index]
            each, first_cells = np.arange(len(cells)), cells - picks.position
            own_spans.append(span_table(each, np.ones_like(each), picks.position, first_cells, picks.position + 1))
        if not step.masked:
            self._trunk(by_token, *spans)
        if not (step.masked or step.echoes):
            return self._head(by_pick, *own_spans) if len(picks.row) else None

        batch = self._batch(self._trunk.eager_inputs(by_token, *spans), switching_off(step.masked))
        states = self._decoder(batch) if step.masked else self._decoder.tail(self._hidden[: step.size], batch)
        self._echoed = states
        if not len(picks.row):
            return None
        inputs = self._head.eager_inputs(by_pick, *own_spans)
        return self._choose(self._ops.take(states, inputs["batch_index"]), inputs)

    def pick(self, step: Step, allowed: dict[int, np.ndarray]) -> Callable[[], Outcome]:
        """Launch the rest, with the masks of the picks that have one. The result waits for the outcome."""
        beam_picks = step.searches[-1].picks.stop if step.searches else 0
        read_samples = self._sample(step, allowed) if len(step.picks.row) > beam_picks else lambda: (_NO_TOKENS, {})
        beam_reads = [self._advance_beams(searches, step.picks) for searches in step.searches]
        echo_reads = [
            score_targets(self._model, self._echoed[at:], targets, top, step.adapters.item(row), ranked=True)
            for at, targets, top, row in step.echoes
        ]
        return lambda: Outcome(*read_samples(), [read() for read in echo_reads], [read() for read in beam_reads])

    def _sample(
        self, step: Step, allowed: dict[int, np.ndarray]
    ) -> Callable[[], tuple[np.ndarray, dict[int, Logprobs]]]:
        count, tokens = len(step.picks.row), self._sampled
        reported = self._ops.upload(np.array(step.reported)) if step.reported else None
        reader = None
        if reported is not None:
            reader = LogprobReader(self._ops, self._logits[reported].log_softmax(dim=1), step.top_logprobs)
        if tokens is None:
            apply_rules(self._ops, self._logits, step.ruled, self.memory.tokens)
            if allowed:
                apply_masks(self._ops, self._logits, allowed)
            tokens = self._sampler(self._draws(step.picks))
        wait = self._ops.download(tokens)
        read_logprobs = reader.of(tokens[reported].clamp(min=0)) if reader else list
        return lambda: (wait()[0][:count], dict(zip(step.reported, read_logprobs(), strict=True)))

    def _write(self, writes: dict[str, np.ndarray]) -> None:
        if self._graph_writes:
            self._writer(writes)
        else:
            places, values = self._ops.upload(np.stack([writes["places"], writes["values"]]))
            self.memory.tables.view(-1).index_copy_(0, places, values.int())

    def _places_and_values(self, writes: list[Write]) -> dict[str, np.ndarray]:
        cells, stride = self.memory.cells, self.memory.stride
        shifts, lengths, count = [], [], 0
        for table, row, position, values in writes:
            shifts.append(table * cells + row * stride + position - count)
            lengths.append(len(values))
            count += len(values)
        places = np.array(shifts).repeat(lengths) + np.arange(count)
        return {"places": places, "values": np.concatenate([write.values for write in writes])}

    def _draws(self, picks: Picks) -> dict[str, np.ndarray]:
        cells = picks.row * self.memory.stride + picks.position + 1
        return {"position": picks.position, "cell": cells, "temperature": picks.draws}

    def _spans(self, step: Step) -> list[np.ndarray]:
        runs, stride = step.runs, self.memory.stride
        spans = [span_table(runs.first, runs.size, runs.keys - runs.size, runs.row * stride, runs.keys)]
        if runs := step.source_runs:
            spans.append(span_table(runs.first, runs.size, 0, runs.row * stride, runs.keys))
        return spans

    def _batch(self, inputs: Inputs, observer: Callable[[Observation], None] | None = None) -> Batch:
        cells, positions, memory = inputs["token_cell"], inputs["position"], self.memory
        spans, source_spans = inputs.spans[0], inputs.spans[1] if self._encoding else None
        others = {"source_spans": source_spans, "observer": observer, "adapters": inputs["adapter"]}
        # No decoder has token types, so what stands in for them is never read.
        return Batch(memory.ids, cells, positions, positions, spans, memory.cache, **others)

    def _run_writes(self, inputs: Inputs) -> None:
        self.memory.tables.view(-1).index_put_((inputs["places"],), inputs["values"])

    def _run_decoding(self, inputs: Inputs) -> Tensor:
        if self._graph_writes:
            self._run_writes(inputs)
        return self._choose(self._decoder(self._batch(inputs)), inputs)

    def _run_trunk(self, inputs: Inputs) -> None:
        states = self._decoder.trunk(self._batch(inputs))
        self._ops.take(states, self._counting[: inputs.size], out=self._hidden[: inputs.size])

    def _run_head(self, inputs: Inputs) -> Tensor:
        states = self._ops.take(self._hidden, inputs["batch_index"])
        return self._choose(self._decoder.tail(states, self._batch(inputs)) if inputs.spans else states, inputs)

    def _choose(self, states: Tensor, inputs: Inputs) -> Tensor:
        self._model.logits(states, self._logits[: inputs.size], inputs["adapter"])
        return self._run_sampler(inputs)

    def _run_sampler(self, inputs: Inputs) -> Tensor:
        draws = Draws(**{field.name: inputs[field.name] for field in fields(Draws)})
        return self._ops.sample(self._logits[: inputs.size], draws, self.memory.ids)
