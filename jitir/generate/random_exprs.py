"""Builds well-typed expressions from a stream of choices, in which 0 always gives the simplest result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from jitir.errors import UsageError
from jitir.ir.expr import Binary, Buffer, Cast, Expr, Imm, Load, Select, Shuffle, Ternary, Var, cast
from jitir.ir.make import broadcast, lane, maximum, vector
from jitir.ir.ops import Op, packed_type
from jitir.ir.types import Type, bool_, f32, s8, s16, s32, s64, u8, u16, u32, u64

Choose = Callable[[int], int]  # Gives a number from 0 up to, but not including, its argument.
_Item = TypeVar("_Item")

_CONTROL = ("loops", "branches", "groups", "grid")
FEATURES = frozenset({*_CONTROL, "masks", "headers", "streams", "sends_2d", "counters", "memory", "floats", "dags"})
INT_TYPES = (s32, u32, s64, u64, u16, s16, u8, s8)
_SMALL = (1, 2, 3, 0, -1, 4, 7, 8, -3, 16, 32, 38)
_STRIDES = (4, 1, 64, 2, -1, 256, 1024, -64, 58368, 175104, 1 << 20, 1 << 30, 50000)
_EXTREMES = (s32.hi, s32.lo, 1 << 30, 65535, 65536, -32769, u32.hi, 1 << 40, s64.lo, s64.hi)
_DIVISORS = (2, 4, 3, 1, 7, 16, -2)
_COMPARES = (Op.LT, Op.GE, Op.EQ, Op.LE, Op.GT, Op.NE)
_OTHER_OPS = (Op.AND, Op.SHL, Op.SHR, Op.OR, Op.XOR)
_FLOAT_OPS = (Op.MUL, Op.SUB, Op.MAX, Op.DIV)
_DAG_DEPTH = 45
_FLOATS = (1.0, 2.0**24, -(2.0**24), 0.0, -0.0, 0.1, 0.7, 1e-3, 1e5)


def known_features(features: Iterable[str]) -> frozenset[str]:
    chosen = frozenset([features] if isinstance(features, str) else features)
    if unknown := sorted(chosen - FEATURES):
        raise UsageError(f"unknown feature {unknown[0]!r}; the choices are {', '.join(sorted(FEATURES))}")
    return chosen


class ExprMaker:
    """`values` and `readable` hold what is in scope. Expressions are often made again, to give passes
    something to share."""

    def __init__(self, choose: Choose, features: Iterable[str] = FEATURES) -> None:
        self.choose, self.features = choose, known_features(features)
        self.values: list[Expr] = []
        self.readable: list[Buffer] = []
        self._habits: dict[str, int] = {}

    def pick(self, items: Sequence[_Item]) -> _Item:
        return items[self.choose(len(items))] if len(items) > 1 else items[0]

    def chance(self, one_in: int) -> bool:
        return self.choose(one_in) == one_in - 1

    def kind(self, topic: str, count: int) -> int:
        """A choice that often repeats the first one on its topic. Many faults need several of one rare thing."""
        if topic in self._habits and self.chance(3):
            return self._habits[topic] % count
        chosen = self.choose(count)
        self._habits.setdefault(topic, chosen)
        return chosen

    def _known(self, wanted: Callable[[Type], bool]) -> Expr | None:
        found = [value for value in reversed(self.values) if wanted(value.type)]
        return self.pick(found) if found else None

    def _remember(self, expr: Expr) -> Expr:
        if expr.children and self.chance(3):
            self.values.append(expr)
        return expr

    def leaf(self) -> Expr:
        """A scalar integer."""
        kind = self.choose(12)
        if kind == 11 and self.readable:
            return Load(s32, self.pick(self.readable), 4 * self.choose(2))
        known = self._known(lambda type_: type_.is_int and type_.lanes == 1) if kind < 9 else None
        return Imm(self.pick(_EXTREMES if self.chance(8) else _SMALL)) if known is None else known

    def leaf32(self) -> Expr:
        return cast(s32, self.leaf())

    def index(self, depth: int = 1) -> Expr:
        """A sum of scaled terms, as an address has."""
        total = self._term(depth)
        for _ in range(self.choose(4)):
            total = total - self._term(depth) if self.chance(6) else total + self._term(depth)
        return self._remember(total + self.pick(_SMALL) if self.choose(2) else total)

    def _term(self, depth: int) -> Expr:
        factor = self.integer(depth - 1) if depth and self.chance(4) else self.leaf()
        return factor * self.pick(_STRIDES) if self.choose(3) else factor

    def integer(self, depth: int = 2) -> Expr:
        """Any scalar integer expression."""
        kind = self.kind("integer", 16) if depth >= 0 else 0
        if kind < 2:
            return self.leaf()
        if kind < 5:
            return self.index(depth)
        a = self.integer(depth - 1)
        if kind == 15:
            made: Expr = self._beside_near_copy(a)
        elif kind == 14:
            made = Binary(self.pick((Op.MAX, Op.MIN)), a, self.leaf())
        elif kind < 7:
            divisor = Imm(self.pick(_DIVISORS)) if self.choose(4) else maximum(self.leaf32(), 1)
            made = Binary(self.pick((Op.DIV, Op.MOD, Op.DIV, Op.MOD, Op.DIV_UP)), a, divisor)
        elif kind == 7:
            made = a * self.integer(depth - 1)
        elif kind == 8 and self.choose(2):
            made = self._through_64_bits(a)
        elif kind == 8:
            made = Cast(self.pick((s64, u64, *INT_TYPES)), a + self.leaf() if self.choose(2) else a)
        elif kind == 9:
            made = Binary(
                self.pick(_OTHER_OPS),
                a,
                self.integer(depth - 1) if self.choose(2) else Imm(self.pick(_SMALL)),
            )
        elif kind == 10:
            made = Select(self.mask(1, depth - 1), a, self.leaf())
        elif kind == 11:
            made = Ternary(self.pick((Op.MAD, Op.ADD3)), a, self.leaf(), self.leaf())
        elif kind == 12:
            lanes = self._known(lambda type_: type_.is_int and type_.lanes > 1)
            made = lane(lanes, self.choose(lanes.type.lanes)) if isinstance(lanes, Var) else -a
        else:
            made = Cast(self.pick((u16, u32)), self.mask(self.pick((1, 8)), depth - 1))
        return self._remember(made)

    def _through_64_bits(self, a: Expr) -> Expr:
        """Widened, scaled and narrowed again, so that terms merge or wrap away."""
        factor = self.leaf32() * self.leaf32() if self.choose(3) else a
        narrowed = Cast(self.pick((s32, u32, s32)), Cast(s64, factor) * self.pick((100000, 1 << 32, 3)))
        return narrowed + factor + self.leaf() * 200000 if self.choose(4) else narrowed

    def _beside_near_copy(self, a: Expr) -> Expr:
        """Two nodes that a careless pass takes for one."""
        b, op = self.leaf(), self.pick((Op.SUB, Op.MUL, Op.SHL, Op.MIN, Op.AND))
        copies = (Binary(op, b, a), Binary(op, Cast(self.pick(INT_TYPES), a), b), Binary(Op.ADD, a, b))
        return Binary(op, a, b) * 3 + self.pick(copies)

    def dag(self) -> Expr:
        """Few nodes, but far too many paths to walk as a tree."""
        earlier, later = self.index(0), self.index(0)
        op = self.pick((Op.MUL, Op.ADD, Op.XOR))
        for _ in range(_DAG_DEPTH):
            earlier, later = later, Binary(op, later, earlier)
        return later

    def ramp(self, lanes: int) -> Expr:
        """A constant vector. Now and then its lanes lie in rows, as those of a tile do."""
        start, step, repeat = self.pick((0, 32, -4)), self.pick((1, 4, 8, -1, 512)), self.pick((1, 2))
        row, pitch = (self.pick((3, 4)), self.pick(_STRIDES[6:])) if self.chance(6) else (lanes, 0)
        return vector(s32.wrap(start + step * (at % row // repeat) + pitch * (at // row)) for at in range(lanes))

    def lanes(self, lanes: int, depth: int = 1) -> Expr:
        """An integer expression with that many lanes."""
        if lanes == 1:
            return self.index(depth)
        kind = self.choose(8)
        known = self._known(lambda type_: type_.is_int and type_.lanes == lanes) if kind in (3, 4) else None
        if known is not None:
            return known + broadcast(self.leaf(), lanes) if kind == 3 else known
        if kind == 5:
            return broadcast(self.index(depth), lanes)
        if kind == 6 and depth > 0:
            op = self.pick((Op.MUL, Op.DIV, Op.MOD, Op.MAX))
            other = self.leaf() if op in (Op.MUL, Op.MAX) else Imm(self.pick(_DIVISORS))
            return Binary(op, self.lanes(lanes, depth - 1), other)
        if kind == 7:
            return Shuffle((self.leaf(), self.leaf()), [at % 2 for at in range(lanes)])
        return self._remember(broadcast(self.index(depth), lanes) + self.ramp(lanes))

    def mask(self, lanes: int, depth: int = 1) -> Expr:
        kind = self.kind("mask", 14) if depth >= 0 else 0
        known = self._known(lambda type_: type_ is bool_.x(lanes)) if kind in (4, 5) else None
        if known is not None:
            return known
        if kind in (6, 7, 8):
            return self._remember(self.mask(lanes, depth - 1) & self.mask(lanes, depth - (kind < 8)))
        if kind == 9:
            return Binary(self.pick((Op.OR, Op.OR, Op.XOR)), self.mask(lanes, depth - 1), self.mask(lanes, depth - 1))
        if kind == 10:
            return -self.mask(lanes, depth - 1)
        if kind == 11 and lanes <= u32.bits:
            bits = self._known(lambda type_: type_ is packed_type(lanes))
            packed = Cast(packed_type(lanes), self.mask(self.pick((1, lanes)), depth - 1))
            return Cast(bool_.x(lanes), packed if bits is None else bits & packed if self.choose(2) else bits)
        if kind == 12 and lanes > 1:
            enabled, value = self.choose(lanes), self.mask(1, -1) if self.chance(4) else Imm(True)
            return vector(value if at < enabled else Imm(False) for at in range(lanes))
        return self._remember(self._bounds(lanes, kind))

    def _bounds(self, lanes: int, kind: int) -> Expr:
        form = self.kind("bound", 5)
        x = self.integer(1) if form == 3 else self.leaf() if form == 4 else self.leaf() * self.pick(_SMALL)
        x = x + self.leaf() if form < 2 else x // self.pick(_DIVISORS) if form == 4 else x
        limit = Imm(self.pick(_SMALL)) if self.choose(4) < 3 else self.leaf()
        common = self.pick((u32, s64)) if self.chance(8) else s64 if 64 in (x.type.bits, limit.type.bits) else s32
        x, limit = (cast(common, side) if side.type.bits >= 32 or common is u32 else side for side in (x, limit))
        x = broadcast(x, lanes)
        if lanes > 1 and self.choose(3):
            x = x + self.ramp(lanes)
        limit = broadcast(limit, lanes)
        if kind in (1, 2, 3):
            return (x >= broadcast(0, lanes)) & (x < limit)
        return Binary(self.pick(_COMPARES), x, limit)

    def real(self, depth: int = 1) -> Expr:
        """A scalar f32: mostly a sum, whose value depends on the order of its terms."""
        total = self._real_term(depth)
        for _ in range(self.pick((2, 1, 3))):
            total = Binary(self.pick(_FLOAT_OPS) if self.chance(4) else Op.ADD, total, self._real_term(depth))
        return total

    def _real_term(self, depth: int) -> Expr:
        kind = self.choose(6)
        if kind == 5 and depth > 0:
            return self.real(depth - 1)
        known = self._known(lambda type_: type_ is f32) if kind == 4 else None
        if known is not None:
            return known
        if kind < 2:
            return Imm(self.pick(_FLOATS))
        return Cast(f32, self.leaf()) * 0.3 if kind == 3 else Cast(f32, self.leaf())
