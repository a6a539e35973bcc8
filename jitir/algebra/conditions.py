"""Masks as conjunctions of bounds on sums."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from jitir.algebra.logic import MAX_ATOMS, Formula, leaves, simplified
from jitir.algebra.polynomials import Poly, Polynomials, Sum
from jitir.algebra.sum_writer import SumWriter
from jitir.ir.expr import FALSE, TRUE, Binary, Cast, Expr, Imm, Unary, cast
from jitir.ir.make import broadcast, vector
from jitir.ir.ops import COMPARES, Op, packed_type
from jitir.ir.types import Type, bool_, s32, s64, u32, u64
from jitir.values.intervals import Range, point
from jitir.values.levels import VOLATILE
from jitir.values.ranges import compared

MAX_CONDITIONS = 16
_MAX_PACKED_LANES = 32
_WITHOUT_ONE = {Op.LT: Op.LE, Op.GE: Op.GT, Op.LE: Op.LT, Op.GT: Op.GE}  # `a < b + 1` is `a <= b`, and so on.


class Cond(NamedTuple):
    """`lo <= poly <= hi`, with None for a side that always holds. A bool atom counts as 0 or 1."""

    poly: Poly
    lo: int | None
    hi: int | None

    @property
    def opaque(self) -> Expr | None:
        atom = self.poly.atom
        return atom if atom is not None and atom.type.is_bool else None


class Mask(tuple[Cond, ...]):
    """Holds where all of its conditions do. They are in loop order."""

    @property
    def level(self) -> int:
        return self[-1].poly.level if self else 0

    @property
    def lanes(self) -> int:
        return max((cond.poly.lanes for cond in self), default=1)


ALWAYS = Mask()


class Conditions:
    def __init__(self, polys: Polynomials, writer: SumWriter) -> None:
        self.polys, self.writer = polys, writer
        self.never = Mask([Cond(polys.nothing, 1, None)])
        self.quotients: dict[Expr | None, tuple[Sum, int]] = {}  # Atoms that are a sum divided by a constant.
        self.unsplit: set[Poly] = set()  # Sums that stay on one side of a compare, so that several can share them.
        self.facts: dict[Poly, Range] = {}
        self.scope = 0  # A number for the guards in force.
        self._scopes: dict[tuple[int, Mask, bool], tuple[int, dict[Poly, Range]]] = {}
        self._formulas: dict[Expr | None, Formula] = {}

    @contextmanager
    def assuming(self, mask: Mask, per_lane: bool = False) -> Iterator[None]:
        """Inside a guard, its conditions narrow the ranges. Use `Algebra.assuming`, which calls this."""
        outer, key = (self.scope, self.facts), (self.scope, mask, per_lane)
        if key in self._scopes:
            self.scope, self.facts = self._scopes[key]
        elif mask:
            self.scope, self.facts = self._scopes[key] = len(self._scopes) + 1, dict(self.facts)
            for poly, lo, hi in mask:
                values = self.range(Sum(poly))
                known = values.clipped(values.lo if lo is None else lo, values.hi if hi is None else hi)
                if known and poly.level < VOLATILE:
                    self.facts[poly] = known
                    self.facts[self.polys.scale(Sum(poly), -1).poly] = known.scaled(-1)
        yield
        self.scope, self.facts = outer

    def range(self, value: Sum) -> Range:
        """The range here, which guards may have narrowed."""
        poly, facts = value.poly, self.facts
        if not facts or not poly.terms:
            return value.range
        values = Sum(self.polys.of_terms((), poly.ramp)).range if poly.ramp else point(0)
        for monomial, coefficient in poly.terms:
            known = facts.get(self.polys.alone(monomial), monomial.range)
            values = values.plus(known.scaled(coefficient))
        if poly in facts:
            values = values.clipped(*facts[poly][:2]) or values
        return values.shifted(value.const)

    def of_atom(self, expr: Expr) -> Mask:
        return self.within(self.polys.atom(expr), 1, None)

    def of_lanes(self, lanes: Iterable[int]) -> Mask:
        return self.of_atom(vector(Imm(bool(lane)) for lane in lanes))

    def compare(self, op: Op, a: Sum, b: Sum, type_: Type) -> Mask:
        """Both sums are the true values of operands of that type."""
        difference = self.polys.subtract(a, b)
        truth = compared(op, self.range(difference))
        if truth.lo == truth.hi:
            return ALWAYS if truth.lo else self.never
        room, values = s64 if type_.bits == 64 else s32, difference.poly.range
        if difference.poly.terms and difference.poly.terms[0][1] < 0:
            values = values.scaled(-1)  # As `within` will turn it.
        if not values.fits(room):
            lanes = max(a.poly.lanes, b.poly.lanes)
            return self.of_atom(Binary(op, *(self.writer.write(side, type_.x(lanes)) for side in (a, b))))
        if op is Op.NE:
            return self.negated(self.within(difference, 0, 0))
        bounds = {Op.LT: (None, -1), Op.LE: (None, 0), Op.GT: (1, None), Op.GE: (0, None), Op.EQ: (0, 0)}
        return self.within(difference, *bounds[op])

    def within(self, value: Sum, lo: int | None, hi: int | None) -> Mask:
        while True:  # Not recursion, since a chain of quotients may be as long as the kernel.
            poly, values = value.poly, self.range(value)
            wanted = values.clipped(values.lo if lo is None else lo, values.hi if hi is None else hi)
            if wanted is None or wanted == values:
                return self.never if wanted is None else ALWAYS
            least, most = wanted.lo - value.const, wanted.hi - value.const
            lo, hi = least if wanted.lo > values.lo else None, most if wanted.hi < values.hi else None
            if not poly.terms:
                return self.of_lanes(least <= lane <= most for lane in poly.ramp)
            if poly.ramp and self._lanes_agree(scalar := Sum(self.polys.of_terms(poly.terms)), poly.ramp, least, most):
                value = scalar
                continue
            # Equal conditions must look alike, but not at the price of a ramp that only this one uses.
            by = (1 if poly.ramp else poly.content) * (1 if poly.terms[0][1] > 0 else -1)
            if by != 1:
                lo, hi = (hi, lo) if by < 0 else (lo, hi)
                value, lo, hi = Sum(self.polys.divide(poly, by)), lo and -(-lo // by), hi and hi // by
                continue
            dividend, divisor = self.quotients.get(poly.atom, (None, 1))
            if dividend is None or not dividend.poly.range.fits(s32) or dividend.poly.range.lo == s32.lo:
                return Mask([Cond(poly, lo, hi)])
            value, lo, hi = dividend, lo and lo * divisor, None if hi is None else (hi + 1) * divisor - 1

    def _lanes_agree(self, start: Sum, ramp: tuple[int, ...], lo: int, hi: int) -> bool:
        """Whether all lanes of `start + ramp` give one answer to the bounds, as in `n * 4 + (0, 1, 2, 3) < 64`."""
        first, last = (self.range(start).clipped(lo - lane, hi - lane) for lane in (min(ramp), max(ramp)))
        return first is not None and first == last

    def conjoined(self, a: Mask, b: Mask) -> Mask:
        if not a or not b or a == self.never or b == self.never:
            return self.never if self.never in (a, b) else a or b
        if len(a) + len(b) > MAX_CONDITIONS and a != b:
            lanes = max(a.lanes, b.lanes)
            return self.of_atom(self.write(a, lanes) & self.write(b, lanes))
        merged = {cond.poly: cond for cond in a}
        for cond in b:
            if (other := merged.get(cond.poly)) is not None:
                lo = cond.lo if other.lo is None else other.lo if cond.lo is None else max(cond.lo, other.lo)
                hi = cond.hi if other.hi is None else other.hi if cond.hi is None else min(cond.hi, other.hi)
                if lo is not None and hi is not None and lo > hi:
                    return self.never
                cond = Cond(cond.poly, lo, hi)
            merged[cond.poly] = cond
        mask = Mask(sorted(merged.values(), key=lambda cond: (cond.poly.level, cond.poly.number)))
        if self._formulas and any(cond.opaque in self._formulas for cond in mask):
            return self._of_formula(self._formula(mask), otherwise=mask)
        return mask

    def negated(self, mask: Mask) -> Mask:
        if not mask or mask == self.never:
            return ALWAYS if mask else self.never
        poly, lo, hi = mask[0]
        if len(mask) == 1 and (lo is None or hi is None) and poly.atom not in self._formulas:
            return self.within(Sum(poly), None if hi is None else hi + 1, None if lo is None else lo - 1)
        return self._of_formula(("not", self._formula(mask)))

    def either(self, a: Mask, b: Mask) -> Mask:
        if not a or not b or self.never in (a, b):
            return ALWAYS if not a or not b else b if a == self.never else a
        return self._of_formula(("or", self._formula(a), self._formula(b)))

    def _formula(self, mask: Mask) -> Any:
        """A formula whose atoms are conditions, each in a list so that it is not taken for a connective."""
        parts = []
        for cond in mask:
            if cond.opaque in self._formulas:
                inner = self._formulas[cond.opaque]
                parts.append(inner if cond.lo else ("not", inner))
            else:
                parts.append([cond] if cond.lo is not None else ("not", [Cond(cond.poly, (cond.hi or 0) + 1, None)]))
        return parts[0] if len(parts) == 1 else ("and", *parts)

    def _of_formula(self, formula: Any, otherwise: Mask | None = None) -> Mask:
        numbers: dict[Cond, int] = {}

        def mapped(part: Any, leaf: Any) -> Any:
            return (part[0], *(mapped(inner, leaf) for inner in part[1:])) if isinstance(part, tuple) else leaf(part)

        shape = mapped(formula, lambda leaf: numbers.setdefault(leaf[0], len(numbers)))
        better = simplified(shape) if len(numbers) <= MAX_ATOMS and leaves(shape) <= MAX_CONDITIONS else shape
        if otherwise is not None and leaves(better) == leaves(shape):
            return otherwise
        conds = list(numbers)
        return self._lowered(mapped(better, lambda number: [conds[number]]))

    def _lowered(self, formula: Any) -> Mask:
        if not isinstance(formula, tuple):
            return self.within(Sum(formula[0].poly), *formula[0][1:])
        kind, *operands = formula
        if kind == "not" and operands[0][0] == "not":
            return self._lowered(operands[0][1])
        parts = [self._lowered(operand) for operand in operands]
        if kind == "and":
            return reduce(self.conjoined, parts, ALWAYS)
        parts = [part for part in parts if part != self.never]
        if not parts or ALWAYS in parts:
            return ALWAYS if (kind == "or") == bool(parts) else self.never
        poly, lo, hi = parts[0][0]
        if kind == "not" and len(parts[0]) == 1 and (lo is None or hi is None):
            return self.within(Sum(poly), None if hi is None else hi + 1, None if lo is None else lo - 1)
        exprs = [self.write(part, max(part.lanes for part in parts)) for part in parts]
        if kind == "or":
            atom = reduce(lambda a, b: a | b, exprs)
        else:
            test = exprs[0]
            atom = test.a.ne(test.b) if isinstance(test, Binary) and test.op is Op.EQ else Unary(Op.NEG, test)
        if len(parts) > 1 or kind == "not":
            # Not `formula`, of which a guard may have decided a part: the atom can be used outside that guard.
            written = kind, *map(self._formula, parts)
            if leaves(written) <= MAX_CONDITIONS // 2:
                self._formulas[atom] = written
            return self.of_atom(atom)
        return parts[0]

    def write(self, mask: Mask, lanes: int) -> Expr:
        """A plain chain of compares."""
        if not mask or mask == self.never:
            return broadcast(FALSE if mask else TRUE, lanes)
        tests, pending = [], list(mask)
        while pending:
            cond = pending.pop(0)
            for other in pending:
                both = self._as_unsigned_below(cond, other, lanes)
                both = self._as_unsigned_below(other, cond, lanes) if both is None else both
                if both is not None:
                    pending.remove(other)
                    tests.append(both)
                    break
            else:
                tests.append(self._test(cond, lanes))
        return reduce(lambda a, b: a & b, tests)

    def _as_unsigned_below(self, floor: Cond, ceiling: Cond, lanes: int) -> Expr | None:
        """`0 <= x && x < n` is `u32(x) < u32(n)` where `n` cannot be negative."""
        if (floor.lo is None) == (floor.hi is None) or (ceiling.lo is None) == (ceiling.hi is None):
            return None
        if floor.opaque is not None or ceiling.opaque is not None or len(ceiling.poly.terms) <= len(floor.poly.terms):
            return None
        x, room = (
            Sum(poly, -lo) if lo is not None else self.polys.scale(Sum(poly, -(hi or 0)), -1)
            for poly, lo, hi in (floor, ceiling)
        )
        n = self.polys.add(x, room).shifted(1)
        if (
            len(n.poly.terms) >= len(ceiling.poly.terms)
            or n.range.lo < 0
            or not (n.range.fits(s32) and x.range.fits(s32))
        ):
            return None
        return self.writer.write(x, u32.x(lanes)) < self.writer.write(n, u32.x(lanes))

    def _test(self, cond: Cond, lanes: int) -> Expr:
        (poly, lo, hi), writer = cond, self.writer
        if (opaque := cond.opaque) is not None:
            spread = self._spread(opaque, lanes)
            return spread if lo else Unary(Op.NEG, spread)
        fits = poly.range.fits(s32)
        if lo is not None and hi is not None and lo != hi:
            unsigned = (u32 if fits else u64).x(lanes)
            return writer.write(Sum(poly, -lo), unsigned) < writer.write(self.polys.constant(hi - lo + 1), unsigned)
        op, bound = (Op.EQ, lo or 0) if lo == hi else (Op.GE, lo) if lo is not None else (Op.LT, (hi or 0) + 1)
        left, right = self._sides(poly, bound)
        if left.poly.terms and all(coefficient < 0 for _, coefficient in left.poly.terms):
            op = {Op.GE: Op.LE, Op.LT: Op.GT}.get(op, op)
            left, right = self.polys.scale(left, -1), self.polys.scale(right, -1)
        if right.poly.terms and right.const == (1 if op in (Op.LT, Op.GE) else -1) and op is not Op.EQ:
            op, right = _WITHOUT_ONE[op], Sum(right.poly)
        a, b = writer.write_exact(left, lanes), writer.write_exact(right, lanes)
        if min(left.range.lo, right.range.lo) < 0 and any(e.type.bits >= 32 and not e.type.signed for e in (a, b)):
            common = (s64 if max(a.type.bits, b.type.bits) == 64 else s32).x(lanes)
            a, b = cast(common, a), cast(common, b)
        return Binary(op, a, b)

    def _sides(self, poly: Poly, bound: int) -> tuple[Sum, Sum]:
        """Split `poly op bound` so that little is left to compute where it changes."""
        polys = self.polys
        moved = polys.outer_part(poly, poly.level) if poly.level and poly.lanes == 1 else polys.nothing
        if not moved.number and len(poly.terms) > 1:
            moved = polys.of_terms(term for term in poly.terms if term[1] < 0)
        if moved.number and moved is not poly and poly not in self.unsplit:
            left, right = polys.subtract(Sum(poly), Sum(moved)), polys.scale(Sum(moved, -bound), -1)
        else:
            base = self.writer.base_const(poly)
            left, right = Sum(poly, base), polys.constant(bound + base)
        if all(max(-side.range.lo, side.range.hi) <= s32.hi for side in (left, right)):
            return left, right
        return Sum(poly), polys.constant(bound)

    def _spread(self, mask: Expr, lanes: int) -> Expr:
        """A mask in that many lanes. A flag register cannot be broadcast, so a scalar is compared again or packed."""
        if mask.type.lanes == lanes:
            return mask
        if isinstance(mask, Binary) and mask.op in COMPARES:
            return Binary(mask.op, broadcast(mask.a, lanes), broadcast(mask.b, lanes))
        return Cast(bool_.x(lanes), Cast(packed_type(lanes), mask)) if self.can_pack(lanes) else broadcast(mask, lanes)

    def can_pack(self, lanes: int) -> bool:
        return lanes <= _MAX_PACKED_LANES and "packed-mask" not in self.writer.costs.target.lacks
