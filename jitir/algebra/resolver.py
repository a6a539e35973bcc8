"""Proves integers equal, by seeing through lets and shapes and comparing canonical sums."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Sum
from jitir.ir.expr import GRID_VARS, LOADS, Buffer, Dim, Expr, Var, as_expr, cast
from jitir.ir.kernel import Kernel, Param
from jitir.ir.order import postorder
from jitir.ir.shapes import dense_strides
from jitir.ir.stmt import Alloc, Let, Stmt, View
from jitir.ir.target import DEFAULT_TARGET
from jitir.ir.types import Type, s32, u8
from jitir.ir.walk import let_value, statements
from jitir.machine.costs import CostModel
from jitir.values.ranges import ValueRanges


def declared_extent(param: Param, dim: Dim) -> Expr | None:
    extents = param.shape if dim.kind == "size" else param.strides
    return extents[dim.axis] if extents else None


class Resolver:
    """Two values are proved equal if their sums are. A variable or an extent that was read from memory equals
    only itself. A sum has level 0 if it depends on no load and no grid variable."""

    def __init__(self, ranges: ValueRanges, definitions: Mapping[Expr, Stmt | Param]) -> None:
        self.ranges, self.definitions = ranges, definitions
        self.algebra = Algebra(ranges, CostModel(DEFAULT_TARGET), share=False)
        self._extents: dict[Expr, Sum] = {}
        self.algebra.read = self._extents.get
        self._settled: set[Expr] = set()
        self.polys = self.algebra.polys
        for var in GRID_VARS:
            self.polys.define(var, 1, anchored=False)

    @classmethod
    def of_kernel(cls, kernel: Kernel, ranges: ValueRanges | None = None) -> Resolver:
        definitions: dict[Expr, Stmt | Param] = {param.symbol: param for param in kernel.params}
        definitions |= {stmt.binds: stmt for stmt in statements(kernel) if stmt.binds is not None}
        return cls(ranges or ValueRanges.of_kernel(kernel), definitions)

    def value(self, expr: Expr) -> Sum | None:
        """The true value of an integer, or None if it reads memory: two loads are never equal."""
        wrapping = self.wrapping(expr)
        return wrapping and self.algebra.exact(wrapping, expr.type)

    def wrapping(self, expr: Expr) -> Sum | None:
        """A sum that equals an integer once it has wrapped to its type, or None if that reads memory."""
        if expr.summary & LOADS:
            return None
        self._settle(expr)
        return self._lifted(expr)  # type: ignore[no-any-return]

    def equal(self, a: Expr, b: Expr) -> bool:
        value = self.value(a)
        return value is not None and value == self.value(b)

    def written(self, value: Sum, type_: Type) -> Expr:
        return self.algebra.write(value, type_)

    def resolved(self, expr: Expr) -> Expr:
        """The same integer, simplified and without the lets that can be seen through."""
        value = self.wrapping(expr)
        return expr if value is None else self.written(value, expr.type)

    def _lifted(self, expr: Expr) -> Any:
        value = self.algebra.lift(expr)
        return self.polys.atom(value) if isinstance(value, Expr) and value.type.is_int else value

    def _settle(self, root: Expr) -> None:
        """Tell the algebra about all that an expression leads to, without recursion."""
        settled, pending = self._settled, [root]
        while pending:
            node = pending[-1]
            if node in settled:
                pending.pop()
                continue
            definition, meaning = self.definitions.get(node), self._meaning(node)
            operands = definition.exprs if isinstance(definition, Stmt) else node.children
            needed = operands if meaning is None else (*operands, meaning)
            if missing := [operand for operand in needed if operand not in settled]:
                pending += missing
                continue
            settled.add(node)
            if isinstance(definition, Stmt):
                self.polys.define(node, max(map(self.polys.level, operands), default=0), anchored=True)
            if meaning is not None and not isinstance(value := self._lifted(meaning), Expr):
                (self.algebra.known if isinstance(node, Var) else self._extents)[node] = value

    def _meaning(self, node: Expr) -> Expr | None:
        """What a let or an extent stands for, unless that reads memory."""
        definition = self.definitions.get(node)
        if isinstance(definition, Let):
            meaning = let_value(definition)
        elif isinstance(node, Dim) and (extent := self._extent(node)) is not None:
            meaning = cast(s32, extent)
        else:
            return None
        return None if meaning.summary & LOADS else meaning

    def _extent(self, dim: Dim) -> Expr | None:
        buffer, definition = dim.buffer, self.definitions.get(dim.buffer)
        if isinstance(definition, Alloc):
            return as_expr(buffer.size // (buffer.elem or u8).size if dim.kind == "size" else 1)
        if isinstance(definition, View):
            extents = definition.sizes if dim.kind == "size" else definition.strides
            return as_expr((extents or dense_strides(sizes_of(buffer)))[dim.axis])
        extent = self._declared(dim)
        # Declarations may name each other in a circle.
        if extent is None or any(self._declared(node) is not None for node in postorder([extent])):
            return None
        return extent

    def _declared(self, node: Expr) -> Expr | None:
        if isinstance(node, Dim) and isinstance(param := self.definitions.get(node.buffer), Param):
            return declared_extent(param, node)
        return None


def sizes_of(buffer: Buffer) -> list[Expr]:
    return [Dim(buffer, axis) for axis in range(buffer.rank)]
