"""Compiles expressions to straight-line steps over a thread's list of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jitir.errors import RunError
from jitir.interp.operators import ENCODED, Operation, constant, dtype_of, identity, operation
from jitir.ir.expr import SYMBOLS, TRAPS, Apply, Binary, Cast, Dim, Expr, Imm, Load, Ptr, Symbol, Ternary
from jitir.ir.functions import OPAQUE
from jitir.ir.order import postorder
from jitir.ir.types import ptr, s32

Step = Callable[[list[Any]], None]


class Slots:
    """Gives each node a place in the list of values. Constants are evaluated once, here.

    With `one_nan`, arithmetic gives the same NaN whatever its operands, since the IR does not say which.
    """

    def __init__(self, one_nan: bool = False) -> None:
        self._one_nan = one_nan
        self.initial: list[Any] = []
        self.of: dict[Expr, int] = {}
        self._ready: set[Expr] = set()  # Nodes that need no step.
        self._steps: dict[Expr, Step] = {}

    def bind(self, symbol: Expr) -> int:
        self._ready.add(symbol)
        return self._add(symbol)

    def _add(self, node: Expr) -> int:
        self.of[node] = len(self.initial)
        self.initial.append(None)
        return self.of[node]

    def steps(self, roots: Iterable[Expr]) -> list[Step]:
        """The steps that leave the value of each root in its slot."""
        steps = []
        for node in postorder(roots, self._ready):
            if node not in self._steps:
                self._compile(node)
            if node not in self._ready:
                steps.append(self._steps[node])
        return steps

    def _compile(self, node: Expr) -> None:
        if isinstance(node, Symbol):
            raise RunError(f"{node.name} is not defined here")
        if isinstance(node, Imm):
            self.initial[self.bind(node)] = constant(node)
            return
        if isinstance(node, Apply) and (meaning := node.expanded()) is not node:
            done = set(self.steps(node.children))  # Repeating them would double the work at each nested call.
            steps = [step for step in self.steps([meaning]) if step not in done]
            step = _all_of([*steps, _step(identity, self._add(node), [self.of[meaning]])])
        else:
            function = _function(node)
            if self._one_nan and node.type.is_float and isinstance(node, Binary | Ternary):
                function = _with_one_nan(function)
            step = _step(function, self._add(node), [self.of[child] for child in node.children])
        is_opaque = isinstance(node, Apply) and node.name == OPAQUE.name  # Each sample gives it another value.
        if node.summary & (SYMBOLS | TRAPS) or is_opaque or not self._ready.issuperset(node.children):
            self._steps[node] = step
        else:
            step(self.initial)
            self._ready.add(node)


def plain_offsets(load: Load) -> range | None:
    """Those of its lanes, if it needs no check and no decoding: at a constant place in an alloc, like a header."""
    if load.summary & TRAPS or not isinstance(load.offset, Imm) or not load.stride or load.type.base in ENCODED:
        return None
    return range(load.offset.bits, load.offset.bits + load.stride * load.type.lanes, load.stride)


def _loader(load: Load) -> Operation:
    type_, stride, dtype = load.type, load.stride, dtype_of(load.type)
    if (offsets := plain_offsets(load)) is None:
        return lambda buffer, offset: buffer.load(type_, buffer.region(type_, int(offset), stride))
    if type_.lanes == 1:
        return lambda buffer, offset: buffer.memory.read(dtype, offsets)[0]
    return lambda buffer, offset: buffer.memory.read(dtype, offsets)


def _function(node: Any) -> Operation:
    if isinstance(node, Load):
        return _loader(node)
    if isinstance(node, Ptr):
        return lambda buffer, offset: buffer.moved(int(offset))
    if isinstance(node, Dim):
        return lambda buffer: np.int32(
            min((buffer.shape if node.kind == "size" else buffer.strides)[node.axis], s32.hi)
        )
    if isinstance(node, Cast) and node.a.type is ptr:
        return lambda pointer: np.uint64((pointer.memory.address + pointer.offset) % (1 << 64))
    return operation(node)


def _with_one_nan(function: Operation) -> Operation:
    def apply(*operands: Any) -> Any:
        value = function(*operands)
        return np.where(is_nan, np.nan, value)[()] if (is_nan := value != value).any() else value

    return apply


def _all_of(steps: list[Step]) -> Step:
    def run(values: list[Any]) -> None:
        for step in steps:
            step(values)

    return run


def _step(function: Operation, result: int, operands: list[int]) -> Step:
    a, b, *_ = *operands, 0, 0

    def unary(values: list[Any]) -> None:
        values[result] = function(values[a])

    def binary(values: list[Any]) -> None:
        values[result] = function(values[a], values[b])

    def general(values: list[Any]) -> None:
        values[result] = function(*[values[operand] for operand in operands])

    return unary if len(operands) == 1 else binary if len(operands) == 2 else general
