"""The device's side of beam search: one step of many searches at once, with no wait for the host."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...ops.reference import Ops
from ..cache_layout import CacheLayout
from ..graphs import Graphs, Inputs
from .beams import Candidates
from .logprobs import LogprobReader
from .memory import Memory
from .rules import apply_rules
from .step import Picks, Searches, SearchKind, slot_table

_LEAST_GENERATED = 64
_MOST_GRAPHED_SHAPES = 32  # callers choose them, and a graph is never freed


class _Shape(NamedTuple):
    """All that a graph of the step fixes, but for the number of searches."""

    kind: SearchKind
    first_pick: int
    most_generated: int  # no search has more tokens than this after its prompt
    normalizes: bool  # the logits are not log-probabilities yet


class BeamStep:
    def __init__(self, ops: Ops, layout: CacheLayout, memory: Memory, logits: Tensor) -> None:
        self._ops = ops
        self._memory = memory
        self._logits = logits
        self._scores = torch.zeros(memory.tables.shape[1], device=ops.device)  # each row's summed log-probability
        of_the_source = [slot_table(at) for at, group in enumerate(layout.groups) if group.kind == "cross"]
        inherited = [table for table in range(len(memory.tables)) if table not in of_the_source]
        self._table_starts = ops.upload(np.array(inherited) * memory.cells)[:, None, None]
        self._graphs: dict[_Shape, Graphs[Tensor]] = {}

    def __call__(self, searches: Searches, picks: Picks) -> Callable[[], Candidates]:
        """Extend the searches, and reorder their rows."""
        kind, logits, reader = searches.kind, self._logits[searches.picks], None
        is_eager_first = bool(searches.ruled) or searches.top_logprobs is not None
        if is_eager_first:
            logits.copy_(logits.log_softmax(dim=1))
            if searches.top_logprobs is not None:
                reader = LogprobReader(self._ops, logits.clone(), searches.top_logprobs)
            apply_rules(self._ops, logits, searches.ruled, self._memory.tokens)

        positions, prompts = picks.position[searches.picks][:: kind.width], searches.prompt_lengths
        most_generated = max(1 << int((positions - prompts).max()).bit_length(), _LEAST_GENERATED)
        shape = _Shape(kind, searches.picks.start, most_generated, normalizes=kind.renormalize or not is_eager_first)
        columns = {"position": positions, "prompt_length": prompts, "rows": picks.row[searches.picks]}
        packed, count = self._graphs_for(shape)(columns), 2 * kind.width
        wait, wait_for_logprobs = self._ops.download(packed), None
        if reader:
            parents, tokens = packed[: len(prompts), count:-1].long().chunk(2, dim=1)
            wait_for_logprobs = reader.of_groups(parents, tokens)

        def read() -> Candidates:
            array = wait()[0][: len(prompts)]
            scores, links = array[:, :count].view(np.float32), array[:, count:-1].reshape(-1, 2, count)
            return Candidates(scores, links, array[:, -1].tolist(), wait_for_logprobs and wait_for_logprobs())

        return read

    def _graphs_for(self, shape: _Shape) -> Graphs[Tensor]:
        if shape in self._graphs:
            return self._graphs[shape]
        ops, kind = self._ops, shape.kind
        is_kept = shape.first_pick == 0 and len(self._graphs) < _MOST_GRAPHED_SHAPES
        buckets = ops.buckets(len(self._logits) // kind.width) if is_kept and ops.captures_each_size else []
        columns = np.dtype([("position", np.int32), ("prompt_length", np.int32), ("rows", np.int32, kind.width)])
        graphs = Graphs(ops, partial(self._run, shape, ops.upload(np.array(kind.stop_ids or [-1]))), buckets, columns)
        if is_kept:
            self._graphs[shape] = graphs
        return graphs

    def _run(self, shape: _Shape, stop_ids: Tensor, inputs: Inputs) -> Tensor:
        """[searches, 6 * width + 1] in int32: the fields of `Candidates`, for one download."""
        width, device = shape.kind.width, self._ops.device
        rows, position, prompt_length = (inputs[name].long() for name in ("rows", "position", "prompt_length"))
        rows, position, prompt_length = rows.view(-1, width), position[:, None], prompt_length[:, None]
        logits = self._logits[shape.first_pick :][: rows.numel()]
        # Enough that a full set of beams is left even if every beam ends on every stop id.
        count = width * min(max(2, 1 + len(shape.kind.stop_ids)), logits.shape[1])
        per_beam = min(count, logits.shape[1])

        # The beams start out equal, so only the first may compete. One at minus infinity only fills its row.
        head_start = torch.where(torch.arange(width, device=device) > 0, -torch.inf, 0.0)
        so_far = torch.where(position < prompt_length, head_start, self._scores[rows])
        gains, tokens = self._ops.top(logits, per_beam, shape.normalizes)
        totals, places = (gains + so_far.view(-1, 1)).view(len(rows), -1).topk(count)  # [searches, candidates]
        parents, tokens = places // per_beam, tokens.view(len(rows), -1).gather(1, places)
        stops = (tokens[:, :, None] == stop_ids).any(dim=2)
        surviving_totals, survivors = totals.masked_fill(stops, -torch.inf).topk(width)  # [searches, width]
        surviving_parents, surviving_tokens = parents.gather(1, survivors), tokens.gather(1, survivors)

        # A beam takes over its parent's tokens and slots since the prompt, and keeps its own slots for what is to come.
        since_prompt = (prompt_length + torch.arange(shape.most_generated, device=device)).minimum(position)[:, None]
        starts, cells = rows * self._memory.stride, self._memory.tables.view(-1)
        own, inherited = (
            self._table_starts + (first[:, :, None] + since_prompt).flatten(0, 1)
            for first in (starts, starts.gather(1, surviving_parents))
        )
        cells[own] = cells[inherited]
        self._memory.ids[starts + position + 1] = surviving_tokens.int()
        self._scores[rows] = surviving_totals

        eventful = stops[:, :width].any(dim=1, keepdim=True) | ~surviving_totals[:, :1].isfinite()
        scores = torch.cat([totals[:, :width], surviving_totals], 1).view(torch.int32)
        links = torch.cat([parents[:, :width], surviving_parents, tokens[:, :width], surviving_tokens], 1)
        return torch.cat([scores, links.int(), eventful.int()], 1)
