"""Sums of products of atoms, over the true integers.

An expression of an integer type equals its sum after wrapping to that type. A division, a load or a cast
that may wrap is an atom. `rings` has sympy collect, multiply out and factor the rest.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from math import gcd
from typing import Any, NamedTuple

import attrs

from jitir.algebra import rings
from jitir.ir.expr import Expr, Imm, Shuffle
from jitir.ir.types import Type, s32, s64
from jitir.values.intervals import Range, point, spaced
from jitir.values.levels import Levels
from jitir.values.ranges import ValueRanges

MAX_TERMS = 24
_MAX_DEGREE = 6


@attrs.define(eq=False)
class Monomial:
    number: int  # In order of first use, which makes every order of terms deterministic.
    atoms: tuple[Expr, ...]
    range: Range
    level: int  # How many of the enclosing loops it can change in.
    lanes: int
    anchored: bool  # It reads memory, may fail, or names a let, so it means something only where it stands.
    numbers: tuple[int, ...] = ()  # Those of its atoms, each as a monomial.


Term = tuple[Monomial, int]


@attrs.define(eq=False)
class Poly:
    """The part of a sum that is not one constant. Equal ones are one object."""

    number: int
    terms: tuple[Term, ...]
    ramp: tuple[int, ...]  # A constant per lane, starting at 0. Empty if the lanes do not differ.
    level: int
    lanes: int
    anchored: bool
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

    @property
    def level(self) -> int:
        return self.poly.level

    @property
    def lanes(self) -> int:
        return self.poly.lanes

    def shifted(self, by: int) -> Sum:
        return Sum(self.poly, self.const + by)


def _collected(terms: list[tuple[int, int]]) -> dict[int, int]:
    coefficients = dict(terms)
    return coefficients if len(coefficients) == len(terms) else rings.collected(terms)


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

    def __init__(self, ranges: ValueRanges) -> None:
        self.ranges = ranges
        self._levels, self._anchors = Levels(), Levels()
        self.level = self._levels.of
        self._atom_order: dict[Expr, int] = {}
        self._one = Monomial(0, (), point(1), 0, 1, False)  # It carries the constant through a product.
        self._monomials = [self._one]
        self._monomial_of: dict[tuple[Expr, ...], Monomial] = {(): self._one}
        self._polys: dict[tuple[Any, ...], Poly] = {}
        self._alone: dict[Monomial, Poly] = {}
        self._added: dict[tuple[Poly, Poly], Poly] = {}
        self._scaled: dict[tuple[Poly, int], Poly] = {}
        self.nothing = self.of_terms(())

    def define(self, symbol: Expr, level: int, anchored: bool) -> None:
        """Say in how many loops a symbol is defined, and whether it is anchored. Any other is an input."""
        self._levels.define(symbol, level)
        self._anchors.define(symbol, anchored)

    def constant(self, value: int) -> Sum:
        return Sum(self.nothing, value)

    def lanes(self, values: list[int]) -> Sum:
        return Sum(self.of_terms((), tuple(value - values[0] for value in values)), values[0])

    def atom(self, expr: Expr) -> Sum:
        monomial = self.monomial((expr,))
        if monomial.range.lo == monomial.range.hi:
            return self.constant(monomial.range.lo)
        return Sum(self.alone(monomial))

    def alone(self, monomial: Monomial) -> Poly:
        if monomial not in self._alone:
            self._alone[monomial] = self.of_terms([(monomial, 1)])
        return self._alone[monomial]

    def monomial(self, atoms: tuple[Expr, ...]) -> Monomial:
        known = self._monomial_of.get(atoms)
        if known is None:
            known = self._monomial_of[atoms] = self._product(atoms) if len(atoms) > 1 else self._single(*atoms)
        return known

    def _single(self, atom: Expr) -> Monomial:
        ranges, anchored = self.ranges, bool(self._anchors.of(atom)) or self.ranges.may_fail(atom)
        number = self._atom_order[atom] = len(self._monomials)
        self._monomials.append(
            Monomial(number, (atom,), ranges.of(atom), self.level(atom), atom.type.lanes, anchored, (number,))
        )
        return self._monomials[-1]

    def _product(self, atoms: tuple[Expr, ...]) -> Monomial:
        ordered = tuple(sorted(atoms, key=self._atom_order.__getitem__))
        if ordered != atoms:
            return self.monomial(ordered)
        a, b = self.monomial(atoms[:-1]), self.monomial(atoms[-1:])
        level, lanes, numbers = max(a.level, b.level), max(a.lanes, b.lanes), a.numbers + b.numbers
        self._monomials.append(
            Monomial(
                len(self._monomials), atoms, a.range.times(b.range), level, lanes, a.anchored or b.anchored, numbers
            )
        )
        return self._monomials[-1]

    def of_terms(self, terms: Iterable[Term], ramp: tuple[int, ...] = ()) -> Poly:
        """The terms must have distinct monomials."""
        return self._interned({m.number: c for m, c in terms if c}, ramp)

    def _interned(self, coefficients: dict[int, int], ramp: tuple[int, ...] = ()) -> Poly:
        ordered, ramp = sorted(coefficients.items()), ramp if ramp and any(ramp) else ()
        key = (ramp, *ordered)
        poly = self._polys.get(key)
        if poly is None:
            level, lanes, anchored, largest = 0, len(ramp) or 1, False, max(map(abs, ramp)) if ramp else 0
            terms, monomials = [], self._monomials
            for number, coefficient in ordered:
                monomial = monomials[number]
                terms.append((monomial, coefficient))
                if monomial.level > level:
                    level = monomial.level
                if monomial.lanes > lanes:
                    lanes = monomial.lanes
                if monomial.anchored:
                    anchored = True
                if not -largest <= coefficient <= largest:
                    largest = abs(coefficient)
            poly = self._polys[key] = Poly(len(self._polys), tuple(terms), ramp, level, lanes, anchored, largest)
        return poly

    def _sum(self, coefficients: dict[int, int]) -> Sum:
        const = coefficients.pop(self._one.number, 0)
        return Sum(self._interned(coefficients), const)

    def add(self, a: Sum, b: Sum) -> Sum:
        p, q = a.poly, b.poly
        if not p.number or not q.number:
            return Sum(p if p.number else q, a.const + b.const)
        total = self._added.get((p, q))
        if total is None:
            ramp = tuple(map(operator.add, p.ramp, q.ramp)) or p.ramp or q.ramp
            total = self._added[p, q] = self._interned(_collected([(m.number, c) for m, c in p.terms + q.terms]), ramp)
        return Sum(total, a.const + b.const)

    def combined(self, parts: list[tuple[Sum, int]], const: int) -> Sum | None:
        """A constant plus each sum times its weight. None if there are too many terms."""
        terms, ramp, polys = [], tuple[int, ...](), 0
        for (poly, own), by in parts:
            const += own * by
            if poly.number and by:
                polys += 1
                for monomial, coefficient in poly.terms:
                    terms.append((monomial.number, coefficient * by))
                if poly.ramp:
                    ramp = tuple([x + y * by for x, y in zip_longest(ramp, poly.ramp, fillvalue=0)])
        if polys > 1 and len(terms) > MAX_TERMS:
            return None
        return Sum(self._interned(_collected(terms), ramp), const)

    def subtract(self, a: Sum, b: Sum) -> Sum:
        return self.constant(a.const - b.const) if a.poly is b.poly else self.add(a, self.scale(b, -1))

    def scale(self, a: Sum, by: int) -> Sum:
        p = a.poly
        scaled = p if by == 1 or not p.number else self._scaled.get((p, by))
        if scaled is None:
            ramp = tuple([lane * by for lane in p.ramp])
            scaled = self._scaled[p, by] = self.of_terms([(m, c * by) for m, c in p.terms], ramp)
        return Sum(scaled, a.const * by)

    def divide(self, poly: Poly, by: int) -> Poly:
        """`by` must divide every coefficient."""
        return self.of_terms([(m, c // by) for m, c in poly.terms], tuple(lane // by for lane in poly.ramp))

    def multiply(self, a: Sum, b: Sum) -> Sum | None:
        """None if the product would be too large to be worth multiplying out."""
        if a.is_const or b.is_const:
            return self.scale(a, b.const) if b.is_const else self.scale(b, a.const)
        left, right = self._all_terms(a), self._all_terms(b)
        degree = max([len(m.atoms) for m, _ in left]) + max([len(m.atoms) for m, _ in right])
        if len(left) * len(right) > MAX_TERMS or degree > _MAX_DEGREE:
            return None
        if len(left) == 1 or len(right) == 1:  # No two products are alike, so there is nothing to collect.
            return self._sum({self.monomial(m.atoms + n.atoms).number: c * d for m, c in left for n, d in right})
        return self._of_numbered(rings.multiplied(self._numbered(left), self._numbered(right)))

    def horner_step(self, terms: Iterable[Term], atom: Expr) -> tuple[Sum, tuple[Term, ...]]:
        """The sum that an atom multiplies in these terms, and the terms that lack it."""
        inner, others = {}, []
        for term in terms:
            if atom in (atoms := term[0].atoms):
                at = atoms.index(atom)
                inner[self.monomial(atoms[:at] + atoms[at + 1 :]).number] = term[1]
            else:
                others.append(term)
        return self._sum(inner), tuple(sorted(others, key=lambda term: term[0].number))

    def factors(self, terms: Iterable[Term]) -> list[Sum]:
        """Sums that cannot be factored further, and whose product is the sum of these terms."""
        return [self._of_numbered(factor) for factor in rings.factored(self._numbered(terms))]

    def _all_terms(self, a: Sum) -> list[Term]:
        terms = list(a.poly.terms)
        if a.poly.ramp:
            terms.append((self.monomial((constant_vector(a.poly.ramp),)), 1))
        return terms + [(self._one, a.const)] * bool(a.const)

    @staticmethod
    def _numbered(terms: Iterable[Term]) -> rings.Terms:
        return {monomial.numbers: coefficient for monomial, coefficient in terms}

    def _of_numbered(self, terms: rings.Terms) -> Sum:
        monomials = self._monomials
        atoms = (tuple([monomials[number].atoms[0] for number in product]) for product in terms)
        return self._sum({self.monomial(each).number: c for each, c in zip(atoms, terms.values())})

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
        for monomial, _ in a.poly.terms:
            if monomial.level >= level and [atom for atom in monomial.atoms if self.level(atom) >= level] != [counter]:
                return None
        return self.replaced(a, {counter: value})

    def replaced(self, a: Sum, replacements: Mapping[Expr, Sum]) -> Sum | None:
        """Put sums in place of atoms. None if the result would be too large."""
        kept = [term for term in a.poly.terms if replacements.keys().isdisjoint(term[0].atoms)]
        total = Sum(self.of_terms(kept, a.poly.ramp), a.const)
        for monomial, coefficient in (term for term in a.poly.terms if term not in kept):
            product: Sum | None = self.constant(coefficient)
            for atom in monomial.atoms:
                product = product and self.multiply(product, replacements.get(atom) or self.atom(atom))
            if product is None:
                return None
            total = self.add(total, product)
        return total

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
