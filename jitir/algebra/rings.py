"""The arithmetic of polynomials, which sympy does. Its variables are numbered atoms.

It sees only `+`, `-` and `*`. Those form a ring, so what holds over the integers holds after wrapping too.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache, reduce
from typing import Any

from jitir.algebra.loading import load_sympy

Product = tuple[int, ...]  # The numbers of its atoms in order, each as often as its power.
Terms = dict[Product, int]  # The coefficient of each product.
_Exponents = tuple[tuple[tuple[int, ...], int], ...]


@cache
def _ring(variables: int) -> Any:
    """Only the number of variables matters, so sums of one shape share a ring."""
    polys = load_sympy().polys
    return polys.rings.PolyRing([f"x{at}" for at in range(variables)], polys.domains.ZZ)


def _atoms(*polynomials: Terms) -> list[int]:
    return sorted({atom for terms in polynomials for product in terms for atom in product})


def _exponents(terms: Terms, atoms: Sequence[int]) -> _Exponents:
    return tuple([(tuple(map(product.count, atoms)), coefficient) for product, coefficient in terms.items()])


def _element(terms: Terms, atoms: Sequence[int]) -> Any:
    return _ring(len(atoms)).dtype(_exponents(terms, atoms))


def _terms(element: Any, atoms: Sequence[int]) -> Terms:
    return {
        tuple([atom for atom, power in zip(atoms, powers) for _ in range(power)]): int(coefficient)
        for powers, coefficient in element.items()
    }


def collected(terms: Iterable[tuple[int, int]]) -> dict[int, int]:
    """Adds up like terms, each given as the number of its monomial and its coefficient. Monomial n is x**n."""
    addends: list[dict[tuple[int], int]] = [{}]
    for number, coefficient in terms:
        if (number,) in addends[-1]:
            addends.append({})
        addends[-1][number,] = coefficient
    return {number: int(c) for (number,), c in reduce(operator.add, map(_ring(1).dtype, addends)).items()}


def multiplied(left: Terms, right: Terms) -> Terms:
    atoms = _atoms(left, right)
    return _terms(_element(left, atoms) * _element(right, atoms), atoms)


def factored(terms: Terms) -> list[Terms]:
    """Irreducible factors whose product is the polynomial. The first carries the constant factor."""
    atoms = _atoms(terms)
    return [_terms(factor, atoms) for factor in _factors(len(atoms), _exponents(terms, atoms))]


@lru_cache(maxsize=4096)
def _factors(variables: int, exponents: _Exponents) -> list[Any]:
    content, powers = _ring(variables).dtype(exponents).factor_list()
    first, *others = [factor for factor, power in powers for _ in range(power)]
    return [first * content, *others]
