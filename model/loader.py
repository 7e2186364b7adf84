"""Turns named tensors into operands on the device."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from . import positions
from .config import RelativePositions, RotaryConfig, SinusoidalPositions
from .ops.adapters import PADDING, LowRank, Terms
from .ops.matrix import Matrix
from .ops.packing import dequantize, join
from .ops.quantize import Quantization, quantize
from .ops.reference import Ops
from .parts import Parts, Shapes

SharedMatrices = dict[tuple[object, ...], Matrix]  # by the ops, the layout and the tensors' names

_HEADS, _LAST_GAIN = ("embedding.weight", "head.weight"), "decoder.final_norm.weight"
# Their errors reach the choice of a token or of an expert directly.
_SENSITIVE = (*_HEADS, "router.weight")


class Loader(Parts):
    """Reads each tensor when it is asked for, so the model is never held twice."""

    def __init__(
        self,
        tensors: Mapping[str, Tensor | Matrix],
        ops: Ops,
        max_len: int,
        quantize: Quantization | None = None,
        terms: Mapping[str, Mapping[str, LowRank]] | None = None,
        shared: SharedMatrices | None = None,
        replaced: Collection[str] = (),
    ) -> None:
        """`quantize` is for the matrices that are stored as floats, and `terms` has each adapter's, by its name.

        The models on one base have one `shared`. They use the same matrices, but for the tensors that are `replaced`.
        """
        self.ops = ops
        self.adapters = {name: number for number, name in enumerate(terms or (), 1)}
        self._tensors = tensors
        self._max_len = max_len
        self._quantization: Quantization | None = quantize
        self._terms = [{}, *(terms or {}).values()]  # by the adapter's number
        self._shared = {} if shared is None else shared
        self._replaced = set(replaced)
        self._rotary_tables: dict[tuple[RotaryConfig, int], Tensor] = {}

    def matrix(self, shapes: Shapes, gated: bool = False, lookup_only: bool = False) -> Matrix:
        known = {} if self._replaced & shapes.keys() else self._shared
        for layout in False, lookup_only:  # a table that can be multiplied can be looked up in too
            if matrix := known.get((self.ops, layout, *shapes)):
                return matrix
        weight = self._joined(shapes)
        is_sensitive = any(name.endswith(_SENSITIVE) for name in shapes)
        if self._quantization and isinstance(weight, Tensor):
            to = "int8" if is_sensitive else self._quantization
            weight = quantize(weight.to(self.ops.device), to, self._input_sizes(shapes, weight.shape[1]))
        if isinstance(weight, Matrix):
            weight = replace(weight, is_sensitive=is_sensitive)
        known[self.ops, lookup_only, *shapes] = matrix = self.ops.pack(weight, gated, lookup_only)
        return matrix

    def _input_sizes(self, shapes: Shapes, inputs: int) -> Tensor | None:
        """A head's inputs come from the last norm, so they are large where its gain is."""
        if _LAST_GAIN not in self._tensors or not any(name.endswith(_HEADS) for name in shapes):
            return None
        gain = _as_floats(self._tensors[_LAST_GAIN])
        return gain if len(gain) == inputs else None

    def terms(self, shapes: Shapes) -> tuple[Terms, ...]:
        if not any(name in terms for terms in self._terms for name in shapes):
            return ()
        return tuple(self._stacked(name, *shape) for name, shape in shapes.items())

    def has(self, name: str) -> bool:
        return name in self._tensors

    def _stacked(self, name: str, outputs: int, inputs: int) -> Terms:
        # Of no rank, and in the type that gives way to any other when they are joined.
        none = LowRank(torch.empty(0, inputs, dtype=torch.bool), torch.empty(outputs, 0, dtype=torch.bool), 0.0)
        downs, ups, scales = zip(*(terms.get(name, none) for terms in self._terms), strict=True)
        down, up, ranks = torch.cat(downs), torch.cat(ups, dim=1).T, torch.tensor([len(down) for down in downs])
        stays_narrow = down.dtype == up.dtype and down.itemsize == 2 and self.ops.dtype == torch.float32
        dtype = down.dtype if stays_narrow else self.ops.dtype
        down, up = (self.ops.place(F.pad(rows.to(dtype), (0, -rows.shape[1] % PADDING))) for rows in (down, up))
        by_rank = self._place(torch.tensor(scales).repeat_interleave(ranks))
        owners = torch.repeat_interleave(ranks).to(self.ops.device, torch.int32)
        return Terms(outputs, tuple(ranks.tolist()), down, up, by_rank, owners)

    def floats(self, shapes: Shapes) -> Tensor:
        return self._place(_as_floats(self._joined(shapes)))

    def sinusoids(self, config: SinusoidalPositions, width: int, blank_row: int | None) -> Tensor:
        table = positions.sinusoidal_table(config, config.offset + self._max_len, width)
        if blank_row is not None:
            table[blank_row] = 0
        return self._place(table)

    def rotary_table(self, config: RotaryConfig, head_size: int) -> Tensor:
        if (config, head_size) not in self._rotary_tables:
            table = positions.rotary_table(config, self._max_len, head_size)
            self._rotary_tables[config, head_size] = self._place(table)
        return self._rotary_tables[config, head_size]

    def relative_bias(self, shapes: Shapes, config: RelativePositions, causal: bool) -> Tensor:
        return self._place(positions.relative_bias_table(config, _as_floats(self._joined(shapes)), causal))

    def _joined(self, shapes: Shapes) -> Tensor | Matrix:
        return join([self._tensors[name] for name in shapes])

    def _place(self, tensor: Tensor) -> Tensor:
        return self.ops.place(tensor.float())  # always a copy: a view would keep the checkpoint's file mapped


def _as_floats(weight: Tensor | Matrix) -> Tensor:
    return dequantize(weight) if isinstance(weight, Matrix) else weight
