"""A weight matrix and its format. Every kind of quantized file is decoded into this, so no back end knows a file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

SUPERGROUP = 256  # the inputs that share a pair of `Matrix.multipliers`


@dataclass(frozen=True)
class Format:
    """A quantized weight is `level(code) * scale + zero`, where each `group` inputs of a row share a scale and a zero.

    An integer code is its own level if the matrix has zeros. Without them, the levels are centred on 0.
    """

    bits: int  # 4, 5, 6 or 8
    group: int
    codes: Literal["integer", "float8", "table"] = "integer"  # a table has 16 levels, and float8 is E4M3


@dataclass(frozen=True)
class Matrix:
    """A weight of [outputs, inputs]. The shapes below hold until a back end's `pack` chooses a layout of its own."""

    data: Tensor  # floats [outputs, inputs], or with a format the bytes that `packing.pack_codes` gives
    outputs: int
    inputs: int
    format: Format | None = None
    scales: Tensor | None = None  # [outputs, groups]: floats, or int8 if there are multipliers
    zeros: Tensor | None = None  # as the scales, and of their type
    multipliers: Tensor | None = None  # [outputs, 2 * supergroups], float32: of the scales and of the zeros, in turn
    table: Tensor | None = None  # [16], float32: the level of each code
    order: Tensor | None = None  # [inputs], int64: the input that each stored column multiplies, if not its own
    is_sensitive: bool = False  # one byte is too coarse for its inputs

    @property
    def center(self) -> int:
        """What is taken from a code to give its level."""
        is_centred = self.format and self.format.codes == "integer" and self.zeros is None
        return 1 << self.format.bits - 1 if self.format and is_centred else 0

    @property
    def by_row(self) -> dict[str, Tensor]:
        """The tensors that have a row for each output."""
        tensors = {name: getattr(self, name) for name in ("data", "scales", "zeros", "multipliers")}
        return {name: tensor for name, tensor in tensors.items() if tensor is not None}

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.by_row.values())

    def rows(self, index: Tensor | slice) -> Matrix:
        taken = {name: tensor[index] for name, tensor in self.by_row.items()}
        return replace(self, outputs=len(taken["data"]), **taken)

    def map(self, change: Callable[[Tensor], Tensor]) -> Matrix:
        """The matrix with each of its tensors changed, as by a move to a device."""
        tensors = self.by_row | {"table": self.table, "order": self.order}
        return replace(self, **{name: change(tensor) for name, tensor in tensors.items() if tensor is not None})
