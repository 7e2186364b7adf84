"""Lays weights out as `tile.py` reads them."""

import contextlib
import mmap

import torch
import torch.nn.functional as F
from torch import Tensor

from ..operands import Matrix
from ..quantize import GROUP, quantize
from . import tile
from .simd import LANES

KINDS = {
    torch.float32: tile.FLOAT32,
    torch.bfloat16: tile.BFLOAT16,
    torch.float16: tile.FLOAT16,
    torch.int8: tile.QUANTIZED,
}
_SLAB_BYTES = 256 << 20


class Packer:
    """Takes its memory from large slabs, in load order, so that a step reads it front to back through huge pages."""

    def __init__(self, dtype: torch.dtype | None, int8: bool) -> None:
        self._dtype = dtype
        self._int8 = int8
        self._free = torch.empty(0, dtype=torch.uint8)

    def pack(self, weight: Tensor, gated: bool, lookup_only: bool) -> Matrix:
        parts, lanes = 1 + gated, 1 if lookup_only else LANES
        if self._int8:
            values, scales = quantize(weight)
            return Matrix(
                self._panels(values, parts, lanes, GROUP), self._panels(scales, parts, lanes, 1), *weight.shape
            )
        values = weight.to(self._dtype or _narrowest_exact(weight))
        return Matrix(self._panels(values, parts, lanes, GROUP), None, *weight.shape)

    def _panels(self, matrix: Tensor, parts: int, lanes: int, multiple: int) -> Tensor:
        """[parts * outputs, inputs] -> [panels, parts, inputs, lanes], padded with zeros."""
        halves = matrix.unflatten(0, (parts, -1))
        padding = (0, -halves.shape[2] % multiple, 0, -halves.shape[1] % lanes)
        if any(padding):
            halves = F.pad(halves, padding)
        panels = halves.unflatten(1, (-1, lanes)).permute(1, 0, 3, 2)
        return self._allocate(panels.nbytes).view(matrix.dtype).view(panels.shape).copy_(panels)

    def _allocate(self, size: int) -> Tensor:
        if size > len(self._free):
            slab = mmap.mmap(-1, max(size, _SLAB_BYTES), flags=mmap.MAP_PRIVATE)  # costs nothing until it is written
            with contextlib.suppress(AttributeError, OSError):  # only Linux has them, and not every build
                slab.madvise(mmap.MADV_HUGEPAGE)
            self._free = torch.frombuffer(slab, dtype=torch.uint8)
        taken, self._free = self._free[:size], self._free[size + -size % 64 :]
        return taken


def _narrowest_exact(weight: Tensor) -> torch.dtype:
    """Many float32 checkpoints were trained in 16 bits. Holding them so changes no value, and halves the reading."""
    if weight.dtype in (torch.bfloat16, torch.float16):
        return weight.dtype
    for dtype in (torch.bfloat16, torch.float16):
        if all(torch.equal(rows.to(dtype).to(rows.dtype), rows) for rows in (weight[:1], *weight.split(1024))):
            return dtype
    return torch.float32
