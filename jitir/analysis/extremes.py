"""Bounds a sum by the limits of the counters in it."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import NamedTuple

from jitir.algebra.polynomials import Polynomials, Sum
from jitir.ir.expr import Expr


class Limits(NamedTuple):
    """`lo <= atom <= hi`. A side that is not known is None."""

    atom: Expr
    lo: Sum | None
    hi: Sum | None


def atoms_of(value: Sum) -> list[Expr]:
    return list(dict.fromkeys(atom for monomial, _ in value.poly.terms for atom in monomial.atoms))


def slope_of(polys: Polynomials, value: Sum, atom: Expr) -> Sum | None:
    """What the atom is multiplied by. None if the sum is not linear in it."""
    terms = [term for term in value.poly.terms if atom in term[0].atoms]
    if any(monomial.atoms.count(atom) > 1 for monomial, _ in terms):
        return None
    return polys.replaced(Sum(polys.of_terms(terms)), {atom: polys.constant(1)})


def last_step(length: Sum, step: int) -> Sum:
    """The most that a counter gets beyond its start, if its bound lies `length` beyond that."""
    if length.is_const:
        return length.shifted(-1 - (length.const - 1) % step)
    return length.shifted(-gcd(step, length.range.lo, length.range.step))


def lower_bound(polys: Polynomials, value: Sum, limits: Iterable[Limits]) -> Sum:
    """A sum that is never above the value, in any lane. With `j < n`, that of `n - j` is 1, whatever `n` may be.

    Atoms are replaced in the order given, so list a counter before those that its limits name.
    One stays if the sum may both rise and fall with it.
    """
    value = Sum(polys.of_terms(value.poly.terms), value.const + min(value.poly.ramp, default=0))
    for atom, lo, hi in limits:
        if atom not in atoms_of(value):
            continue
        slope = slope_of(polys, value, atom)
        end = slope and (lo if slope.range.lo >= 0 or lo == hi else hi if slope.range.hi <= 0 else None)
        value = (end and polys.replaced(value, {atom: end})) or value
    return value
