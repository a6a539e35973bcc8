"""Bounds on sums that see how their atoms are related, where ranges treat each atom alone.

    min(x, y) - x        is at most 0, since a minimum is at most each of its operands
    x - x / 8 * 8        is from 0 to 7, since 8 * (x / 8) is from x - 7 to x

Each step replaces one atom by its operands, or takes away a guard that is in force.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from jitir.algebra.canonical import Algebra
from jitir.algebra.polynomials import Poly, Sum, Term
from jitir.ir.expr import Binary, Expr, Select
from jitir.ir.ops import Op
from jitir.values.intervals import remainder

_STEPS = 5  # A step may double the work.
_MAX_TERMS = 8
_MAX_SUMS = 48  # That are taken apart for one question.
_OPENED = (Op.MIN, Op.MAX, Op.DIV, Op.MOD)


class Bounds:
    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.polys, self.conditions = algebra, algebra.polys, algebra.conditions
        self._lowest: dict[tuple[Poly, int, int], int] = {}
        self._sums_left = 0

    def is_at_least(self, value: Sum, bound: int) -> bool:
        lo, hi, _ = self.conditions.range(value)
        return lo >= bound or (hi >= bound and self.lowest(value) >= bound)

    def highest(self, value: Sum) -> int:
        return -self.lowest(self.polys.scale(value, -1))

    def lowest(self, value: Sum, steps: int = _STEPS) -> int:
        poly = value.poly
        key = poly, steps, self.conditions.scope
        if key not in self._lowest:
            values = self.conditions.range(Sum(poly))
            self._sums_left = _MAX_SUMS if steps == _STEPS else self._sums_left - bool(steps)
            goes_on = steps and self._sums_left > 0 and 0 < len(poly.terms) <= _MAX_TERMS
            others = self._lower_bounds(poly, steps - 1) if goes_on else ()
            self._lowest[key] = (values.clipped(max(others, default=values.lo), values.hi) or values).lo
        return self._lowest[key] + value.const

    def _lower_bounds(self, poly: Poly, steps: int) -> Iterator[int]:
        coefficients = dict(poly.terms)
        for fact, known in self.conditions.facts.items():
            for monomial, coefficient in fact.terms if len(fact.terms) > 1 and steps >= _STEPS - 3 else ():
                times, left = divmod(coefficients.get(monomial, 0), coefficient)
                if times > 0 and not left and known.lo > fact.range.lo:
                    rest = self.polys.subtract(Sum(poly), self.polys.scale(Sum(fact), times))
                    yield self.lowest(rest, steps) + times * known.lo
                    break
        for monomial, by in [term for term in poly.terms if len(term[0].atoms) == 2][:1]:
            rest = self.polys.subtract(Sum(poly), Sum(self.polys.of_terms([(monomial, by)])))
            for first, second in permutations(map(self.polys.atom, monomial.atoms)):
                if self.conditions.range(first).lo >= 0:  # So the product is least at one end of the other factor.
                    least = self.conditions.range(second).scaled(by).lo
                    yield self.lowest(self.polys.add(rest, self.polys.scale(first, least)), steps)
        terms = [term for term in poly.terms if len(term[0].atoms) == 1 and self._can_open(term[0].atoms[0])]
        if terms:
            monomial, by = term = max(terms, key=_urgency)
            rest = Sum(self.polys.of_terms([other for other in poly.terms if other is not term], poly.ramp))
            yield from self._opened(monomial.atoms[0], by, rest, steps)
            if len(terms) > 1:  # The atom may be unrelated to the others, which are related.
                yield self.lowest(rest, steps) + self.lowest(Sum(self.polys.of_terms([term])), steps)

    def _opened(self, atom: Any, by: int, rest: Sum, steps: int) -> Iterator[int]:
        """Lower bounds of `atom * by + rest`."""
        algebra, polys = self.algebra, self.polys
        a, b = (algebra.exact_as(operand, atom.type) for operand in (atom.a, atom.b))

        def with_atom_as(value: Sum) -> int:
            return self.lowest(polys.add(rest, polys.scale(value, by)), steps)

        if isinstance(atom, Select):
            cond = algebra.lift(atom.cond)
            with algebra.assuming(cond, per_lane=True):
                first = with_atom_as(a)
            with algebra.assuming(self.conditions.negated(cond), per_lane=True):
                second = with_atom_as(b)
            yield min(first, second)
        elif atom.op is Op.MIN or atom.op is Op.MAX:
            yield (min if (atom.op is Op.MIN) == (by > 0) else max)(with_atom_as(a), with_atom_as(b))
        elif b.range.lo <= 0 or not algebra.ranges.rounds_down(a.range, b.range):
            return
        elif atom.op is Op.DIV and b.is_const:
            remainders = remainder(self.conditions.range(a), b.range)
            scaled = polys.add(polys.scale(rest, b.const), polys.scale(a, by))
            yield -((remainders.scaled(by).hi - self.lowest(scaled, steps)) // b.const)
        elif atom.op is Op.MOD:
            yield with_atom_as(b.shifted(-1) if by < 0 else polys.constant(0))
            if b.is_const and (quotient := algebra.divided(a, b.const)) is not None:
                yield with_atom_as(polys.subtract(a, polys.scale(quotient, b.const)))
        elif by < 0 and a.range.lo >= 0:
            yield with_atom_as(a)

    def _can_open(self, atom: Expr) -> bool:
        is_known = isinstance(atom, Select) or (isinstance(atom, Binary) and atom.op in _OPENED)
        return is_known and atom.type.is_int and not self.algebra.data.is_data(atom)


def _urgency(term: Term) -> tuple[bool, int, bool]:
    """Steps that lose nothing go first. Then outer atoms go before those that they may contain."""
    atom: Any = term[0].atoms[0]
    op = getattr(atom, "op", None)
    return op is None or op is (Op.MIN if term[1] > 0 else Op.MAX), atom.depth, op is Op.MOD
