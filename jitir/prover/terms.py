"""Unbounded integers that depend on a kernel's inputs: sums of atoms, each with bounds.

Wrapping, remainders, bytes and bits are all written with quotients, and a truth is a term that is 0 or 1.
Equal addresses mostly come out as equal terms, so the solver is asked only about the rest.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable, Iterable, Mapping
from math import gcd
from weakref import WeakValueDictionary

_MAX_EXPANSION = 64  # A product with more parts than this is not multiplied out.
_MAX_DEGREE = 6
_serial = itertools.count()


class Kind(enum.Enum):
    UNKNOWN = enum.auto()
    FUNCTION = enum.auto()  # Nothing is known of it, but that equal arguments give equal values.
    PRODUCT = enum.auto()
    QUOTIENT = enum.auto()
    CHOICE = enum.auto()
    NOT_NEGATIVE = enum.auto()
    ALL = enum.auto()

    __hash__ = object.__hash__


class Atom:
    __slots__ = ("__weakref__", "args", "hi", "kind", "label", "lo", "number")

    def __init__(self, kind: Kind, args: tuple[Term, ...], lo: int, hi: int, label: Hashable = None) -> None:
        self.kind, self.args, self.lo, self.hi, self.label = kind, args, lo, hi, label
        self.number = next(_serial)  # Higher than that of any atom in its arguments.

    def term(self) -> Term:
        return Term(((self, 1),), 0, self.lo, self.hi)


Parts = tuple[tuple[Atom, int], ...]
Model = Mapping[Atom, int]
_ATOMS: WeakValueDictionary[Hashable, Atom] = WeakValueDictionary()


class Term:
    """`const` plus each atom times its coefficient. It lies from `lo` to `hi` on every input, whatever the path."""

    __slots__ = ("const", "hi", "lo", "parts")

    def __init__(self, parts: Parts, const: int, lo: int, hi: int) -> None:
        self.parts, self.const = (parts, const) if lo < hi else ((), lo)
        self.lo, self.hi = lo, hi

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self.const == other.const and self.parts == other.parts

    def __hash__(self) -> int:
        return hash((self.parts, self.const))

    @property
    def atom(self) -> Atom | None:
        """The atom, if the term is that and no more."""
        return self.parts[0][0] if len(self.parts) == 1 and self.parts[0][1] == 1 and not self.const else None

    def within(self, lo: int, hi: int) -> Term:
        """The same term, with bounds that the caller knows to hold."""
        return Term(self.parts, self.const, max(self.lo, lo), min(self.hi, hi))

    def __add__(self, other: Term | int) -> Term:
        if isinstance(other, int):
            return Term(self.parts, self.const + other, self.lo + other, self.hi + other)
        if not other.parts:
            return self + other.const
        if not self.parts:
            return other + self.const
        return _sum([*self.parts, *other.parts], self.const + other.const).within(
            self.lo + other.lo, self.hi + other.hi
        )

    def __neg__(self) -> Term:
        return self * -1

    def __sub__(self, other: Term | int) -> Term:
        return self + -other

    def __mul__(self, other: Term | int) -> Term:
        if isinstance(other, int):
            lo, hi = sorted((self.lo * other, self.hi * other))
            return Term(tuple([(atom, c * other) for atom, c in self.parts]), self.const * other, lo, hi)
        if not other.parts:
            return self * other.const
        return _product(self, other) if self.parts else other * self.const

    def __floordiv__(self, other: Term | int) -> Term:
        """Rounds down. A divisor of zero counts as one."""
        divisor = _as_divisor(other)
        if divisor.parts:
            return _by_term(self, divisor)
        return _by_constant(self if divisor.const > 0 else -self, abs(divisor.const))

    def __mod__(self, other: Term | int) -> Term:
        divisor = _as_divisor(other)
        return (self - self // divisor * divisor).within(min(divisor.lo + 1, 0), max(divisor.hi - 1, 0))

    def wrapped(self, lo: int, hi: int) -> Term:
        """The congruent value from `lo` to `hi`."""
        return self if lo <= self.lo and self.hi <= hi else (self - lo) % (hi - lo + 1) + lo

    def bit(self, index: int) -> Term:
        return self // (1 << index) % 2

    def value_in(self, model: Model) -> int:
        """An atom that the model leaves open is as near to zero as it can be."""
        return self.const + sum(c * model.get(atom, min(max(0, atom.lo), atom.hi)) for atom, c in self.parts)


def constant(value: int) -> Term:
    return Term((), value, value, value)


FALSE, TRUE = constant(0), constant(1)


def unknown(lo: int, hi: int) -> Term:
    return Atom(Kind.UNKNOWN, (), lo, hi).term()


def function(label: Hashable, args: Iterable[Term], lo: int, hi: int) -> Term:
    return _atom(Kind.FUNCTION, tuple(args), lo, hi, label)


def _atom(kind: Kind, args: tuple[Term, ...], lo: int, hi: int, label: Hashable = None) -> Term:
    key = (kind, args, label, lo, hi) if kind is Kind.FUNCTION else (kind, args)
    atom = _ATOMS.get(key)
    if atom is None:
        atom = _ATOMS[key] = Atom(kind, args, lo, hi, label)
    return atom.term().within(lo, hi)


def _sum(parts: Iterable[tuple[Atom, int]], const: int) -> Term:
    merged: dict[Atom, int] = {}
    for atom, c in parts:
        merged[atom] = merged.get(atom, 0) + c
    kept = sorted([part for part in merged.items() if part[1]], key=lambda part: part[0].number)
    lo = hi = const
    for atom, c in kept:
        lo += c * (atom.lo if c > 0 else atom.hi)
        hi += c * (atom.hi if c > 0 else atom.lo)
    return Term(tuple(kept), const, lo, hi)


def _in_order(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(terms, key=lambda term: ([(atom.number, c) for atom, c in term.parts], term.const)))


def _product_bounds(a: Term, b: Term) -> tuple[int, int]:
    corners = [x * y for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
    return min(corners), max(corners)


def _product(a: Term, b: Term) -> Term:
    """Multiplied out, so that a multiple of 2**32 that a wrap took off a factor stays in sight."""
    if len(a.parts) * len(b.parts) > _MAX_EXPANSION:
        return _atom(Kind.PRODUCT, _in_order((a, b)), *_product_bounds(a, b))
    total = a * b.const + (b - b.const) * a.const
    for (x, c), (y, d) in itertools.product(a.parts, b.parts):
        factors = [f for atom in (x, y) for f in (atom.args if atom.kind is Kind.PRODUCT else [atom.term()])]
        factors = factors if len(factors) <= _MAX_DEGREE else [x.term(), y.term()]
        total += _atom(Kind.PRODUCT, _in_order(factors), *_product_bounds(x.term(), y.term())) * (c * d)
    return total.within(*_product_bounds(a, b))


def _as_divisor(given: Term | int) -> Term:
    divisor = constant(given) if isinstance(given, int) else given
    return divisor if divisor.lo > 0 or divisor.hi < 0 else divisor + equal(divisor, FALSE)


def _by_term(a: Term, b: Term) -> Term:
    divisors = [end for end in (b.lo, -1, 1, b.hi) if end and b.lo <= end <= b.hi]
    corners = [x // y for x in (a.lo, a.hi) for y in divisors]
    return _atom(Kind.QUOTIENT, (a, b), min(corners), max(corners))


def _nearest_multiple(c: int, divisor: int) -> int:
    """How many times the divisor goes into `c`, so that the least is left. A tie goes towards zero."""
    times = (2 * abs(c) + divisor - 1) // (2 * divisor)
    return times if c > 0 else -times


def _by_constant(value: Term, divisor: int) -> Term:
    lo, hi = value.lo // divisor, value.hi // divisor
    if lo == hi or divisor == 1:
        return constant(lo) if lo == hi else value
    whole = _sum([(atom, _nearest_multiple(c, divisor)) for atom, c in value.parts], value.const // divisor)
    rest = value - whole * divisor
    common = gcd(divisor, *(c for _, c in rest.parts))
    rest, divisor = _scaled_down(rest, common), divisor // common
    least, most = rest.lo // divisor, rest.hi // divisor
    if most - least < 2:
        return (whole + least + at_least(rest, (least + 1) * divisor)).within(lo, hi)
    return (whole + _atom(Kind.QUOTIENT, (rest, constant(divisor)), least, most)).within(lo, hi)


def _scaled_down(value: Term, by: int) -> Term:
    """`value // by`, where `by` divides each coefficient."""
    return Term(tuple([(atom, c // by) for atom, c in value.parts]), value.const // by, value.lo // by, value.hi // by)


def at_least(a: Term, b: Term | int) -> Term:
    gap = a - b
    if gap.lo >= 0 or gap.hi < 0:
        return TRUE if gap.lo >= 0 else FALSE
    gap = _scaled_down(gap, gcd(*(c for _, c in gap.parts)))
    if (gap.lo, gap.hi) == (-1, 0):
        return gap + 1
    if gap.parts[0][1] < 0:
        return negated(_atom(Kind.NOT_NEGATIVE, (-gap - 1,), 0, 1))
    return _atom(Kind.NOT_NEGATIVE, (gap,), 0, 1)


def without_multiples(value: Term, modulus: int) -> Term:
    """A congruent term, without the parts that are multiples of `modulus`."""
    reduced = _sum([(atom, c) for atom, c in value.parts if c % modulus], value.const)
    return reduced - modulus * _nearest_multiple(reduced.const, modulus)


def equal(a: Term, b: Term) -> Term:
    if a == b:
        return TRUE
    gap = a - b
    for modulus in (1 << 32, 1 << 64):
        # Values this close are equal if they are congruent, which makes their wraps drop out.
        if -modulus < gap.lo and gap.hi < modulus:
            reduced = without_multiples(gap, modulus)
            gap = reduced if -modulus < reduced.lo and reduced.hi < modulus else gap
            break
    return all_of([at_least(gap, 0), at_least(-gap, 0)])


def negated(truth: Term) -> Term:
    return TRUE - truth


def all_of(truths: Iterable[Term]) -> Term:
    needed: dict[Term, None] = {}
    for truth in truths:
        if truth.hi == 0:
            return FALSE
        if truth.lo == 0:
            atom = truth.atom
            needed.update(dict.fromkeys(atom.args if atom and atom.kind is Kind.ALL else [truth]))
    if len(needed) < 2:
        return next(iter(needed), TRUE)
    return _atom(Kind.ALL, _in_order(needed), 0, 1)


def any_of(truths: Iterable[Term]) -> Term:
    return negated(all_of(map(negated, truths)))


def implies(premise: Term, conclusion: Term) -> Term:
    return conclusion if premise.lo or conclusion.lo else any_of([negated(premise), conclusion])


def choice(truth: Term, a: Term, b: Term) -> Term:
    if not truth.parts:
        return a if truth.const else b
    if a.parts == b.parts:
        return (b + truth * (a.const - b.const)).within(min(a.lo, b.lo), max(a.hi, b.hi))
    return _atom(Kind.CHOICE, (truth, a, b), min(a.lo, b.lo), max(a.hi, b.hi))


def bitwise_and(a: Term, b: Term) -> Term:
    """In two's complement, where a negative number has ones without end."""
    if a == b or not (a.parts or b.parts):
        return a if a == b else constant(a.const & b.const)
    highs = [side.hi for side in (a, b) if side.lo >= 0]
    if highs:
        width, total = min(highs).bit_length(), FALSE
    else:
        width = max(max(side.hi, -side.lo - 1).bit_length() for side in (a, b))
        total = all_of([at_least(-side, 1) for side in (a, b)]) * -(1 << width)
    for index in range(width):
        total += all_of(side.bit(index) for side in (a, b)) * (1 << index)
    return total.within(0, min(highs)) if highs else total.within(-(1 << width), (1 << width) - 1)


def atoms_in(terms: Iterable[Term]) -> list[Atom]:
    """Every atom that the terms depend on, each after those in its arguments."""
    found: set[Atom] = set()
    pending = list(terms)
    while pending:
        for atom, _ in pending.pop().parts:
            if atom not in found:
                found.add(atom)
                pending += atom.args
    return sorted(found, key=lambda atom: atom.number)
