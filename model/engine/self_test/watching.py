"""Finds out which ops a model calls, and with what, by standing between it and its back end."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

from torch import Tensor

from ...ops.matrix import Matrix
from ...ops.reference import Ops

_NOT_ARITHMETIC = {"__init__", "pack", "place"}


class Call(NamedTuple):
    op: str
    arguments: dict[str, Any]

    def on(self, ops: Ops) -> Any:
        return getattr(type(ops), self.op)(ops, **self.arguments)  # from the class, so past any watcher

    def __str__(self) -> str:
        shapes = (f"{name} {list(value.shape)}" for name, value in self.arguments.items() if isinstance(value, Tensor))
        return f"{self.op} of {', '.join(shapes)}"


def outline_of(value: Any) -> Any:
    """All about a value but what its tensors hold. Calls that agree in this run the same kernels."""
    if isinstance(value, Tensor):
        return value.shape, value.dtype
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.values())
    return tuple(map(outline_of, value)) if isinstance(value, tuple | list) else value


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of nested operands. `change` gives what takes a part's place, or None to have that part looked into."""
    if (changed := change(value)) is not None:
        return changed
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: rebuilt(getattr(value, field.name), change) for field in fields(value)})
    if isinstance(value, dict):
        return {name: rebuilt(part, change) for name, part in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(rebuilt(part, change) for part in value)
    return value


def parts_of(value: Any, kind: type, skipped: tuple[type, ...] = ()) -> list[Any]:
    found = []

    def note(part: Any) -> Any:
        if isinstance(part, kind):
            found.append(part)
        return part if isinstance(part, (kind, *skipped)) else None

    rebuilt(value, note)
    return found


@contextmanager
def overriding(ops: Ops, **methods: Callable) -> Iterator[None]:
    before = dict(vars(ops))
    vars(ops).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(ops)[name]
        vars(ops).update({name: before[name] for name in methods if name in before})


@contextmanager
def watching(ops: Ops, see: Callable[[Call], None]) -> Iterator[None]:
    """Shows `see` each call of an op that the back end does in its own way, before the call runs.

    An op that is inherited from the reference is right by definition, so only the ops that it calls in turn are shown.
    """
    is_inside = False

    def watched(name: str, *positional: Any, **named: Any) -> Any:
        nonlocal is_inside
        call = Call(name, dict(zip(_parameters(name), positional, strict=False)) | named)
        if is_inside or not any(isinstance(value, Tensor) for value in call.arguments.values()):
            return call.on(ops)
        is_inside = True
        try:
            see(call)
            return call.on(ops)
        finally:
            is_inside = False

    methods = (name for name, value in vars(Ops).items() if inspect.isfunction(value))
    own = [name for name in methods if name not in _NOT_ARITHMETIC and getattr(type(ops), name) is not vars(Ops)[name]]
    with overriding(ops, **{name: partial(watched, name) for name in own}):
        yield


@cache
def _parameters(op: str) -> list[str]:
    return list(inspect.signature(vars(Ops)[op]).parameters)[1:]


class Specimens:
    """The first weight of each shape and format, both as the back end packed it and as it came.

    The reference cannot read a back end's layout, and a second copy of the model would not fit. So a check puts the
    specimen in place of any weight of its kind.
    """

    def __init__(self, *lenders: "Specimens") -> None:
        """`lenders` are those of the models that packed some of this one's matrices."""
        self._kinds: dict[int, Any] = {}  # by the id of a packed matrix
        self._firsts: dict[Any, tuple[Matrix, Matrix]] = {}
        for lender in lenders:
            self._kinds |= lender._kinds
            self._firsts |= lender._firsts

    @contextmanager
    def collecting(self, ops: Ops) -> Iterator[None]:
        def pack(weight: Any, *flags: Any, **named_flags: Any) -> Matrix:
            matrix = type(ops).pack(ops, weight, *flags, **named_flags)
            self._kinds[id(matrix)] = kind = outline_of([weight, flags, named_flags, matrix])
            if kind not in self._firsts:
                self._firsts[kind] = matrix, _on_the_host(weight)
            return matrix

        with overriding(ops, pack=pack):
            yield

    @property
    def kinds(self) -> list[Any]:
        return list(self._firsts)

    @property
    def matrices(self) -> list[Matrix]:
        return [packed for packed, _ in self._firsts.values()]

    def release(self) -> None:
        self._firsts.clear()

    def packed(self, matrix: Matrix) -> Matrix:
        return self._firsts[self._kinds[id(matrix)]][0]

    def for_reference(self, matrix: Matrix) -> Matrix:
        """Floats are rounded as the back end holds them. The reference widens them a slice at a time."""
        packed, weight = self._firsts[kind := self._kinds[id(matrix)]]
        if not weight.format:
            weight = weight.map(lambda floats: floats.to(packed.data.dtype))
            self._firsts[kind] = packed, weight
        return weight


def _on_the_host(weight: Tensor | Matrix) -> Matrix:
    return (Matrix(weight, len(weight), weight.shape[1]) if isinstance(weight, Tensor) else weight).map(Tensor.cpu)
