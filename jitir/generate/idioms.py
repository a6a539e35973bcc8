"""Builds and varies small kernels of what rewrites look for.

A rewrite waits for a coincidence: an operand that stands twice, constants that divide each other, an operation
beside its inverse, a store before a load of the same place. Independent choices almost never give one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from jitir.errors import IRTypeError
from jitir.generate.random_exprs import FEATURES, INT_TYPES, Choose, ExprMaker
from jitir.ir.expr import (
    Apply,
    Binary,
    Buffer,
    Cast,
    Expr,
    Imm,
    Load,
    Operand,
    Select,
    Shuffle,
    Space,
    Ternary,
    Var,
    cast,
)
from jitir.ir.kernel import Kernel, Param
from jitir.ir.make import broadcast, vector
from jitir.ir.math import FUNCTIONS
from jitir.ir.ops import COMPARES, Op
from jitir.ir.order import postorder
from jitir.ir.stmt import Alloc, Call, For, If, Let, Seq, Stmt, Store
from jitir.ir.types import Type, bf16, bool_, f16, f32, f64, ptr, s32, s64, u32
from jitir.ir.visitor import Mutator
from jitir.ir.walk import clone, free_vars, statements

OUT, SRC, DATA = Buffer("out", 0, Space.GLOBAL), Buffer("src", 0, Space.GLOBAL), Buffer("data", 128)

_COMPARES = tuple(op for op in Op if op in COMPARES)
_ON_FLOATS = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX)
_ON_INTEGERS = (*_ON_FLOATS, Op.MOD, Op.SHL, Op.SHR, Op.AND, Op.OR, Op.XOR, Op.DIV_UP)
_ON_MASKS = (Op.AND, Op.OR, Op.XOR)
_PAIRS = ((Op.ADD, Op.SUB), (Op.MUL, Op.DIV), (Op.SHL, Op.SHR), (Op.MIN, Op.MAX), (Op.AND, Op.OR), (Op.MOD, Op.MUL))
_INVERSE = {a: b for pair in reversed(_PAIRS) for a, b in (pair[::-1], pair)}
_INTEGERS = (1, 0, 2, -1, 3, 4, 8, -2, 5, 6, 7, 12, 16, -4, 255, 256)
_FLOATS = (1.0, 0.0, -0.0, -1.0, 2.0, 0.5, 3.0, 0.1, 10.0, 2.0**24, math.inf, -math.inf, math.nan)
# By the first letter of a variable.
_RANGES = {"x": None, "y": None, "z": None, "w": None, "i": (-3, 4), "p": (0, 100)}
_LANES = 4


@cache
def _variable(letter: str, type_: Type) -> Var:
    return Var(f"{letter}_{type_}", type_)


def small_kernel(stmts: Iterable[Stmt]) -> Kernel:
    """The statements, with the parameters and registers that they use."""
    body = Seq(stmts)
    used = free_vars(body)
    params = [Param(symbol) for symbol in (OUT, SRC) if symbol in used]
    for var in (symbol for symbol in used if isinstance(symbol, Var)):
        bounds = _RANGES.get(var.name[0]) if var.type.is_int else None
        params.append(Param(var, bounds and (max(bounds[0], var.type.lo), bounds[1])))
    return Kernel("idioms", params, [Alloc(DATA), body] if DATA in used else body)


class _Changer(Mutator):
    """Replaces one statement, or some expressions. A loop keeps its bounds, so that it stays short."""

    shares_answers = True

    def __init__(self, old: Stmt | None = None, new: Iterable[Stmt] = ()) -> None:
        self.old, self.new = old, Seq(new)

    def generic_visit(self, node: Any) -> Any:
        if node is self.old:
            self.old = None  # One statement may stand in several places.
            return self.new
        if isinstance(node, Let) and (value := self.mutate(node.value)).type is not node.var.type:
            self.replace(node.var, var := Var("v", value.type))
            return Let(var, value)
        return node.with_blocks([self.mutate(node.body)]) if isinstance(node, For) else super().generic_visit(node)


def _with_exprs(body: Seq, changes: Iterable[tuple[Expr, Expr]]) -> Seq:
    changer = _Changer()
    for old, new in changes:
        changer.replace(old, new)
    return Seq([changer.mutate(body)])


def _values_in(body: Seq) -> list[Expr]:
    return [
        node for node in postorder(expr for stmt in statements(body) for expr in stmt.exprs) if node.type is not ptr
    ]


def more_general(body: Seq) -> Iterator[Seq]:
    """One value alone, a statement fewer, or a new input in place of a value or of one use of it."""
    nodes = _values_in(body)
    yield from (Seq([Call("use", [node])]) for node in nodes if node.children)
    yield from (Seq([_Changer(stmt, stmt.blocks[:1]).mutate(body)]) for stmt in statements(body))

    def new_input(type_: Type) -> list[Var]:
        letters = "" if type_.is_bool or type_.lanes > 1 or type_ is ptr else "xyzw"
        return [var for letter in letters if (var := _variable(letter, type_)) not in nodes][:1]

    for node in reversed(nodes):
        parts = node.children
        with suppress(IRTypeError):
            others = [*new_input(node.type), *(part for part in parts if part.type is node.type)]
            yield from (_with_exprs(body, [(node, other)]) for other in others)
            for at, var in ((at, var) for at, part in enumerate(parts) for var in new_input(part.type)):
                yield _with_exprs(body, [(node, node.with_children([*parts[:at], var, *parts[at + 1 :]]))])


def observed(body: Stmt) -> Seq:
    """It ends by showing its lets and registers, so that no wrong value goes unseen."""
    stmts = Seq([body]).stmts
    shown: list[Expr] = [stmt.var for stmt in stmts if isinstance(stmt, Let)]
    shown += [DATA] * (DATA in free_vars(body))
    return Seq([body, Call("use", shown)] if shown else [body])


class IdiomMaker(ExprMaker):
    """`values` holds what has been made, to be used again. `hints` are the names and numbers in the code under
    test: it prefers those operators, functions and constants. A change that does not fit raises `IRTypeError`."""

    def __init__(self, choose: Choose, features: Iterable[str] = FEATURES, hints: Collection[object] = ()) -> None:
        super().__init__(choose, features)
        self._hints = hints
        self._numbers = [hint for hint in hints if isinstance(hint, int | float)]
        floats = (f32, f32, f32, f16, bf16, f64) if "floats" in self.features else ()
        self._types = (s32, s32, s32, u32, s64, *INT_TYPES, *floats)

    def changed(self, body: Seq) -> Seq:
        """With one change, which refers to what the statements hold. It may use a symbol outside its scope."""
        stmts = list(statements(body))
        nodes = _values_in(body)
        self.values = nodes + [Load(stmt.type, stmt.buffer, stmt.offset) for stmt in stmts if isinstance(stmt, Store)]
        if not stmts:
            return Seq(self.statement())
        kind, stmt = self.choose(16), self.pick(stmts)
        if kind < 13 and nodes:
            node = self.pick(nodes)
            if kind < 2:
                return _with_exprs(body, self._retyped(node.type, nodes))
            if kind < 4:  # Two leaves become one.
                leaves = [each for each in nodes if not each.children]
                node = self.pick(leaves)
                return _with_exprs(body, [(node, self.pick([each for each in leaves if type(each) is type(node)]))])
            if kind == 4 and len(stmts) > 1 and "memory" in self.features and not node.type.is_bool:
                return self._changing(body, node, stmt)
            return _with_exprs(body, [(node, self._varied(node))])
        return Seq([_Changer(stmt, self._beside(stmt)).mutate(body)])

    def _changing(self, body: Seq, node: Expr, stmt: Stmt) -> Seq:
        """The value comes from memory, which changes beside this statement."""
        load = Load(node.type, *self._place())
        store = Store(load.buffer, load.offset, cast(load.type, self.pick((load + 1, self._operand(load.type, 0)))))
        body = Seq([_Changer(stmt, self.pick(([stmt, store], [store, stmt]))).mutate(body)])
        return _with_exprs(body, [(node, load)])

    def _beside(self, stmt: Stmt) -> Sequence[Stmt]:
        kind = self.choose(7)
        if kind < 2:
            return [stmt, *self.statement()] if kind else [*self.statement(), stmt]
        if kind < 4:
            return [stmt, self.changed(Seq([clone(stmt)])) if kind == 2 else clone(stmt)]
        if kind == 4:
            return stmt.blocks[:1]
        if kind == 5 and isinstance(stmt, For):
            return [For(stmt.var, *self._counting(), stmt.body)]
        return [self.enclosing(lambda: [stmt])]

    def _operator(self, ops: Sequence[Op]) -> Op:
        hinted = [op for op in ops if op.name in self._hints]
        return self.pick(hinted if hinted and self.choose(2) else ops)

    def constant(self, type_: Type) -> Expr:
        """Often one that is related to an earlier one."""
        type_, kind = type_.elem, self.choose(8)
        if type_.is_bool:
            return Imm(bool(kind % 2))
        earlier = [node.value for node in self.values if isinstance(node, Imm) and math.isfinite(node.value)]
        value: float = self.pick(_FLOATS if type_.is_float else _INTEGERS)
        if kind in (3, 4, 5) and earlier:
            c = self.pick(earlier)
            value = self.pick((c, c + 1, c - 1, -c, c * 2, c * 3, c * self.pick(earlier), c / 2, 1 / (c or 1)))
            value = self.pick((value, value, 2 ** (int(c) % 32), type_.bits - c))
        elif kind == 6 and self._numbers:
            value = self.pick(self._numbers)
        elif kind == 7 and type_.is_int:
            power = 1 << self.choose(type_.bits)
            value = self.pick((power, power - 1, type_.lo, type_.hi, type_.bits, type_.bits - 1))
        if type_.is_float or not math.isfinite(value):
            return Imm(float(value), type_) if type_.is_float else Imm(type_.hi, type_)
        fits = s32.lo <= value <= s32.hi and self.choose(2)  # As a literal has it.
        return Imm(int(value)) if fits else Imm(type_.wrap(int(value)), type_)

    def expression(self, type_: Type, depth: int) -> Expr:
        """Of that type, or of what arithmetic makes of it."""
        known = self._known(lambda other: other is type_) if self.choose(5) < 2 else None
        if known is not None:
            return known
        if type_.is_bool and (depth < 2 or self.choose(2)):
            compared = self.pick(
                [*(value.type.elem for value in self.values[-3:] if not value.type.is_bool), self._type()]
            )
            made = self._binary(self._operator(_COMPARES), self.expression(compared, depth - 1), depth - 1)
        elif depth > 0 and not self.chance(5):
            made = self.around(self.expression(type_, depth - 1), depth - 1)
        elif "memory" in self.features and self.chance(12) and not type_.is_bool:
            made = Load(type_, *self._place())
        else:
            made = _variable(self.pick("xxxyyzip"), type_.elem)
        self.values.append(made)
        return made

    def _type(self) -> Type:
        return self.pick(self._types)

    def _operand(self, type_: Type, depth: int) -> Expr:
        if self.choose(2) and not (type_.is_bool and self.choose(4)):
            self.values.append(self.constant(type_))
            return self.values[-1]
        return self.expression(type_, depth - self.choose(2))

    def _binary(self, op: Op, a: Expr, depth: int) -> Expr:
        b = self._operand(a.type, depth)
        return Binary(op, b, a) if self.chance(5) else Binary(op, a, b)

    def around(self, a: Expr, depth: int = 1) -> Expr:
        """An operation on `a`."""
        type_, kind = a.type, self.choose(16)
        ops = _ON_MASKS if type_.is_bool else _ON_FLOATS if type_.is_float else _ON_INTEGERS
        if kind in (7, 8) and isinstance(a, Binary) and a.op in ops:
            return Binary(self.pick((_INVERSE.get(a.op, a.op), a.op)), a, self.pick((a.b, a.b, a.a)))
        if kind == 9 and isinstance(a, Binary):  # As in a * c + b * c.
            twin = self.pick((Binary(a.op, self._operand(a.a.type, 0), a.b), self._binary(a.op, a.a, 0)))
            return Binary(self._operator(ops), a, twin)
        if kind == 10 or (type_.is_bool and kind > 11):
            return -a
        if kind == 11:
            b = self._operand(type_, depth)
            by_arms = not type_.is_bool and self.choose(2)
            cond = Binary(self._operator(_COMPARES), a, b) if by_arms else self.expression(bool_, depth)
            return Select(cond, a, b) if self.choose(2) else Select(cond, b, a)
        if kind in (12, 13):
            converted = Cast(self._type().x(type_.lanes), a)
            return Cast(type_, converted) if kind == 12 else converted
        if kind == 14 and type_.is_float and self.choose(2):
            name = self.pick([name for name in FUNCTIONS if name in self._hints] or list(FUNCTIONS))
            return Apply(name, [a, *(self._operand(type_, 0) for _ in range({"pow": 1, "fma": 2}.get(name, 0)))])
        if kind == 14:
            return Ternary(self._operator((Op.MAD, Op.ADD3)), a, self._operand(type_, 0), self._operand(type_, 0))
        if kind in (0, 1, 15) and type_.lanes > 1:
            return Shuffle([a], [self.choose(type_.lanes) for _ in range(type_.lanes if kind < 2 else 1)])
        if kind == 15 and self.choose(2):
            return broadcast(a, _LANES) if self.choose(2) else vector([a, *(self._operand(type_, 0) for _ in "123")])
        return self._binary(self._operator(ops), a, depth)

    def _varied(self, node: Expr) -> Expr:
        """Something that might stand in its place, and is mostly much like it."""
        kind, parts = self.choose(10), list(node.children)
        if isinstance(node, Imm) and kind < 8:
            return self.constant(node.type)
        if kind < 2 and isinstance(node, Binary):
            ops = _COMPARES if node.op in COMPARES else _ON_FLOATS if node.type.is_float else _ON_INTEGERS
            return Binary(self._operator(ops), node.a, node.b) if kind else Binary(node.op, node.b, node.a)
        if kind < 2 and isinstance(node, Cast):
            return Cast(self._type().x(node.type.lanes), node.a)
        if kind < 8 and parts and all(part.type is not ptr for part in parts):
            at, sibling = self.choose(len(parts)), self.pick(parts)
            if kind < 5:
                parts[at] = sibling if kind == 2 else self._operand(parts[at].type, self.choose(3))
            else:  # Other uses of the operand stay as they are.
                parts[at] = self._varied(sibling if kind == 5 else parts[at])
            return node.with_children(parts)
        return self.around(node) if self.choose(2) else self._operand(node.type, self.choose(3))

    def _retyped(self, old: Type, nodes: Iterable[Expr]) -> Iterator[tuple[Expr, Expr]]:
        """The same expressions in another type. A rewrite that is right for one is often wrong for the next."""
        new = self._type()
        for node in nodes:
            if isinstance(node, Imm) and node.type in (old, s32) and math.isfinite(node.value):
                yield node, Imm(float(node.value) if new.is_float else new.wrap(int(node.value)), new)
            elif isinstance(node, Var) and node.type is old and node.name[0] in _RANGES:
                yield node, _variable(node.name[0], new)
            elif isinstance(node, Load) and node.type is old:
                yield node, Load(new, node.buffer, node.offset)

    def _place(self) -> tuple[Buffer, Expr]:
        places = [(node.buffer, node.offset) for node in self.values if isinstance(node, Load)]
        if places and self.choose(2):
            return self.pick(places)
        offset = self.pick((Imm(0), Imm(0), Imm(4), Imm(2), Imm(8), (_variable(self.pick("xy"), s32) & 1) * 4))
        return self.pick((OUT, DATA, DATA, SRC)), offset

    def statement(self, depth: int = 1) -> list[Stmt]:
        """Mostly one that only shows a value."""
        kind = self.choose(12)
        type_ = self.pick((bool_, *[self._type()] * 3)) if kind < 7 else self.pick((s32, s32, self._type()))
        if kind in (7, 8) and "memory" in self.features:
            (buffer, offset), value = self._place(), cast(type_, self._operand(type_, 1))
            mask = self.expression(bool_, 1) if "masks" in self.features and self.chance(4) else None
            self.values.append(load := Load(type_, buffer, offset))
            after = self.statement(0) if depth and self.choose(2) else []
            return [Store(buffer, offset, value, mask=mask), *after, *[Call("use", [load])] * self.choose(2)]
        if kind == 9:
            value = self.expression(type_, 2)
            self.values += [var := Var("v", value.type)] * 2
            return [Let(var, value), *self.statement(0), Call("use", [self.around(var, 0)])]
        if kind > 9 and depth:
            return [self.enclosing(lambda: self.statement(depth - 1))]
        if kind == 6 and "memory" in self.features and self.choose(2):
            return [self.pick((Call("barrier"), Call("update", [DATA])))]
        return [Call("use", [self.expression(type_, 1 + self.choose(3))])]

    def _counting(self) -> tuple[Operand, Operand, Operand]:
        ends: list[Operand] = [0, 1, _variable("i", s32)]
        return self.pick([0, -2, *ends]), self.pick([*ends, 2, 3, 4, 5, ends[-1]]), self.pick((1, 1, 2, 3))

    def enclosing(self, body: Callable[[], Sequence[Stmt]]) -> Stmt:
        """A loop of few trips or none, or a branch."""
        known, kind = len(self.values), self.choose(4)
        made: Stmt
        if kind < 2 and "loops" in self.features:
            self.values += [counter := Var("k", s32)] * 2
            made = For(counter, *self._counting(), body())
        elif "branches" in self.features:
            cond = self.expression(bool_, 1)
            known = len(self.values)
            made = If(cond, body(), self.statement(0) if kind == 3 else ())
        else:
            made = Seq(body())
        del self.values[known:]
        return made
