"""Lays weights out as `tile.py` and `codes.py` read them."""

import contextlib
import math
import mmap
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..matrix import Format, Matrix
from ..packing import BLOCK, dequantize
from . import codes, integers, tile
from .simd import LANES

KINDS = {
    torch.float32: tile.FLOAT32,
    torch.bfloat16: tile.BFLOAT16,
    torch.float16: tile.FLOAT16,
    torch.int8: tile.BYTES,
}
_SLAB_BYTES = 256 << 20


class Packer:
    """Takes its memory from large slabs, in load order, so that a step reads it through huge pages."""

    def __init__(self, dtype: torch.dtype | None) -> None:
        self._dtype = dtype
        self._free = torch.empty(0, dtype=torch.uint8)

    def pack(self, weight: Tensor | Matrix, gated: bool, lookup_only: bool) -> Matrix:
        parts = 1 + gated
        if isinstance(weight, Matrix):
            if _span(weight) % tile.TURN == 0 and not (lookup_only and weight.order is not None):
                return self._pack_codes(weight, parts)
            weight = dequantize(weight)  # no kernel reads groups that small
        values = weight.to(self._dtype or _narrowest_exact(weight))
        panels = _panels(values, parts, 1 if lookup_only else LANES, tile.RUN)
        planes = _planes(panels, tile.PLANES, tile.TURN)
        if values.dtype == torch.bfloat16:  # each two inputs share a word
            planes = planes.unflatten(4, (-1, 2)).transpose(5, 6)
        return Matrix(self.placed(planes), len(weight), weight.shape[1])

    def _pack_codes(self, matrix: Matrix, parts: int) -> Matrix:
        assert matrix.format
        bits, data = matrix.format.bits, matrix.data
        if bits == 8 and matrix.inputs % BLOCK:
            data = F.pad(data, (0, -matrix.inputs % BLOCK))
        rows = matrix.by_row | {"data": data.view(torch.int32)}
        panels, words = {name: _panels(rows[name], parts, LANES, 1) for name in rows}, bits // tile.PLANES
        panels["data"] = _planes(panels["data"], bits // words, words)
        # The kernels gather by indices that are floats.
        order = None if matrix.order is None else F.pad(matrix.order, (0, -matrix.inputs % tile.RUN)).float()
        return replace(matrix, order=order, **{name: self.placed(panels[name]) for name in panels})

    def placed(self, values: Tensor) -> Tensor:
        return self._allocate(values.nbytes).view(values.dtype).view(values.shape).copy_(values)

    def _allocate(self, size: int) -> Tensor:
        if size > len(self._free):
            slab = mmap.mmap(-1, max(size, _SLAB_BYTES), flags=mmap.MAP_PRIVATE)  # costs nothing until it is written
            with contextlib.suppress(AttributeError, OSError):  # only Linux has them, and not every build
                slab.madvise(mmap.MADV_HUGEPAGE)
            self._free = torch.frombuffer(slab, dtype=torch.uint8)
        taken, self._free = self._free[:size], self._free[size + -size % 64 :]
        return taken


def _panels(matrix: Tensor, parts: int, lanes: int, multiple: int) -> Tensor:
    """[parts * outputs, inputs] -> [panels, parts, inputs, lanes], padded with zeros."""
    halves = matrix.unflatten(0, (parts, -1))
    padding = (0, -halves.shape[2] % multiple, 0, -halves.shape[1] % lanes)
    if any(padding):
        halves = F.pad(halves, padding)
    return halves.unflatten(1, (-1, lanes)).permute(1, 0, 3, 2)


def _planes(panels: Tensor, count: int, together: int) -> Tensor:
    """-> [planes, panels, parts, runs, together, lanes]"""
    return panels.unflatten(2, (-1, count, together)).movedim(3, 0)


def matrix_fields(matrix: Matrix) -> dict[str, Any]:
    """How a kernel's arguments describe a packed matrix."""
    fields = {"weights": matrix.data[0], "plane_bytes": matrix.data[0].nbytes, "runs": -(-matrix.inputs // tile.RUN)}
    if not matrix.format or matrix.scales is None:
        return fields | {"kind": KINDS[matrix.data.dtype]}
    return fields | {
        **{name: getattr(matrix, name) for name in ("scales", "zeros", "multipliers", "table", "order", "center")},
        "coding": _coding(matrix.format),
        "kind": KINDS[matrix.scales.dtype],
        "groups": matrix.scales.shape[2],
        "group": matrix.format.group,
        "span": _span(matrix),
    }


def rounded_span(matrix: Matrix) -> int:
    """The inputs in a block of rounded activations, or 0 if this matrix cannot be multiplied in integers."""
    if not matrix.format:
        return 0
    block = integers.BLOCKS.get(_coding(matrix.format))
    return block if block and _span(matrix) % block == 0 else 0


def _coding(format: Format) -> int:
    return codes.CODINGS.index((format.codes, format.bits))


def _span(matrix: Matrix) -> int:
    """How many inputs in a row are sure to share their scale, in any stretch."""
    assert matrix.format
    group, padded = matrix.format.group, matrix.inputs + -matrix.inputs % tile.RUN
    return math.gcd(codes.STRETCH, padded, group if group < matrix.inputs else 0)


def _narrowest_exact(weight: Tensor) -> torch.dtype:
    """Many float32 checkpoints were trained in 16 bits. Holding them so changes no value, and halves the reading."""
    if weight.dtype in (torch.bfloat16, torch.float16):
        return weight.dtype
    for dtype in (torch.bfloat16, torch.float16):
        if all(torch.equal(rows.to(dtype).to(rows.dtype), rows) for rows in (weight[:1], *weight.split(1024))):
            return dtype
    return torch.float32
