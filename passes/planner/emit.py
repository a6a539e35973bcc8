"""Turns steps back into statements."""

from __future__ import annotations

from typing import Any

import attrs

from jitir.algebra.canonical import Canonicalizer
from jitir.algebra.conditions import Mask
from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Expr
from jitir.ir.stmt import Alloc, For, Let, Send, Seq, Stmt, StmtGroup, Store
from jitir.passes.planner.header_writer import HeaderWriter
from jitir.passes.planner.masks import MaskShaper
from jitir.passes.planner.steps import Step


class Emitter:
    """Writes every value in full where it is used. The binder then decides what gets a let.

    A subclass that leaves some expressions as they were overrides `operand`, and sets `keeps_lets`.
    """

    keeps_lets = False

    def __init__(
        self, canon: Canonicalizer, masks: MaskShaper | None = None, headers: HeaderWriter | None = None
    ) -> None:
        self.canon, self.masks, self.headers = canon, masks, headers

    def block(self, steps: list[Step]) -> list[Stmt]:
        stmts: list[Stmt] = []
        for step in steps:
            if step.bodies:
                stmts += self._compound(step)
            elif step.values and step.values[-1] is not None and tuple(step.values) == step.stmt.exprs:
                stmts.append(step.stmt)
            elif self.keeps_lets or not step.seen_through:
                stmts += self._simple(step)
        return stmts

    def operand(self, step: Step, old: Expr, value: Any) -> Expr:
        stmt = step.stmt
        if isinstance(value, Mask) and self.masks:
            return self.masks.write(value, old.type.lanes)
        if isinstance(stmt, Store) and old is stmt.value and old is not stmt.offset and isinstance(value, Sum):
            if not self.canon.data.holds_data(stmt.buffer):
                return self.canon.writer.write_stored(value, stmt.type)
            if old.is_const:
                return old
        return self.canon.write(value, stmt.var.type if isinstance(stmt, Let | For) else old.type)

    def _simple(self, step: Step) -> list[Stmt]:
        stmt: Any = step.stmt
        before: list[Stmt] = []
        values = list(step.values)
        if isinstance(stmt, Send) and values[1] is None and self.headers:
            before, values[1] = self.headers.before_send(step)
        stmt = stmt.with_exprs([self.operand(step, old, value) for old, value in zip(stmt.exprs, values)])
        if isinstance(stmt, (Send, Store)) and self._has_idle_mask(stmt):
            stmt = attrs.evolve(stmt, mask=None)
        return [*before, stmt]

    def _has_idle_mask(self, stmt: Send | Store) -> bool:
        """A store of data keeps its form, and its fill would go with its mask."""
        if stmt.mask is None or (isinstance(stmt, Store) and stmt.fill and self.canon.data.holds_data(stmt.buffer)):
            return False
        return stmt.mask is self.canon.write(Mask(), stmt.mask.type)

    def _compound(self, step: Step) -> list[Stmt]:
        before: list[Stmt] = []
        if self.headers and step.nests:
            write = self.headers.loop if isinstance(step.stmt, For) else self.headers.branch
            before, bodies = write(step, self.block)
        else:
            bodies = [self.block(body) for body in step.bodies]
        if step.nests and all(map(_does_nothing, bodies)):
            return before
        return [*before, *(stmt.with_blocks([Seq(body) for body in bodies]) for stmt in self._simple(step))]


def _does_nothing(stmts: Any) -> bool:
    return all(isinstance(s, Let | Alloc) or (isinstance(s, StmtGroup) and _does_nothing(s.body.stmts)) for s in stmts)
