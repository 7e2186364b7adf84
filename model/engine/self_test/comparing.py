"""Holds one call of an op against the float32 reference."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...ops.matrix import Matrix
from ...ops.operands import Embedding, Linear, Norm, Rotation, Runs, Scoring
from ...ops.reference import Ops
from .findings import Finding
from .watching import Call, Specimens, parts_of, rebuilt

# Of the largest value in a row. Rounding stays several times below these, and a wrong index or mask far above.
TOLERANCE = {torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
_ROUNDED_TWICE = 1e-3  # a few times less than rounding once would lose

REFERENCE = Ops(torch.device("cpu"), torch.float32)

_PARAMETERS = Embedding, Linear, Matrix, Norm, Rotation, Scoring  # no op writes to these
_FEW_VALUES = 16


class Poisoning(TorchFunctionMode):
    """Memory that nothing has written holds NaN, so that reading it shows."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.__name__ in ("empty", "new_empty", "empty_like") and result.is_floating_point():
            result.fill_(torch.nan)
        return result


def compare(ops: Ops, call: Call, specimens: Specimens) -> Finding:
    """Runs the call on both sides as it is, and compares its results and all that it may have written to."""
    ours = Call(call.op, rebuilt(call.arguments, lambda part: _packed(part, specimens)))
    theirs = Call(call.op, rebuilt(call.arguments, lambda part: _for_reference(part, specimens)))
    wanted = theirs.on(REFERENCE)
    with Poisoning():
        got = ours.on(ops)
    pairs = zip(_outputs(got, ours), _outputs(wanted, theirs), strict=True)
    error = max(distance(actual.cpu(), expected) for actual, expected in pairs)
    rounded = [matrix for matrix in parts_of(call.arguments, Matrix) if ops.rounds_inputs(matrix)]
    is_rounded_twice = rounded and all(matrix.is_sensitive for matrix in rounded)
    return Finding(
        call.op, error, _ROUNDED_TWICE if is_rounded_twice else TOLERANCE[precision(ops, rounded)], str(call)
    )


def precision(ops: Ops, matrices: list[Matrix]) -> torch.dtype:
    """The type whose rounding the results carry. Activations in 8 bits are about as coarse as bfloat16."""
    return torch.bfloat16 if any(map(ops.rounds_inputs, matrices)) else ops.dtype


def distance(got: Tensor, wanted: Tensor) -> float:
    """The largest error, as a share of the largest value in its row. Integers are equal, or infinitely far apart."""
    if got.shape != wanted.shape or not wanted.is_floating_point():
        return 0.0 if torch.equal(got.long(), wanted.long()) else math.inf
    if not wanted.numel():
        return 0.0
    agrees = (got == wanted.to(got.dtype)) | (got.isnan() & wanted.isnan())
    errors = (got.float() - wanted).abs_().masked_fill_(agrees, 0.0)
    scale = wanted.nan_to_num(0.0, 0.0, 0.0).abs_().amax(-1, keepdim=True)
    least = 1.0 if wanted.shape[-1] < _FEW_VALUES else 1e-30  # a few values may all be near zero by chance
    return float((errors / scale.clamp_(min=least)).nan_to_num(math.inf, math.inf).max())


def _packed(part: Any, specimens: Specimens) -> Matrix | None:
    return specimens.packed(part) if isinstance(part, Matrix) else None


def _for_reference(part: Any, specimens: Specimens, is_written: bool = True) -> Any:
    if isinstance(part, Matrix):
        return specimens.for_reference(part)
    if isinstance(part, Tensor):
        return part.to("cpu", torch.float32 if part.is_floating_point() else part.dtype, copy=is_written)
    if is_written and isinstance(part, _PARAMETERS):
        return rebuilt(part, lambda inner: _for_reference(inner, specimens, is_written=False))
    return None


def _outputs(result: Any, call: Call) -> list[Tensor]:
    """All but what an op may spoil: its residual, and the state in slot 0."""
    arguments = [
        value.states[1:] if isinstance(value, Runs) and value.states is not None else value
        for name, value in call.arguments.items()
        if name != "residual"
    ]
    return parts_of([result, arguments], Tensor, skipped=_PARAMETERS)
