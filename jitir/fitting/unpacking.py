"""Splits the vectors of a GPU thread into scalars, as a vendor's compiler sees them once it has unrolled their loops.

    x.f32x2 = data.f32x2(0) * scale        x.f32 = data.f32(0) * scale
                                           x_1.f32 = data.f32(1) * scale

The result is for the register model, and is not meant to run. It keeps what each value depends on, and drops masks,
which have registers of their own. Narrow elements lie packed in register arrays, so a word of them is one value.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from jitir.backends.lanes.moves import converted
from jitir.backends.layout import data_of, place_of
from jitir.fitting.graph import WORD
from jitir.ir.expr import FLOATS, LOADS, Apply, Binary, Cast, Expr, Imm, Load, Shuffle, Var, buffer_of, offset_of
from jitir.ir.functions import opaque
from jitir.ir.kernel import Kernel
from jitir.ir.make import lane
from jitir.ir.order import postorder
from jitir.ir.stmt import Call, Let, Send, Seq, Stmt, Store
from jitir.ir.types import u8, u32
from jitir.ir.walk import let_value


def with_vectors_unpacked(kernel: Kernel) -> Kernel:
    """The kernel must have been spread over lanes, since only then does every operation work slot by slot."""
    return kernel.with_body(_Unpacker().block(kernel.body))


def _plus(offset: Expr, more: int) -> Expr:
    return Imm(offset.type.wrap(offset.bits + more), offset.type) if isinstance(offset, Imm) else offset + more


def _cells(place: Load) -> list[Load]:
    """The register that holds each lane of an access."""
    elem = place.buffer.elem or place.type.elem
    type_ = u32 if elem.size < WORD <= place.type.size else elem
    starts = (at * place.stride // type_.size * type_.size for at in range(place.type.lanes))
    return [Load(type_, place.buffer, _plus(place.offset, start)) for start in starts]


class _Unpacker:
    def __init__(self) -> None:
        self._variables: dict[Expr, list[Expr]] = {}
        self._scalars: dict[Expr, list[Expr]] = {}  # Of the current statement's nodes.
        self._stmts: list[Stmt] = []
        self._origin: dict[str, Any] = {}

    def block(self, body: Seq) -> Seq:
        outer, self._stmts = self._stmts, []
        for stmt in body.stmts:
            self._origin, self._scalars = stmt.origin, {}
            self._statement(stmt)
        inner, self._stmts = self._stmts, outer
        return Seq(inner)

    def _statement(self, stmt: Stmt) -> None:
        if isinstance(stmt, Let):
            self._variables[stmt.var] = self._bound(stmt.var.name, self._lanes(let_value(stmt)))
        elif isinstance(stmt, Store):
            for cell, values in self._by_cell(place_of(stmt), self._lanes(stmt.value, stmt.type.lanes)).items():
                value = converted(values[0], cell.type) if len(values) == 1 else opaque("pack", cell.type, *values)
                self._stmts.append(Store(cell.buffer, cell.offset, value, **self._origin))
        elif isinstance(stmt, Send) and (data := data_of(stmt)) is not None:
            self._move(stmt, data, self._lanes(stmt.address))
        elif isinstance(stmt, Call) and stmt.writes:  # A wide access, which is taken byte by byte.
            _, registers, starts, size = list[Any](stmt.args[:4])
            offsets = [_plus(start, at) for start in self._lanes(starts) for at in range(size.bits)]
            self._move(stmt, Load(u8.x(len(offsets)), buffer_of(registers), offset_of(registers)), offsets)
        elif not isinstance(stmt, Call) or not stmt.args:  # The compiler moves arithmetic past the lanes' barrier.
            new = stmt.with_exprs([self._lanes(expr)[0] for expr in stmt.exprs])
            self._stmts.append(new.with_blocks([self.block(inner) for inner in stmt.blocks]))

    def _move(self, stmt: Stmt, data: Load, offsets: list[Expr]) -> None:
        memory = buffer_of(stmt.exprs[0])
        for cell, (offset, *_) in self._by_cell(data, offsets).items():
            place = Load(cell.type, memory, offset)
            to, source = (place, cell) if memory in stmt.writes else (cell, place)
            self._stmts.append(Store(to.buffer, to.offset, source, **self._origin))

    def _by_cell(self, place: Load, values: list[Expr]) -> dict[Load, list[Expr]]:
        found = defaultdict[Load, list[Expr]](list)
        for cell, value in zip(_cells(Load(place.type, place.buffer, self._lanes(place.offset)[0])), values):
            found[cell].append(value)
        return found

    def _bound(self, name: str, values: list[Expr]) -> list[Expr]:
        lets = [Let(Var(name, value.type), value, **self._origin) for value in values]
        self._stmts += lets
        return [let.var for let in lets]

    def _lanes(self, root: Expr, count: int = 1) -> list[Expr]:
        """A scalar is repeated `count` times."""
        for node in postorder([root], self._scalars):
            self._scalars[node] = self._split(node)
        return self._scalars[root] * (count if root.type.lanes == 1 else 1)

    def _split(self, node: Expr) -> list[Expr]:
        elem, count = node.type.elem, node.type.lanes
        if isinstance(node, Shuffle):
            return [converted(self._scalars[part][at], elem) for part, at in node.sources()]
        if isinstance(node, Load):
            cells = _cells(Load(node.type, node.buffer, self._lanes(node.offset)[0]))
            return [c if c.type is elem else opaque(f"part{at % WORD}", elem, c) for at, c in enumerate(cells)]
        if not node.children:
            return self._variables.get(node) or [lane(node, at) if count > 1 else node for at in range(count)]
        operands = zip(*(self._lanes(child, count) for child in node.children))
        if isinstance(node, Cast) and count > 1:
            return [converted(operand, elem) for (operand,) in operands]
        values = list(map(node.with_children, operands))
        # With lets, all slots take each step together, as in the source. Indices need none, since they are free.
        return (
            self._bound("t", values) if isinstance(node, Binary | Apply) and node.summary & (FLOATS | LOADS) else values
        )
