"""Sums of products of atoms, over the true integers.

An expression of an integer type equals its sum after wrapping to that type. sympy does the
arithmetic, and sees only `+`, `-` and `*`: a division, a load or a cast that may wrap is an atom.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from math import gcd
from typing import Any, NamedTuple

import attrs

from jitir.analysis.intervals import Range, spaced
from jitir.analysis.ranges import Ranges
from jitir.ir.expr import LOADS, Expr, Imm, Shuffle
from jitir.ir.order import postorder
from jitir.ir.types import Type, s32, s64

VOLATILE = 1000  # The level of a load, which may change at any statement.
MAX_TERMS = 24
_MAX_DEGREE = 4


@cache
def _ring(generators: int) -> Any:
    # Imported here, since it takes longer than most commands that never simplify.
    from sympy.polys.domains import PythonIntegerRing
    from sympy.polys.rings import PolyRing

    return PolyRing(f"x:{generators}", PythonIntegerRing())


@attrs.define(eq=False)
class Monomial:
    number: int  # In order of first use, which makes every order of terms deterministic.
    atoms: tuple[Expr, ...]
    range: Range
    level: int  # How many of the enclosing loops it can change in.
    lanes: int
    tied: bool  # It reads memory, may fail, or names a let, so it means something only where it stands.


Term = tuple[Monomial, int]


@attrs.define(eq=False)
class Poly:
    """The part of a sum that is not one constant. Equal ones are one object."""

    number: int
    terms: tuple[Term, ...]
    ramp: tuple[int, ...]  # A constant per lane, starting at 0. Empty if the lanes do not differ.
    element: Any  # For sympy, which only has to collect terms: x**n stands for monomial n.
    level: int
    lanes: int
    tied: bool
    largest: int  # The greatest magnitude of a coefficient.
    _range: Range | None = None

    @property
    def range(self) -> Range:
        if self._range is None:
            ramp = self.ramp or (0,)
            self._range = terms_range(self.terms).plus(spaced(min(ramp), max(ramp), gcd(*ramp)))
        return self._range

    @property
    def atom(self) -> Expr | None:
        """The atom, if this is just one."""
        if len(self.terms) == 1 and not self.ramp and self.terms[0][1] == 1 and len(self.terms[0][0].atoms) == 1:
            return self.terms[0][0].atoms[0]
        return None

    @property
    def content(self) -> int:
        return gcd(*(coefficient for _, coefficient in self.terms), *self.ramp)


class Sum(NamedTuple):
    poly: Poly
    const: int = 0

    @property
    def range(self) -> Range:
        return self.poly.range.shifted(self.const)

    @property
    def is_const(self) -> bool:
        return not self.poly.number

    def shifted(self, by: int) -> Sum:
        return Sum(self.poly, self.const + by)


def terms_range(terms: Iterable[Term]) -> Range:
    lo = hi = step = 0
    for monomial, coefficient in terms:
        least, most, spacing = monomial.range
        lo += coefficient * (least if coefficient > 0 else most)
        hi += coefficient * (most if coefficient > 0 else least)
        step = gcd(step, coefficient * spacing)
    return Range(lo, hi, step)


def signed(value: int, bits: int) -> int:
    """The number nearest zero that has the same low bits."""
    half = 1 << (bits - 1)
    return (value + half) % (half << 1) - half


class Polynomials:
    """Makes and combines the sums of one kernel."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self._places: dict[Expr, tuple[int, bool]] = {}
        self._atom_order: dict[Expr, int] = {}
        self._monomials: list[Monomial] = []
        self._monomial_of: dict[tuple[Expr, ...], Monomial] = {}
        self._polys: dict[tuple[Any, ...], Poly] = {}
        self._added: dict[tuple[Poly, Poly], Poly] = {}
        self._scaled: dict[tuple[Poly, int], Poly] = {}
        self._new_element = _ring(1).zero.new
        self.nothing = self.of_terms(())

    def place(self, symbol: Expr, level: int, tied: bool) -> None:
        """Say in how many loops a symbol is defined. Any other is an input."""
        self._places[symbol] = level, tied

    def level(self, expr: Expr) -> int:
        return self._place_of(expr)[0]

    def _place_of(self, expr: Expr) -> tuple[int, bool]:
        places = self._places
        if expr not in places:
            for node in postorder((expr,), places):
                level, tied = (VOLATILE, True) if node.summary & LOADS else (0, False)
                for child in node.children:
                    inner, inner_tied = places[child]
                    level, tied = inner if inner > level else level, tied or inner_tied
                places[node] = level, tied
        return places[expr]

    def constant(self, value: int) -> Sum:
        return Sum(self.nothing, value)

    def lanes(self, values: list[int]) -> Sum:
        return Sum(self.of_terms((), tuple(value - values[0] for value in values)), values[0])

    def atom(self, expr: Expr) -> Sum:
        monomial = self.monomial((expr,))
        if monomial.range.lo == monomial.range.hi:
            return self.constant(monomial.range.lo)
        return Sum(self.of_terms([(monomial, 1)]))

    def monomial(self, atoms: Sequence[Expr]) -> Monomial:
        if (known := self._monomial_of.get(tuple(atoms))) is not None:
            return known
        order = self._atom_order
        key = tuple(sorted(atoms, key=lambda atom: order.setdefault(atom, len(order))))
        if key not in self._monomial_of:
            places = [self._place_of(atom) for atom in key]
            made = Monomial(
                len(self._monomials),
                key,
                reduce(Range.times, map(self.ranges.of, key)),
                max(places)[0],
                max(atom.type.lanes for atom in key),
                any(tied for _, tied in places) or any(map(self.ranges.may_fail, key)),
            )
            self._monomials.append(made)
            self._monomial_of[key] = made
        return self._monomial_of[key]

    def of_terms(self, terms: Iterable[Term], ramp: tuple[int, ...] = ()) -> Poly:
        """The terms must have distinct monomials."""
        return self._interned({(m.number,): c for m, c in terms if c}, ramp)

    def _interned(self, element: Any, ramp: tuple[int, ...]) -> Poly:
        key = tuple(sorted(element.items())), ramp if any(ramp) else ()
        poly = self._polys.get(key)
        if poly is None:
            element = self._new_element(element) if element.__class__ is dict else element
            terms, ramp = tuple([(self._monomials[n], c) for (n,), c in key[0]]), key[1]
            level, lanes, tied, largest = 0, len(ramp) or 1, False, max(map(abs, (*ramp, *element.values())), default=0)
            for monomial, _ in terms:
                level = monomial.level if monomial.level > level else level
                lanes = monomial.lanes if monomial.lanes > lanes else lanes
                tied = tied or monomial.tied
            poly = Poly(len(self._polys), terms, ramp, element, level, lanes, tied, largest)
            self._polys[key] = poly
        return poly

    def add(self, a: Sum, b: Sum) -> Sum:
        p, q = a.poly, b.poly
        if not p.number or not q.number:
            return Sum(p if p.number else q, a.const + b.const)
        total = self._added.get((p, q))
        if total is None:
            ramp = tuple(x + y for x, y in zip(p.ramp, q.ramp)) or p.ramp or q.ramp
            total = self._added[p, q] = self._interned(p.element + q.element, ramp)
        return Sum(total, a.const + b.const)

    def combined(self, parts: list[tuple[Sum, int]], const: int) -> Sum | None:
        """A constant plus each sum times its weight. None if there are too many terms."""
        polys, terms, has_ramp = [], 0, False
        for (poly, own), by in parts:
            const += own * by
            if poly.number:
                polys.append((poly, by))
                terms, has_ramp = terms + len(poly.terms), has_ramp or bool(poly.ramp)
        if len(polys) > 1 and terms > MAX_TERMS:
            return None
        if len(polys) > 2 and not has_ramp:
            elements = [poly.element if by == 1 else poly.element.mul_ground(by) for poly, by in polys]
            return Sum(self._interned(reduce(operator.add, elements), ()), const)
        # These steps are remembered, which pays where a few sums meet again and again.
        scaled = [self.scale(Sum(poly), by) for poly, by in polys]
        return Sum(reduce(self.add, scaled).poly if scaled else self.nothing, const)

    def subtract(self, a: Sum, b: Sum) -> Sum:
        return self.constant(a.const - b.const) if a.poly is b.poly else self.add(a, self.scale(b, -1))

    def scale(self, a: Sum, by: int) -> Sum:
        p = a.poly
        scaled = p if by == 1 or not p.number else self._scaled.get((p, by))
        if scaled is None:
            ramp = tuple(lane * by for lane in p.ramp)
            scaled = self._scaled[p, by] = self._interned(p.element.mul_ground(by), ramp)
        return Sum(scaled, a.const * by)

    def divide(self, poly: Poly, by: int) -> Poly:
        """`by` must divide every coefficient."""
        return self.of_terms([(m, c // by) for m, c in poly.terms], tuple(lane // by for lane in poly.ramp))

    def multiply(self, a: Sum, b: Sum) -> Sum | None:
        """None if the product would be too large to be worth expanding."""
        if a.is_const or b.is_const:
            return self.scale(a, b.const) if b.is_const else self.scale(b, a.const)
        sides = [self._products(a), self._products(b)]
        degree = sum(max(len(atoms) for atoms, _ in side) for side in sides)
        if len(sides[0]) * len(sides[1]) > MAX_TERMS or degree > _MAX_DEGREE:
            return None
        atoms = list(dict.fromkeys(atom for side in sides for factors, _ in side for atom in factors))
        ring = _ring(1 << len(atoms).bit_length())
        padded = atoms + [None] * (ring.ngens - len(atoms))
        left, right = (ring.dtype({tuple(map(factors.count, padded)): c for factors, c in side}) for side in sides)
        terms, const = [], 0
        for powers, coefficient in sorted((left * right).items(), reverse=True):
            if any(powers):
                factors = [atom for atom, power in zip(atoms, powers) for _ in range(power)]
                terms.append((self.monomial(factors), coefficient))
            else:
                const = coefficient
        return Sum(self.of_terms(terms), const)

    def _products(self, a: Sum) -> list[tuple[tuple[Expr, ...], int]]:
        products = [(monomial.atoms, coefficient) for monomial, coefficient in a.poly.terms]
        if a.poly.ramp:
            products.append(((constant_vector(a.poly.ramp),), 1))
        return products + [((), a.const)] * bool(a.const)

    def reduced(self, a: Sum, type_: Type) -> Sum:
        """The sum with the smallest numbers that wraps to the same value."""
        poly, bits = a.poly, type_.bits
        if poly.largest >> (bits - 1):
            ramp = tuple(signed(lane, bits) for lane in poly.ramp)
            poly = self.of_terms([(m, signed(c, bits)) for m, c in poly.terms], ramp)
        elif not abs(a.const) >> (bits - 1):
            return a
        return Sum(poly, signed(a.const, bits))

    def substitute(self, a: Sum, counter: Expr, value: Sum) -> Sum | None:
        """Put a value in place of a loop's counter. None unless that is all that ties the sum to the loop,
        and it is linear in the counter."""
        level = self.level(counter)
        if a.poly.level < level:
            return a
        kept, slope = [], self.constant(0)
        for monomial, coefficient in a.poly.terms:
            others = [atom for atom in monomial.atoms if atom is not counter]
            if monomial.level < level:
                kept.append((monomial, coefficient))
            elif len(others) + 1 != len(monomial.atoms) or any(self.level(atom) >= level for atom in others):
                return None
            elif others:
                slope = self.add(slope, Sum(self.of_terms([(self.monomial(others), coefficient)])))
            else:
                slope = slope.shifted(coefficient)
        moved = self.multiply(slope, value)
        return None if moved is None else self.add(Sum(self.of_terms(kept, a.poly.ramp), a.const), moved)

    def outer_part(self, poly: Poly, level: int) -> Poly:
        """The terms that do not change at `level` or deeper."""
        if poly.level < level:
            return poly
        return self.of_terms([term for term in poly.terms if term[0].level < level], poly.ramp)


def constant_vector(lanes: Iterable[int]) -> Expr:
    """A vector of s32 if they all fit, else of s64, wrapped."""
    values = list(lanes)
    type_ = s32 if s32.lo <= min(values) and max(values) <= s32.hi else s64
    return Shuffle([Imm.from_bits(type_.wrap(value), type_) for value in values], range(len(values)))
