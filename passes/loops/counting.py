"""Arithmetic on a loop's counter and bounds that cannot wrap."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from jitir.algebra.conditions import ALWAYS
from jitir.analysis.outline import Outline
from jitir.ir.expr import LOADS, Expr, Imm, Space, Var, cast
from jitir.ir.make import maximum
from jitir.ir.stmt import Alloc, For, If, Let, Seq, Stmt
from jitir.ir.types import s32, s64
from jitir.ir.walk import clone, statements
from jitir.passes.declining import Declined
from jitir.values.intervals import Range


class Counting:
    """The operands of a loop, in a type that has room for `reach` steps beyond either end and for its length.

    `lets` goes first in the output. It holds the operands that read memory, which the loop evaluates only once.
    """

    def __init__(self, outline: Outline, loop: For, reach: int) -> None:
        self._loop, self._ranges, self._algebra = loop, outline.ranges, outline.algebra(share=False)
        if not self._ranges.trips(loop).hi:
            raise Declined("it never runs")
        own = loop.var.type
        init, bound, step = (self._ranges.as_type(operand, own) for operand in loop.exprs)
        margin, ends = reach * max(step.hi, 1), init.joined(bound)
        needed = Range(ends.lo - margin, ends.hi + margin).joined(
            bound.plus(init.scaled(-1)).plus(Range(-margin, margin))
        )
        types = (s32,) if outline.kernel.target.onednn else (s32, s64)
        if (type_ := next((each for each in types if needed.fits(each)), None)) is None:
            raise Declined(f"its counter might not fit {types[-1]}: declare narrower ranges for its bounds")
        self.type, self.lets = type_, list[Stmt]()
        names = ("init", "bound", "step")
        self.init, self.bound, self.step = (self._operand(cast(own, e), name) for e, name in zip(loop.exprs, names))

    def _operand(self, value: Expr, role: str) -> Expr:
        is_fixed = not value.summary & LOADS and not self._algebra.data.is_data(value)
        return self.tidy(cast(self.type, value if is_fixed else self.bind(value, role)))

    def bind(self, value: Expr, role: str) -> Expr:
        if not value.children:
            return value
        let = Let(Var(f"{self._loop.var.name}_{role}", value.type), value, **self._loop.origin)
        self._ranges.define(let)
        self.lets.append(let)
        return let.var

    def tidy(self, value: Expr) -> Expr:
        return self._algebra.write(self._algebra.lift(value), value.type)

    def steps(self, count: int) -> Expr:
        return self.tidy(self.step * Imm(count, self.type))

    def after(self, start: Expr, count: int) -> Expr:
        """The value of the counter, that many trips after it was `start`."""
        return self.tidy(start + self.steps(count))

    def end_of_rounds(self, factor: int, spare: int = 0) -> Expr:
        """The counter after as many rounds of `factor` trips as leave at least `spare` trips over."""
        length, stride = self.bound - self.init + (self.step - 1) - self.steps(spare), self.steps(factor)
        return self.bind(self.tidy(self.init + maximum(length, 0) / stride * stride), "end")

    def header(self, init: Expr, bound: Expr, step: Expr, suffix: str = "") -> For:
        """A loop that has no body yet."""
        loop = attrs.evolve(self._loop, var=Var(self._loop.var.name + suffix, self.type), body=Seq())
        loop = loop.with_exprs([init, bound, step])
        self._ranges.define(loop)
        return loop

    def trip(self, counter: Expr, body: Stmt | None = None, renamed: dict[Expr, Expr] | None = None) -> Stmt:
        """A copy of the body, or of a part of it, for that value of the counter."""
        var = self._loop.var
        value = Imm(var.type.wrap(counter.bits), var.type) if isinstance(counter, Imm) else cast(var.type, counter)
        return clone(self._loop.body if body is None else body, {var: value} | (renamed or {}))

    def loop(self, init: Expr, bound: Expr) -> list[Stmt]:
        """The trips from `init` up to `bound`."""
        header = self.header(init, bound, self.step)
        return [header.with_blocks([self.trip(header.var)])] if self._ranges.trips(header).hi else []

    def guarded(self, cond: Expr, stmts: Iterable[Stmt]) -> list[Stmt]:
        mask, body = self._algebra.lift(cond), Seq(stmts)
        if mask == self._algebra.conditions.never or not body.stmts:
            return []
        return [body if mask == ALWAYS else If(self.tidy(cond), body, **self._loop.origin)]


def require_copyable(body: Stmt) -> None:
    for stmt in statements(body):
        if isinstance(stmt, Alloc) and stmt.buffer.space is Space.SLM:
            raise Declined(f"each copy of its body would take SLM for {stmt.buffer.name}: move that alloc out of it")
