"""Matches patterns against sums in normal form, so that one rule covers every order and grouping of the terms.

The pattern `x * c + y` matches `t + n * 8 + k * 4` with `x = n * 2 + k`, `c = 4` and `y = t`. The pattern `x < 0`
matches any ordering compare, with the difference of its sides. A split is only ever a guess: each term of the
pattern is subtracted from the sum, and there is a match if nothing is left.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import cache
from math import gcd
from typing import Any

from jitir.algebra.polynomials import Sum
from jitir.ir.expr import Binary, Cast, Expr, Imm, Select, Ternary, Unary
from jitir.ir.ops import COMPARES, Op
from jitir.ir.types import Type, s32, s64
from jitir.rules.matching import Bindings, Matcher, as_sum, head
from jitir.rules.rule import is_ring, wants_const

_Product = tuple[int, tuple[Expr, ...]]  # A term of a pattern: its literal coefficient, and its other factors.
_SAME_IN_ANY_TYPE = (Op.MIN, Op.MAX, Op.DIV, Op.MOD, Select)


def _products(node: Any, sign: int = 1) -> list[_Product]:
    if isinstance(node, Imm) or not is_ring(node):
        return [(sign * node.bits, ()) if isinstance(node, Imm) else (sign, (node,))]
    if isinstance(node, Unary | Ternary):
        return _products(node.a, -sign) if isinstance(node, Unary) else _products(node.expanded(), sign)
    if node.op is Op.MUL:
        return [(k * m, f + g) for k, f in _products(node.a, sign) for m, g in _products(node.b)]
    return _products(node.a, sign) + _products(node.b, sign if node.op is Op.ADD else -sign)


@cache
def _terms(pattern: Expr) -> list[_Product] | None:
    """Those that say most come first. None if the pattern mixes types, so that it is no plain sum."""
    products = _products(pattern)
    is_plain = all(child.type is pattern.type for child in pattern.children)
    is_plain &= all(_terms(child) is not None for child in pattern.children if is_ring(child))
    order = sorted(products, key=lambda p: (bool(p[1]), not any(f.children for f in p[1]), -len(p[1])))
    return order if is_plain and pattern.type.bits >= 32 else None


class TermMatcher(Matcher):
    def key(self, node: Expr) -> Hashable:
        return Op.ADD if is_ring(node) else Op.LT if head(node) is Op.LE else head(node)

    def matches(self, pattern: Any, node: Any, found: Bindings) -> Iterator[Bindings]:
        algebra, is_sum = self.algebra, node.__class__ is Sum
        if not is_sum and (node.type.base != pattern.type.base or algebra.data.is_data(node)):
            return Matcher.matches(self, pattern, node, found)
        if not pattern.type.is_int:
            is_test = pattern.__class__ is Binary and pattern.op in (Op.LT, Op.EQ, Op.NE)
            if is_test and pattern.b.__class__ is Imm and pattern.b.type.is_int and not pattern.b.bits:
                gap = self._gap(pattern, node)
                return iter(()) if gap is None else self.matches(pattern.a, gap, found)
            return Matcher.matches(self, pattern, node, found)
        if pattern.children and not is_ring(pattern):
            return self._match_atom(pattern, node, found) if is_sum else Matcher.matches(self, pattern, node, found)
        if pattern.children:
            terms = _terms(pattern)
            return iter(()) if terms is None else self._match_terms(terms, as_sum(algebra, node), found)
        if pattern.__class__ is Imm or pattern in found:
            gap = algebra.polys.subtract(as_sum(algebra, node), as_sum(algebra, found.get(pattern, pattern)))
            return iter([found] * (gap.is_const and not pattern.type.wrap(gap.const)))
        return iter([found | {pattern: node}] * (not wants_const(pattern) or as_sum(algebra, node).is_const))

    def _gap(self, pattern: Binary, node: Any) -> Sum | None:
        """A sum that compares with zero in the pattern's way exactly where the node holds."""
        if node.__class__ is not Binary or node.op not in COMPARES or self.key(node) is not pattern.op:
            return None
        type_, algebra = node.operand_type, self.algebra
        if pattern.a.type is not (s64 if type_.bits == 64 else s32):
            return None
        a, b = (algebra.exact_as(side, type_) for side in self.operands(node))
        gap = algebra.polys.subtract(a, b).shifted(-(head(node) is Op.LE))
        return gap if algebra.conditions.range(gap).fits(pattern.a.type) else None

    def _match_atom(self, pattern: Expr, value: Sum, found: Bindings) -> Iterator[Bindings]:
        atom: Any = None if value.const else value.poly.atom
        ranges, type_ = self.algebra.ranges, pattern.type
        if atom.__class__ is Cast and atom.a.type.is_int and ranges.of(atom.a).fits(atom.type):
            atom = atom.a
        if atom is None or not atom.children or head(atom) != head(pattern):
            return
        if atom.type.base == type_.base:
            yield from Matcher.matches(self, pattern, atom, found)
        elif head(atom) in _SAME_IN_ANY_TYPE and self.rounds_down(atom) and not self.algebra.data.is_data(atom):
            # The algebra drops casts, and divides in 32 bits where it can.
            *cond, a, b = self.operands(atom)
            a, b = (self.algebra.exact_as(side, atom.type) for side in (a, b))  # type: ignore[assignment]
            if _fit(type_, a, b) and (head(atom) is not Op.DIV or ranges.as_type(atom.b, atom.type).lo >= 0):
                yield from self.match_operands(pattern, [*cond, a, b], found)

    def _match_terms(self, terms: list[_Product], rest: Sum, found: Bindings) -> Iterator[Bindings]:
        polys = self.algebra.polys
        if not terms:
            yield from [found] * (rest.is_const and not rest.const)
            return
        (coefficient, factors), *later = terms
        known: Sum | None = polys.constant(coefficient)
        for factor in factors:
            known = polys.multiply(known, as_sum(self.algebra, found[factor])) if known and factor in found else known
        if known is None:
            return
        if free := [factor for factor in factors if factor not in found]:
            for guess in self._guesses(free, known, rest, found, is_last=not later):
                yield from self._match_terms(terms, rest, guess)
            return
        present = dict(rest.poly.terms)
        if all(monomial in present for monomial, _ in known.poly.terms[-1:]):
            yield from self._match_terms(later, polys.subtract(rest, known), found)

    def _guesses(self, free: list[Expr], known: Sum, rest: Sum, found: Bindings, is_last: bool) -> Iterator[Bindings]:
        """Ways to bind one more factor of a term, whose other factors multiply to `known`."""
        polys, terms = self.algebra.polys, rest.poly.terms
        factor = max(free, key=lambda each: (bool(each.children), wants_const(each)))
        values: list[Sum]
        if factor.children or (len(free) > 1 and not wants_const(factor)):
            for atom in dict.fromkeys(atom for monomial, _ in terms for atom in monomial.atoms):
                if atom.children or not factor.children:
                    value = polys.atom(atom)
                    yield from (more | {factor: value} for more in self.matches(factor, value, found))
            return
        if len(free) > 1:
            values = list(map(polys.constant, self._scales(rest, found, is_last)))
        elif known.is_const and abs(known.const) == 1:
            pieces = [Sum(polys.of_terms([term])) for term in terms] + [polys.constant(rest.const)] * bool(rest.const)
            values = [polys.scale(each, known.const) for each in dict.fromkeys([rest] + pieces * (not is_last))]
        else:
            values = self._quotients(rest, known, wants_const(factor), is_last)
        yield from (found | {factor: value} for value in values if value.is_const or not wants_const(factor))

    def _scales(self, rest: Sum, found: Bindings, is_last: bool) -> list[int]:
        """The constants that might be taken out of some terms, or out of all."""
        if is_last:
            common = gcd(rest.poly.content, rest.const)
            is_negative = all(coefficient < 0 for _, coefficient in rest.poly.terms)
            return [common] * (common > 1) + [-common] * (is_negative and not rest.is_const)
        sums = [as_sum(self.algebra, bound) for wildcard, bound in found.items() if wildcard.type.is_int]
        limits = [each.const for each in sums if each.is_const] or [0]
        scales = {gcd(coefficient, limit) for _, coefficient in rest.poly.terms for limit in limits}
        return sorted((scales | {gcd(a, b) for a in scales for b in scales}) - {1}, reverse=True)

    def _quotients(self, rest: Sum, divisor: Sum, is_const: bool, is_last: bool) -> list[Sum]:
        """What the divisor's leading term goes into: evenly, to the nearest, and rounding down."""
        polys = self.algebra.polys
        *_, (lead, by) = [(polys.monomial(()), divisor.const), *divisor.poly.terms]
        if not by:
            return []
        multiples = []
        for monomial, coefficient in [(polys.monomial(()), rest.const), *rest.poly.terms]:
            others = list(monomial.atoms)
            for atom in lead.atoms:
                if atom not in others:
                    break
                others.remove(atom)
            else:
                multiples += [(polys.monomial(tuple(others)), coefficient)] * (not (is_const and others))
        roundings = [lambda c: 0 if c % by else c // by, lambda c: (2 * c + by - 1) // (2 * by), lambda c: c // by]
        quotients = []
        for rounded in roundings[: 1 if is_last or is_const else 3]:
            const = sum(c // by for monomial, c in multiples if not monomial.atoms)
            terms = [(monomial, rounded(c)) for monomial, c in multiples if monomial.atoms]  # type: ignore[no-untyped-call]
            quotients.append(Sum(polys.of_terms(terms), const))
        quotients += [Sum(quotients[0].poly)] * (not is_last and not is_const)
        return [each for each in dict.fromkeys(quotients) if not each.is_const or each.const or is_last]


def _fit(type_: Type, *values: Any) -> bool:
    return all(value.range.fits(type_) for value in values)
