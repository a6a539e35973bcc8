"""Reads the statements of oneDNN's text with the meaning that they have there."""

from __future__ import annotations

import math
import warnings
from typing import Any

import attrs

from jitir.analysis.outline import Outline
from jitir.errors import JitirWarning, Location, ParseError
from jitir.ir.expr import Binary, Cast, Expr, Imm, Select, Shuffle, Unary, Var, cast
from jitir.ir.kernel import Kernel
from jitir.ir.ops import BITWISE, Op, is_pack, is_unpack, packed_type
from jitir.ir.order import postorder
from jitir.ir.stmt import For, Let, Send, Seq, Stmt, Store
from jitir.ir.types import Type, bool_, u16
from jitir.ir.visitor import Mutator
from jitir.onednn.meaning import meaning
from jitir.onednn.operands import Operands
from jitir.onednn.rules import FLAG_BITS, disturbed_aliases, violations
from jitir.text.parser import KernelParser


class OnednnParser(KernelParser):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._translator = _Translator()
        self._hidings: list[tuple[str, Location]] = []
        self._hides_vector: set[Expr] = set()

    def expr(self, text: str) -> Expr:
        return self._translator.mutate(super().expr(text))

    def exprs(self, text: str) -> list[Any]:
        return [None if each is None else self._translator.mutate(each) for each in super().exprs(text)]

    def let(self, var: Var, text: str) -> Stmt | None:
        """When oneDNN unrolls a loop, it can give a new variable the name of one outside."""
        outer = self.scope.get(var.name)
        if isinstance(outer, Var) and text != "(nil)" and var.name not in self.blocks[-1].shadowed:
            self._hidings.append((var.name, self.loc))
            self._hides_vector.update([var] * (outer.type.lanes > var.type.lanes))
        return super().let(var, text)

    def feed(self, line: str, loc: Location) -> None:
        super().feed(line, loc)
        if self._hides_vector and self.blocks[-1].stmts:
            self._refuse_clash(self.blocks[-1].stmts[-1])

    def _refuse_clash(self, stmt: Any) -> None:
        """oneDNN broadcasts each scalar that meets a vector. One that is not was a vector of the same name."""
        for node in postorder(stmt.exprs if isinstance(stmt, Stmt) else ()):
            if isinstance(node, Binary) and node.a.type.lanes != node.b.type.lanes:
                scalar = min(node.children, key=lambda side: side.type.lanes)
                if scalar in self._hides_vector:
                    raise ParseError(
                        f"oneDNN printed two variables as {scalar!r}, a scalar and a vector, "
                        "so this text is not what it compiled; pick a stage before unrolling",
                        self.loc,
                    )

    def finish(self) -> Kernel:
        kernel = _with_flags_and_aliases_explicit(super().finish())
        for name, loc in self._hidings[:1]:
            others = f" (as do {len(self._hidings) - 1} more)" * (len(self._hidings) > 1)
            cause = f"{name} hides an outer variable{others}; if oneDNN gave two one name, it compiled something else"
            warnings.warn(JitirWarning(f"{loc}: {cause}"), stacklevel=1)
        return kernel


class _Translator(Mutator):
    shares_answers = True

    def visit_binary(self, node: Binary) -> Expr:
        return meaning(Binary(node.op, self.mutate(node.a), self.mutate(node.b)))

    def visit_unary(self, node: Any) -> Expr:
        if isinstance(node, Unary) and isinstance(node.a, Imm) and not math.isfinite(node.a.value):
            return Imm(-node.a.value, node.type)
        return meaning(self.generic_visit(node))

    visit_ternary = visit_select = visit_unary


def _with_flags_and_aliases_explicit(kernel: Kernel) -> Kernel:
    """Also notes the rules that the kernel breaks."""
    broken = [violation.rule for violation in violations(kernel)]
    translated = {"flag-bits", *["scalar-mask"] * bool(kernel.target.simd)}
    if "alias" in broken:
        kernel = _AliasInliner(Outline(kernel)).mutate(kernel)
        broken = [violation.rule for violation in violations(kernel)]
    if translated.intersection(broken):
        kernel = _FlagSpreader(kernel.target.simd).mutate(kernel)
    return attrs.evolve(kernel, excused=tuple(sorted(set(broken) - translated)))


class _AliasInliner(Mutator):
    """A let that only names a load reads its buffer at each use."""

    shares_answers = True

    def __init__(self, outline: Outline) -> None:
        self.operands = Operands.of_lets(outline)
        disturbed = disturbed_aliases(outline, self.operands)
        for loop in disturbed:
            if isinstance(loop, For):
                raise ParseError("this loop writes to the buffer from which oneDNN reads its bound or step", loop.loc)
        self.buffers = {self.operands.of(let.var).alias_of for let in disturbed}

    def visit_let(self, let: Let) -> Stmt:
        if self.operands.of(let.var).alias_of not in self.buffers:
            return self.generic_visit(let)
        self.replace(let.var, self.mutate(let.value))
        return Seq()


class _FlagSpreader(Mutator):
    """A scalar mask is a whole flag register, of which each lane reads its own bit."""

    shares_answers = True

    def __init__(self, simd: int) -> None:
        self.operands, self.is_short = Operands(), 0 < simd < 32

    def visit_let(self, let: Let) -> Stmt:
        let = self.generic_visit(let)
        self.operands.define(let)
        return let

    def _bits(self, mask: Expr, type_: Type) -> Expr:
        if isinstance(mask, Cast) and is_unpack(mask.type, mask.a.type):
            return cast(type_, mask.a)
        if isinstance(mask, Binary) and mask.op in BITWISE:
            return Binary(mask.op, self._bits(mask.a, type_), self._bits(mask.b, type_))
        return (
            Binary(Op.XOR, self._bits(mask.a, type_), Imm(type_.hi, type_))
            if isinstance(mask, Unary)
            else Cast(type_, mask)
        )

    def _flag(self, mask: Expr, lanes: int, is_direct: bool) -> Expr | None:
        """The bits that so many lanes see, or None if they all see the mask's value."""
        if mask.type is not bool_ or mask.is_const:
            return None
        if is_direct and self.is_short and lanes > FLAG_BITS:
            return Cast(packed_type(lanes), self._bits(mask, u16))
        return self._bits(mask, packed_type(lanes)) if self.operands.of(mask).equal_bits < lanes else None

    def _spread(self, mask: Expr, lanes: int, is_direct: bool = True) -> Expr:
        flag = self._flag(mask, lanes, is_direct)
        return mask if flag is None else Cast(bool_.x(lanes), flag)

    def visit_cast(self, old: Cast) -> Expr:
        node: Any = self.generic_visit(old)
        flag = self._flag(node.a, node.type.bits, True) if is_pack(node.type, node.a.type) else None
        return node if flag is None else flag

    def visit_shuffle(self, old: Shuffle) -> Expr:
        node: Any = self.generic_visit(old)
        spread = self._spread(node.a, node.type.lanes, is_direct=False) if node.is_broadcast else node.a
        return node if spread is node.a else spread

    def visit_binary(self, old: Binary | Select) -> Expr:
        node = self.generic_visit(old)
        return node.with_children([self._spread(operand, node.type.lanes) for operand in node.children])

    visit_select = visit_binary

    def visit_store(self, old: Store | Send) -> Stmt:
        stmt: Any = self.generic_visit(old)
        lanes = stmt.message.slots if isinstance(stmt, Send) else stmt.type.lanes
        return stmt if stmt.mask is None else attrs.evolve(stmt, mask=self._spread(stmt.mask, lanes))  # type: ignore[no-any-return]

    visit_send = visit_store
