"""Writes a sum as an expression, with its terms in loop order so that each invariant part is one node."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, groupby, pairwise
from math import gcd
from typing import Any

from jitir.algebra.polynomials import Poly, Polynomials, Sum, Term, constant_vector, signed, terms_range
from jitir.ir.expr import SYMBOLS, Binary, Cast, Expr, Imm, Shuffle, Ternary, Unary, binary, cast
from jitir.ir.make import broadcast, vector
from jitir.ir.ops import Op
from jitir.ir.order import postorder
from jitir.ir.types import Type, s32, s64, u32, u64
from jitir.machine.costs import CostModel, constant_lanes, is_short
from jitir.values.intervals import Range

_Piece = tuple[Expr, int]  # A factor and its coefficient.
_TRIPS_PER_LEVEL = 8
_FACTORED_TERMS = (4, 6)  # As many as a product of two short sums has. Factoring more takes sympy too long.
_NIBBLE = 16
_PACKED = 3  # The instructions of a constant vector whose lanes fit an immediate.
_COARSE_STEPS = 4
_SHARED_BASE = 2  # If more vectors than this have one scalar part, that is best added to the pointer once.
_SHORT = 1 << 15
_ADD, _SUB, _MUL = Op.ADD, Op.SUB, Op.MUL  # A member of an enum is slow to look up.


def fits_32_bits(values: Range) -> bool:
    return values.fits(s32) or values.fits(u32)


def as_unsigned(expr: Expr) -> Expr:
    """The low 32 bits as `u32`. Constant vectors are written in that type, which saves a move."""
    if expr.summary & SYMBOLS or expr.type.lanes == 1 or expr.type.bits != 32:
        return cast(u32.x(expr.type.lanes), expr)
    if isinstance(expr, Shuffle) and (lanes := constant_lanes(expr)) and min(lanes) >= 0 and not expr.is_broadcast:
        return vector(Imm(lane, u32) for lane in lanes)
    if isinstance(expr, Binary | Ternary) and expr.op in (_ADD, _MUL, Op.MAD):
        return expr.with_children([as_unsigned(expr.a), *expr.children[1:]])
    return cast(u32.x(expr.type.lanes), expr)


def _is_narrow(term: Term) -> bool:
    return all(atom.type.bits <= 32 for atom in term[0].atoms) and fits_32_bits(terms_range([term]))


def _has_cross_terms(terms: Sequence[Term]) -> bool:
    """Multiplied out, (a + b) * (c + d) has two pairs of terms with one product. Other sums are not worth factoring."""
    pairs = [frozenset(Counter(m.atoms + n.atoms).items()) for (m, _), (n, _) in combinations(terms, 2)]
    return len(set(pairs)) < len(pairs)


def _products_with(terms: Sequence[Term]) -> dict[Expr, int]:
    """For each atom, in how many of the terms it multiplies another."""
    counts: dict[Expr, int] = {}
    for monomial, _ in terms:
        for atom in dict.fromkeys(monomial.atoms) if len(monomial.atoms) > 1 else ():
            counts[atom] = counts.get(atom, 0) + 1
    return counts


def _by_level(term: Term) -> int:
    return term[0].level


class SumWriter:
    """With `fuse` it uses `mad` and `add3`. With `share`, sums that differ by a constant share one base."""

    def __init__(self, polys: Polynomials, costs: CostModel, fuse: bool, share: bool) -> None:
        self.polys, self.costs, self.share = polys, costs, share
        self.mad, self.add3 = (fuse and form not in costs.target.lacks for form in ("mad", "add3"))
        self._written: dict[tuple[Sum, int], Expr] = {}
        self._bases: dict[tuple[Poly, int], int] = {}
        self._ramp_shifts: dict[tuple[int, ...], int] = {}
        self._popularity: Counter[Term] = Counter()
        self._plain: dict[tuple[Poly, Type], Expr] = {}
        self._weights: dict[Expr, float] = {}

    def expect(self, values: Iterable[Sum]) -> None:
        """Terms that several of these sums have are written first, so that the sums start with the same nodes."""
        self._popularity.update(term for poly in dict.fromkeys(value.poly for value in values) for term in poly.terms)

    def write(self, value: Sum, type_: Type) -> Expr:
        """An expression of exactly that type."""
        if value.is_const:
            return broadcast(Imm.from_bits(type_.wrap(value.const), type_.elem), type_.lanes)
        expr = self.write_addend(value) if type_.bits == 64 else self.low_bits(value, 32)
        return expr if expr.type is type_ else broadcast(cast(type_.x(expr.type.lanes), expr), type_.lanes)

    def write_addend(self, value: Sum) -> Expr:
        """An expression, narrower if it can be, that may be added to a 64-bit value."""
        expr = self.low_bits(value, 64)
        return expr if expr.type.bits == 64 else self._exactly(expr, self.polys.reduced(value, s64).range)

    def write_stored(self, value: Sum, type_: Type) -> Expr:
        """Like `write`, but the sign of the type is free, as it is in a store."""
        if value.is_const:
            number = signed(value.const, type_.bits)
            return broadcast(Imm(number if type_.bits >= 32 else type_.wrap(number)), type_.lanes)
        expr = self.low_bits(value, 64 if type_.bits == 64 else 32)
        return broadcast(expr, type_.lanes) if expr.type.bits == type_.bits else self.write(value, type_)

    def write_exact(self, value: Sum, lanes: int = 1) -> Expr:
        """An expression, of any integer type, whose value is the sum itself. Some type must hold it."""
        values = value.range
        if value.is_const:
            expr: Expr = Imm(value.const)
        elif fits_32_bits(values) and all(atom.type.bits <= 32 for m, _ in value.poly.terms for atom in m.atoms):
            expr = self.low_bits(value, 32)
            expr = expr if values.fits(expr.type) else Cast((s32 if values.fits(s32) else u32).x(expr.type.lanes), expr)
        else:
            expr = self.write(value, (s64 if values.fits(s64) else u64).x(value.poly.lanes))
        return broadcast(expr, max(lanes, expr.type.lanes))

    def write_plain(self, value: Sum, type_: Type) -> Expr:
        """Term by term in a type of 32 or 64 bits. It is quick to write, for a sum that a later pass will rewrite."""
        poly, const = value
        number = broadcast(Imm.from_bits(type_.wrap(const), type_.elem), type_.lanes)
        if not poly.number:
            return number
        if (poly, type_) not in self._plain:
            parts = [constant_vector(poly.ramp)] if poly.ramp else []
            for monomial, by in poly.terms:
                factors = [cast(type_.x(atom.type.lanes), atom) for atom in monomial.atoms]
                parts.append(reduce(operator.mul, factors + [Imm(type_.wrap(by), type_.elem)] * (by != 1)))
            total = reduce(operator.add, [cast(type_.x(part.type.lanes), part) for part in parts])
            self._plain[poly, type_] = broadcast(total, type_.lanes)
        return binary(_ADD, self._plain[poly, type_], number) if const else self._plain[poly, type_]

    def least_cost(self, value: Sum) -> int:
        """No way to write the sum takes fewer instructions."""
        terms = value.poly.terms
        adds = max(len(terms) - 1 + (value.const != 0), 0)
        return adds // 2 if self.mad or self.add3 else adds + len({abs(coefficient) for _, coefficient in terms} - {1})

    def forms(self, value: Sum, type_: Type) -> list[Expr]:
        """The expression that was written for this value, if one was."""
        expr = self._written.get((value, max(type_.bits, 32)), None if value.const else value.poly.atom)
        return [] if expr is None else [expr]

    def base_const(self, poly: Poly) -> int:
        """The constant with which this poly is cheapest to have in 32 bits."""
        return self._bases.get((poly, 32), 0)

    def low_bits(self, value: Sum, bits: int) -> Expr:
        """An expression that agrees with the sum in its low bits. If it has fewer, the sum fits 32 bits."""
        key = value, bits
        expr = self._written.get(key)
        if expr is None:
            expr = self._written[key] = self._fresh(self.polys.reduced(value, s64 if bits == 64 else s32), bits)
        return expr

    def _fresh(self, value: Sum, bits: int) -> Expr:
        poly, const = value = self.polys.reduced(self.without_remainders(value), s32) if bits == 32 else value
        if not poly.number:  # Every term was a multiple of 2**bits.
            return Imm(const)
        if bits == 64 and fits_32_bits(value.range) and all(map(_is_narrow, poly.terms)):
            return self.low_bits(value, 32)
        base = (
            self._bases.setdefault((poly, bits), const) if self.share and not self._is_one_step(value, bits) else const
        )
        if base != const:
            start = self.low_bits(Sum(poly, base), bits)
            ends_by_adding_base = isinstance(start, Binary) and start.op is _ADD and start.b is Imm(base)
            if ends_by_adding_base and not const and bits == 32:  # Write `x`, and not `x + base - base`.
                return start.children[0]
            if bits == 32 or start.type.bits == 64:
                return start + broadcast(Imm(signed(const - base, bits)), poly.lanes)
        if poly.lanes > 1:
            whole = self._vector(value, bits)
            other = self.narrow_vector(value) if bits == 64 and not self.costs.target.native_int64 else None
            return whole if other is None else min(whole, other, key=self.hoisted_cost)
        return self._chain(poly.terms, const, 32, 1) if bits == 32 else self._wide(poly.terms, const)

    def without_remainders(self, value: Sum) -> Sum:
        """`x / 4 * 64 + x % 4` is `x / 4 * 60 + x`, which has as many terms and no remainder."""
        polys, terms = self.polys, value.poly.terms
        for monomial, by in terms:
            atom = monomial.atoms[0]
            inner = atom.a if isinstance(atom, Cast) else atom
            if len(monomial.atoms) > 1 or not isinstance(inner, Binary) or inner.op is not Op.MOD:
                continue
            quotient = cast(atom.type, binary(Op.DIV, inner.a, inner.b))
            dividend, is_narrow = polys.ranges.of(inner.a), inner.type.bits == atom.type.bits == 32
            if is_narrow and isinstance(inner.b, Imm) and inner.b.bits > 0 and dividend.lo >= 0:
                parts = [(polys.atom(atom), -by), (polys.atom(inner.a), by), (polys.atom(quotient), -by * inner.b.bits)]
                new = polys.combined([(value, 1), *parts], 0)
                was_short = is_short(value.poly.largest)
                if new and len(new.poly.terms) <= len(terms) and is_short(new.poly.largest) >= was_short:
                    return self.without_remainders(new)
        return value

    def _is_one_step(self, value: Sum, bits: int) -> bool:
        poly, const = value
        is_mad = self.mad and bits == 32 and poly.lanes == len(poly.terms) == 1
        adds_in_mad = abs(const) < _SHORT and not self.costs.target.onednn
        return poly.atom is not None or (is_mad and is_short(poly.largest) and adds_in_mad)

    def _vector(self, value: Sum, bits: int) -> Expr:
        poly, lanes = value.poly, value.poly.lanes
        uniform = self.polys.of_terms(term for term in poly.terms if term[0].lanes == 1)
        varying = [term for term in poly.terms if term[0].lanes > 1]
        const, parts = value.const, list[tuple[Expr, Range]]()
        if varying:
            narrow = bits == 32 or (all(map(_is_narrow, varying)) and fits_32_bits(terms_range(varying)))
            parts.append((self._chain(varying, 0, 32 if narrow else 64, lanes), terms_range(varying)))
        if poly.ramp:
            shift = self._ramp_shift(poly.ramp, uniform, const, bits)
            ramp, const = [signed(lane + shift, bits) for lane in poly.ramp], const - shift
            parts.append((self.ramp(ramp), Range(min(ramp), max(ramp))))
        exprs = [expr if bits == 32 or expr.type.bits == 64 else self._exactly(expr, values) for expr, values in parts]
        if uniform.number or const:
            scalar = Sum(uniform, const)
            first = self.write_stored(scalar, s32) if bits == 32 else self.write(scalar, u64)
            exprs.insert(0, broadcast(first, lanes))
        total = exprs[0] if bits == 32 or exprs[0].type.bits == 64 else Cast(s64.x(lanes), exprs[0])
        for expr in exprs[1:]:
            total = total + expr
        return total

    def ramp(self, lanes: list[int], start: Expr | None = None) -> Expr:
        """The constant vector, added to `start` if that is given.

        Irregular lanes take a move each. A sum of coarse steps and fine ones may take fewer, and so may a multiple
        of a vector whose steps are small.
        """
        whole = constant_vector(lanes)
        gaps = [abs(b - a) for a, b in pairwise(sorted(set(lanes)))]
        options = [[lanes]]
        if whole.type.bits == 32 and self.costs.own(whole) > _PACKED and gaps:
            least, fine, stepped = min(lanes), min(gaps), lanes[:1]
            for lane in lanes[1:]:
                stepped.append(stepped[-1] if 0 <= lane - stepped[-1] < _NIBBLE * fine else lane)
            steps = {gap for gap in gaps if gap > fine} | {lane - lanes[0] for lane in stepped if lane > lanes[0]}
            rounded = [[lane - (lane - least) % step for lane in lanes] for step in sorted(steps)[:_COARSE_STEPS]]
            for coarse in (stepped, *rounded):
                options.append([[lane - base for lane, base in zip(lanes, coarse)], coarse])
        return min((self._vector_sum(parts, start) for parts in options), key=self.costs.expr)

    def _vector_sum(self, parts: list[list[int]], total: Expr | None) -> Expr:
        for lanes in parts:
            if total is not None and not any(lanes):
                continue
            whole, common = constant_vector(lanes), gcd(*lanes)
            factor = next(
                (common // by for by in range(1, _NIBBLE**2) if common % by == 0 and is_short(common // by)), 1
            )
            forms = [whole if total is None else total + whole]
            if factor > 1 and common // factor < _SHORT and whole.type.bits == 32 and self.costs.own(whole) > _PACKED:
                small, by = constant_vector(lane // factor for lane in lanes), self._number(factor, 32, len(lanes))
                if total is None or not self.mad:
                    forms.append(small * by if total is None else total + small * by)
                else:
                    forms.append(Ternary(Op.MAD, total, small, by))
            total = min(forms, key=self.costs.expr)
        assert total is not None
        return total

    def narrow_vector(self, value: Sum) -> Expr | None:
        """A 64-bit scalar plus a vector that has all 32-bit terms, if those fit. That takes just one 64-bit add."""
        poly = value.poly
        narrow = [term for term in poly.terms if _is_narrow(term)]
        wide = self.polys.of_terms(term for term in poly.terms if term not in narrow)
        scalar = Sum(self.polys.of_terms(narrow), value.const)
        values = Sum(self.polys.of_terms(narrow, poly.ramp), value.const).range
        if not (poly.ramp and wide.number and narrow and wide.lanes == scalar.lanes == 1 and fits_32_bits(values)):
            return None
        if min(self._popularity[term] for term in narrow) > _SHARED_BASE:
            return None
        least = min(poly.ramp)
        start = broadcast(self.write(scalar.shifted(least), u32 if values.lo >= 0 else s32), poly.lanes)
        offsets = self.ramp([lane - least for lane in poly.ramp], start)
        if offsets.type.bits != 32:
            return None
        if self.mad and not scalar.level and Range(least, max(poly.ramp)).shifted(value.const).fits(s32):
            # The ramp can start a chain of mads, which saves their first multiply.
            ramp = self.ramp([lane + value.const for lane in poly.ramp])
            pieces = self._pieces(narrow, 32, poly.lanes)
            chain = self._added(as_unsigned(ramp) if values.lo >= 0 else ramp, pieces, 0, 32, poly.lanes)
            offsets = min(offsets, chain, key=self.costs.expr) if ramp.type.bits == 32 else offsets
        return broadcast(self.write(Sum(wide), u64), poly.lanes) + self._exactly(offsets, values)

    def _ramp_shift(self, ramp: tuple[int, ...], uniform: Poly, const: int, bits: int) -> int:
        """The part of the constant that goes in the ramp: what the scalar beside it does not have already.
        A ramp that was written before is used again as it is."""
        if not uniform.number:
            return const
        shift = const - self._bases.get((uniform, bits), 0 if uniform.atom is not None else const)
        if not self.share or not s32.lo <= shift + min(ramp) <= shift + max(ramp) <= s32.hi:
            shift = 0
        if bits == 64 and not self.costs.target.native_int64:
            shift = max(shift, -min(ramp))
        return self._ramp_shifts.setdefault(ramp, shift)

    def _exactly(self, expr: Expr, values: Range) -> Expr:
        """Give a 32-bit result the sign that widens to its true value. Without native 64-bit adds,
        unsigned is the cheaper one."""
        wants_unsigned = values.lo >= 0 and not self.costs.target.native_int64 and expr.type.signed
        if values.fits(expr.type) and not wants_unsigned:
            return expr
        return as_unsigned(expr) if values.lo >= 0 else Cast(s32.x(expr.type.lanes), expr)

    def _wide(self, terms: Sequence[Term], const: int) -> Expr:
        """Terms are added in 32 bits as far as their ranges allow. The cost model picks among the groupings."""
        narrow = sorted(filter(_is_narrow, terms), key=_by_level)
        wide = sorted((term for term in terms if term not in narrow), key=_by_level)
        inner = sum(term[0].level == narrow[-1][0].level > 0 for term in narrow)
        options = []
        for cut in dict.fromkeys((0, len(narrow) - inner if inner else 0)):
            runs = [*self._runs(narrow[:cut]), *self._runs(narrow[cut:])]
            folded = [0]
            if runs:
                first = terms_range(runs[0])
                bias = -first.lo if first.lo < 0 and not self.costs.target.native_int64 else 0
                folded = [c for c in dict.fromkeys((const, 0, bias)) if fits_32_bits(first.shifted(c))]
            options += [self._joined(wide, runs, inside, const - inside) for inside in folded]
        return min(options, key=self.hoisted_cost) if len(options) > 1 else options[0]

    @staticmethod
    def _runs(terms: list[Term]) -> Iterator[list[Term]]:
        run: list[Term] = []
        for term in terms:
            if not fits_32_bits(terms_range([*run, term])):
                yield run
                run = []
            run.append(term)
        if run:
            yield run

    def _joined(self, wide: list[Term], runs: list[list[Term]], inside: int, outside: int) -> Expr:
        parts: list[tuple[int, Expr]] = []
        for level, group in groupby(wide, _by_level):
            parts.append((level, self._chain(list(group), 0, 64, 1)))
        for at, run in enumerate(runs):
            const = 0 if at else inside
            expr = self.low_bits(Sum(self.polys.of_terms(run), const), 32)
            parts.append((run[-1][0].level, self._exactly(expr, terms_range(run).shifted(const))))
        if signed(outside, 64):
            parts.append((0, Imm(signed(outside, 64))))
        first, *rest = (expr for _, expr in sorted(parts, key=lambda part: part[0]))
        total = first if first.type.bits == 64 or (rest and rest[0].type.bits == 64) else Cast(s64, first)
        for expr in rest:
            total = total + expr
        return total

    def hoisted_cost(self, root: Expr) -> float:
        """The cost if every node were hoisted as far as it can be."""
        weights = self._weights
        for node in postorder((root,), weights):
            own = self.costs.own(node) * _TRIPS_PER_LEVEL ** min(self.polys.level(node), 8)
            weights[node] = min(own + sum([weights[child] for child in node.children]), 1e15)
        return weights[root]

    def _chain(self, terms: Sequence[Term], const: int, bits: int, lanes: int) -> Expr:
        """Where atoms multiply each other, the sum may be cheaper factored as a whole than level by level."""
        by_level = self._by_level(terms, const, bits, lanes)
        products = [monomial for monomial, _ in terms if len(monomial.atoms) > 1]
        if len(products) < 2:
            return by_level
        forms = []
        if len({monomial.level for monomial in products}) > 1:
            forms.append(self._added(None, self._horner_pieces(terms, bits, lanes, outermost=True), const, bits, lanes))
        may_factor = len(products) == len(terms) in _FACTORED_TERMS and _has_cross_terms(terms)
        if may_factor and len(factors := self.polys.factors(terms)) > 1:
            product = reduce(operator.mul, [self._factor(factor, bits, lanes) for factor in factors])
            forms.append(self._added(None, [(product, 1)], const, bits, lanes))
        return min([*forms, by_level], key=self.hoisted_cost) if forms else by_level

    def _by_level(self, terms: Sequence[Term], const: int, bits: int, lanes: int) -> Expr:
        levels: dict[int, list[Term]] = {}
        for term in sorted(terms, key=self._popularity.__getitem__, reverse=True) if self._popularity else terms:
            level = term[0].level
            if level in levels:
                levels[level].append(term)
            else:
                levels[level] = [term]
        total: Any = None
        for level in sorted(levels):
            total, const = self._added(total, self._pieces(levels[level], bits, lanes), const, bits, lanes), 0
        return total  # type: ignore[no-any-return]

    def _operand(self, atom: Expr, bits: int, lanes: int) -> Expr:
        if (atom.type.bits == 64) != (bits == 64):
            atom = Cast((s64 if bits == 64 else s32).x(atom.type.lanes), atom)
        return atom if atom.type.lanes == lanes else broadcast(atom, lanes)

    def _pieces(self, terms: Sequence[Term], bits: int, lanes: int) -> list[_Piece]:
        """Terms of one level, each as a factor and its coefficient."""
        pieces = []
        plain = s32 if bits == 32 and lanes == 1 else None
        for monomial, coefficient in terms:
            if len(monomial.atoms) > 1:
                return self._horner_pieces(terms, bits, lanes)
            atom = monomial.atoms[0]
            pieces.append((atom if atom.type is plain else self._operand(atom, bits, lanes), coefficient))
        return pieces

    def _horner_pieces(self, terms: Sequence[Term], bits: int, lanes: int, outermost: bool = False) -> list[_Piece]:
        """Takes out the atom that most products have, and so on. Among equals it takes the innermost or outermost."""
        pieces: list[_Piece] = []
        sign = -1 if outermost else 1
        while counts := _products_with(terms):
            most = max(counts.values())
            commonest = [atom for atom, count in counts.items() if count == most]
            atom = (min if outermost else max)(commonest, key=self.polys.level)
            inner, terms = self.polys.horner_step(terms, atom)
            operands = self._factor(inner, bits, lanes), self._operand(atom, bits, lanes)
            pieces.append((binary(_MUL, *operands[::-sign]), 1))
        return self._pieces(terms, bits, lanes) + pieces

    def _factor(self, value: Sum, bits: int, lanes: int) -> Expr:
        return broadcast(self.write(value, s64.x(value.poly.lanes)) if bits == 64 else self.low_bits(value, 32), lanes)

    @staticmethod
    def _number(value: int, bits: int, lanes: int) -> Expr:
        number = value if -_SHORT <= value < _SHORT else signed(value, bits)
        imm = Imm.from_bits(number, s32) if bits == 32 else Imm(number)
        return imm if lanes == 1 else broadcast(imm, lanes)

    def _added(self, total: Expr | None, pieces: list[_Piece], const: int, bits: int, lanes: int) -> Expr:
        """A long coefficient takes a slow multiply and cannot be part of a `mad`, so long ones may share a factor."""
        long = [piece for piece in pieces if (abs(piece[1]) > 1 if bits == 64 else not is_short(piece[1]))]
        groupings = []
        for members, common in self._common_factors(pieces, long, bits) if long else ():
            inner = self._added(None, [(factor, c // common) for factor, c in members], 0, bits, lanes)
            groupings.append([(inner, common), *(piece for piece in pieces if piece not in members)])
        if not groupings or not (self.mad and bits == 32):
            return self._in_a_row(total, groupings[0] if groupings else pieces, const, bits, lanes)
        forms = [self._in_a_row(total, each, const, bits, lanes) for each in (*groupings, pieces)]
        return min(forms, key=self.costs.expr)

    def _common_factors(self, pieces: list[_Piece], long: list[_Piece], bits: int) -> list[tuple[list[_Piece], int]]:
        """Factors that are worth trying, each with the pieces that it is taken out of."""
        common = gcd(*[c for _, c in long])
        found = [(long, common)] * (common > 1 and len(long) > 1)
        if self.mad and bits == 32:
            low = min(common & -common, _SHORT)
            found[:0] = [(long, low)] * (low > 1 and not is_short(common))
            # A piece whose own coefficient is taken out needs no multiply.
            dividing = [(factor, c) for factor, c in pieces if is_short(c) and abs(c) > 1 and common % c == 0]
            if best := max(dividing, key=lambda piece: abs(piece[1]), default=None):
                found.append(([*long, best], best[1]))
        return found

    def _in_a_row(self, total: Expr | None, pieces: list[_Piece], const: int, bits: int, lanes: int) -> Expr:
        number, fuse = self._number, self.mad and bits == 32
        plain = [] if total is None else [total]
        negated, scaled, others = [], [], []
        for factor, coefficient in pieces:
            if coefficient == 1:
                plain.append(factor)
            elif coefficient == -1:
                negated.append(factor)
            else:
                others.append((factor, coefficient))
        for factor, coefficient in others if fuse or len(others) < 2 else self._like_terms_joined(others):
            if fuse and is_short(coefficient):
                scaled.append((factor, coefficient))
            else:
                plain.append(binary(_MUL, factor, number(coefficient, bits, lanes)))
        # A longer constant cannot be part of a three-source instruction, and in oneDNN none starts a mad.
        if const and abs(const) < _SHORT and (plain or not (scaled and self.costs.target.onednn)):
            plain.append(number(const, bits, lanes))
            const = 0
        if not plain and scaled:
            factor, coefficient = scaled.pop(0)
            plain.append(factor * number(coefficient, bits, lanes))
        total = plain.pop(0) if plain else Unary(Op.NEG, negated.pop(0))
        while self.add3 and bits == 32 and len(plain) > 1:
            total = Ternary(Op.ADD3, total, plain.pop(0), plain.pop(0))
        for factor in plain:
            total = binary(_ADD, total, factor)
        for factor, coefficient in scaled:
            total = Ternary(Op.MAD, total, factor, number(coefficient, bits, lanes))
        for factor in negated:
            total = binary(_SUB, total, factor)
        return binary(_ADD, total, number(const, bits, lanes)) if const else total

    @staticmethod
    def _like_terms_joined(pieces: list[_Piece]) -> list[_Piece]:
        """Without `mad`, the factors of one coefficient are added first, and share its multiply."""
        joined: dict[int, Expr] = {}
        for factor, coefficient in pieces:
            if coefficient in joined:
                joined[coefficient] = binary(_ADD, joined[coefficient], factor)
            elif -coefficient in joined:
                joined[-coefficient] = binary(_SUB, joined[-coefficient], factor)
            else:
                joined[coefficient] = factor
        return list(zip(joined.values(), joined))
