"""The simplifier's rules. Sums and masks have normal forms, so these are about the operators in between.

They are matched term by term, where a coefficient may be 1 and a rest may be 0. Many results are no smaller as
they stand. The simplifier keeps one only if it is smaller once it has been simplified in its turn.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator

from jitir.ir.expr import FALSE, TRUE, ZERO, Cast, Expr
from jitir.ir.make import div_up, maximum, minimum, select
from jitir.ir.types import s32
from jitir.rules.rule import Rule, any_ints, any_masks, const_ints, is_pow2, no_wrap

_Operator = Callable[[Expr, Expr], Expr]

x, y, z, w, v = any_ints("x y z w v")
c, d, e, f = const_ints("c d e f")
a, b, m = any_masks("a b m")


def _divides(divisor: Expr, value: Expr) -> Expr:
    return (divisor > 0) & (value % divisor).eq(0)


def _division() -> Iterator[Rule]:
    in_first_period = x.eq(0) | ((x >= 0) & (x < y))
    yield Rule("div-first-period", x / y, 0, in_first_period)
    yield Rule("mod-first-period", x % y, x, in_first_period)
    yield Rule("div-below-zero", x / y, -1, (x < 0) & (x + y >= 0))
    yield Rule("mod-below-zero", x % y, x + y, (x < 0) & (x + y >= 0))
    yield Rule("div-takes-multiples", (x * y + z) / y, x + z / y, no_wrap)
    yield Rule("mod-drops-multiples", (x * y + z) % y, z % y, no_wrap)
    yield Rule("div-by-negative", x / c, -x / -c, (c < 0) & no_wrap)
    yield Rule("mod-by-negative", x % c, -(-x % -c), (c < 0) & no_wrap)
    for word, common in (("factor", c), ("variable", z)):
        yield Rule(f"div-cancels-{word}", (common * x) / (common * y), x / y, no_wrap)
        yield Rule(f"mod-takes-{word}", (common * x) % (common * y), x % y * common, no_wrap)
    in_two_steps = (d > 0) & _divides(c, d) & no_wrap
    yield Rule("div-in-two-steps", (x * c + y) / d, (x + y / c) / (d / c), in_two_steps)
    yield Rule("mod-in-two-steps", (x * c + y) % d, (x + y / c) % (d / c) * c + y % c, in_two_steps)
    yield Rule("div-of-div", (x / c + y) / d, (x + y * c) / (c * d), (c > 0) & (d > 0) & no_wrap)
    inner, unreduced = (x % c * e + y) % d, (x * e + y) % d
    yield Rule("mod-of-mod", inner, unreduced, _divides(d, c) & no_wrap)
    yield Rule("mod-of-scaled-mod", inner, unreduced, (d % e).eq(0) & (c % (d / e)).eq(0) & no_wrap)
    yield Rule("mod-of-variable-mod", (x % (y * v) * z + w) % y, (x * z + w) % y, no_wrap)
    yield Rule("mod-of-div-of-mod", (x % c / e + y) % d, (x / e + y) % d, (e > 0) & _divides(d * e, c) & no_wrap)
    yield Rule("div-of-mod", x % c / d, x / d % (c / d), (c > 0) & _divides(d, c) & no_wrap)
    yield Rule("div-of-mod-in-sum", (x % c * e + y) / d, ((x - x / c * c) * e + y) / d, _divides(d, c) & no_wrap)
    yield Rule("div-up-as-div", div_up(x, y), (x + y - 1) / y, (y > 0) & no_wrap)


def _rejoining() -> Iterator[Rule]:
    yield Rule("rejoin", x / c * d + x % c * e + y, x * e + y, d.eq(c * e))
    yield Rule("mod-as-div", x % y * z + w, (x - x / y * y) * z + w)
    yield Rule("div-as-mod", x / c * d + y, (x - x % c) * (d / c) + y, _divides(c, d))
    yield Rule("div-as-mod-by-variable", x / y * y * z + w, (x - x % y) * z + w)
    nested = (c > 0) & _divides(d, c) & no_wrap
    yield Rule("rejoin-low-digits", x % c / d * e + x % d * f + y, x % c * f + y, nested & e.eq(d * f))
    yield Rule("rejoin-high-digits", x % c / d * f + x / c * e + y, x / d * f + y, nested & e.eq(c / d * f))
    yield Rule("middle-digit", x / c * e + x / d * f + y, x / d % (c / d) * f + y, nested & e.eq(-(c / d) * f))
    joined = (x * d + y % d) % (c * d) * f + z
    yield Rule("join-digits", x % c * e + y % d * f + z, joined, (c > 0) & (d > 0) & e.eq(d * f) & no_wrap)
    yield Rule("div-difference", x / c * d + y / c * e + z, (y % c + x - y) / c * d + z, d.eq(-e) & no_wrap)
    yield Rule("div-absorbs-constant", x / c * e + d + y, (x + d / e * c) / c * e + y, (d % e).eq(0) & no_wrap)
    yield Rule("other-half", (x + 1) / 2 * c + y, (x - x / 2) * c + y, no_wrap)
    yield Rule("half-rounded-up", (x + 1) / 2 * c + y, (x / 2 + x % 2) * c + y, no_wrap)
    yield Rule("other-parity", (x + 1) % 2 * c + y, (1 - x % 2) * c + y, no_wrap)
    yield Rule("div-reflects", x / c * d + y, y - (c - 1 - x) / c * d, (c > 0) & (d < 0) & no_wrap)
    yield Rule("mod-reflects", x % c * d + y, (c - 1 - (-1 - x) % c) * d + y, (c > 0) & (d < 0) & no_wrap)


def _extremum(name: str, pick: _Operator, other: _Operator, wins: _Operator) -> Iterator[Rule]:
    """`wins(x, y)` holds where `pick(x, y)` is `x`."""
    yield Rule(f"{name}-decided", pick(x, y), x, wins(x, y))
    for sign, inner, scale in (("", pick, c > 0), ("-negated", other, c < 0)):
        first, second = x * c + w, y * c + w
        nested, whole = pick(inner(x, y) * c + w, z), inner(x, y) * c + w
        yield Rule(f"{name}-drops-loser{sign}", nested, pick(second, z), scale & wins(z, first) & no_wrap)
        yield Rule(f"{name}-regroups{sign}", nested, pick(pick(first, z), second), scale & no_wrap)
        yield Rule(f"{name}-takes-factor{sign}", pick(x * c, y * c), inner(x, y) * c, scale & no_wrap)
        yield Rule(f"{name}-absorbs-sum{sign}", whole, pick(first, second), scale & no_wrap)
        yield Rule(f"{name}-absorbs-div{sign}", whole / d, pick(first / d, second / d), scale & (d > 0) & no_wrap)
        join = operator.or_ if pick is minimum else operator.and_
        yield Rule(f"{name}-below-zero{sign}", whole < 0, join(first < 0, second < 0), scale & no_wrap)
    yield Rule(f"{name}-takes-term", pick(z + x, z + y), z + pick(x, y), no_wrap)
    yield Rule(f"{name}-takes-variable", pick(z * x, z * y), pick(x, y) * z, (z >= 0) & no_wrap)
    yield Rule(f"{name}-takes-divisor", pick(x / c + z, y / c), pick(x + z * c, y) / c, (c > 0) & no_wrap)
    yield Rule(f"{name}-distributes", pick(other(x, y), other(x, z)), other(x, pick(y, z)))
    yield Rule(f"{name}-enters-clamp", pick(other(x, y), z), other(pick(x, z), pick(y, z)))
    yield Rule(f"{name}-clamps-once", pick(other(pick(x, w), y), z), pick(other(x, y), z), wins(z, w))
    in_step = (x - y).eq(z - w)
    yield Rule(f"{name}-difference", pick(x, y) * c + pick(z, w) * d + v, (x - z) * c + v, c.eq(-d) & in_step)
    yield Rule(f"{name}-of-select", pick(select(a, x, y) * c + w, z), select(a, pick(first, z), pick(second, z)))
    yield Rule(f"select-as-{name}", select(a, x, y), pick(x, y), (~a | wins(x, y)) & (a | wins(y, x)))
    yield Rule(f"select-takes-{name}", select(a, pick(x, z), pick(y, z)), pick(select(a, x, y), z))
    for word, test in (("equal", Expr.eq), ("unequal", Expr.ne)):
        cases = (wins(x, y) & (x * c + w).eq(0)) | (wins(y, x) & (y * c + w).eq(0))
        result = cases if test is Expr.eq else ~cases
        yield Rule(f"{name}-{word}", test(pick(x, y) * c + w, 0), result, no_wrap)


def _selects() -> Iterator[Rule]:
    yield Rule("select-as-second", select(a, x, y), y, ~a | x.eq(y))
    yield Rule("select-as-first", select(a, x, y), x, a | x.eq(y))
    yield Rule("select-swaps", select(a, x, y), select(~a, y, x))
    yield Rule("select-takes-term", select(a, z + x, z + y), z + select(a, x, y))
    yield Rule("select-takes-factor", select(a, x * c, y * c), select(a, x, y) * c)
    yield Rule("select-takes-variable", select(a, z * x, z * y), select(a, x, y) * z)
    for name, op in (("div", operator.truediv), ("mod", operator.mod)):
        yield Rule(f"select-takes-{name}", select(a, op(x, z), op(y, z)), op(select(a, x, y), z))
        arms = op(x * c + w, z), op(y * c + w, z)
        yield Rule(f"{name}-of-select", op(select(a, x, y) * c + w, z), select(a, *arms))
    yield Rule("select-absorbs-sum", select(a, x, y) * z + w, select(a, x * z + w, y * z + w))
    for first, inner, holds in (("", select(b, x, y), b), ("-not", select(b, y, x), ~b)):
        yield Rule(f"select-joins-first{first}", select(a, inner, y), select(a & holds, x, y))
        yield Rule(f"select-joins-second{first}", select(a, y, inner), select(~a & holds, x, y))
    yield Rule("select-shares-first", select(a, select(b, x, y), select(b, x, z)), select(b, x, select(a, y, z)))
    yield Rule("select-shares-second", select(a, select(b, y, x), select(b, z, x)), select(b, select(a, y, z), x))
    yield Rule("mask-as-select", Cast(s32, a) * x + y, select(a, x + y, y), types=[s32])
    yield Rule("select-of-masks", select(a, b, m), (a & b) | (~a & m))


def _compares() -> Iterator[Rule]:
    tests: dict[str, _Operator] = {"less": operator.lt, "at-most": operator.le, "equal": Expr.eq, "unequal": Expr.ne}
    for name, test in tests.items():
        yield Rule(f"{name}-always", test(x, y), TRUE, test(x, y))
        yield Rule(f"{name}-never", test(x, y), FALSE, ~test(x, y))
    for name in ("less", "at-most"):
        test = tests[name]
        for word, join, low, high in (
            ("both", operator.and_, maximum, minimum),
            ("either", operator.or_, minimum, maximum),
        ):
            yield Rule(f"{word}-{name}", join(test(x, z), test(y, z)), test(low(x, y), z))
            yield Rule(f"{name}-{word}", join(test(z, x), test(z, y)), test(z, high(x, y)))
    for name, test in (("less", tests["less"]), ("equal", Expr.eq), ("unequal", Expr.ne)):
        cases = (a & test(x * c + z, ZERO)) | (~a & test(y * c + z, ZERO))
        yield Rule(f"{name}-of-select", test(select(a, x, y) * c + z, ZERO), cases)
        cases = (a & test(c + z, ZERO)) | (~a & test(z, ZERO))
        yield Rule(f"{name}-of-mask", test(Cast(s32, a) * c + z, ZERO), cases, types=[s32])
        by_mod = test((x - x % c) * (d / c) + y, ZERO)
        yield Rule(f"{name}-of-multiple", test(x / c * d + y, ZERO), by_mod, _divides(c, d) & no_wrap)
        by_gap = test((y % c + x - y) / c * d + z, ZERO)
        yield Rule(f"{name}-of-quotients", test(x / c * d + y / c * e + z, ZERO), by_gap, d.eq(-e) & no_wrap)
    yield Rule("less-of-variable-multiple", x / y * y * c + z < 0, (x - x % y) * c + z < 0, no_wrap)
    same_sign = ((x >= 0) & (y >= -1)) | ((x <= 0) & (y <= 0))
    yield Rule("less-by-sign", x * c + y < 0, x + y < 0, (c > 0) & same_sign & no_wrap)
    yield Rule("less-in-units", x * c + y < 0, x + y / c < 0, (c > 0) & no_wrap)
    yield Rule("equal-in-units", (x * c + y).eq(0), (x + y / c).eq(0) & (y % c).eq(0), (c > 0) & no_wrap)
    yield Rule("div-less", x / c + y < 0, x + y * c < 0, (c > 0) & no_wrap)
    yield Rule("div-greater", y - x / c < 0, (y + 1) * c <= x, (c > 0) & no_wrap)
    yield Rule("equal-digits", (x / c).eq(y) & (x % c).eq(z), x.eq(y * c + z), (z >= 0) & (z < c) & no_wrap)
    yield Rule("xor-of-masks", a ^ b, (a & ~b) | (~a & b))
    yield Rule("xor-of-masks-cancels", a ^ (a ^ b), b)
    yield Rule("less-or-greater", (x < y) | (y < x), x.ne(y))
    yield Rule("not-enters-or", ~(a | b), ~a & ~b)
    yield Rule("not-enters-and", ~(a & b), ~a | ~b)
    yield Rule("neither", ~a & ~b, ~(a | b))
    yield Rule("not-both", ~a | ~b, ~(a & b))


def _bits() -> Iterator[Rule]:
    for name, op, other in (("and", operator.and_, operator.or_), ("or", operator.or_, operator.and_)):
        yield Rule(f"{name}-absorbs", op(x, other(x, y)), x)
        yield Rule(f"{name}-repeats", op(x, op(x, y)), op(x, y))
        yield Rule(f"{name}-complement", op(x, ~x), 0 if name == "and" else -1)
        yield Rule(f"{name}-distributes", op(other(x, y), other(x, z)), other(x, op(y, z)))
        yield Rule(f"{name}-of-complements", op(~x, ~y), ~other(x, y))
    for name, op in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
        yield Rule(f"{name}-constants", op(op(x, c), d), op(x, op(c, d)))
    yield Rule("shift-drops-mask", (x & c) >> d, x >> d, (c >> d).eq(-1) & (d < 32))
    yield Rule("or-all-ones", x | -1, -1)
    yield Rule("xor-cancels", x ^ (x ^ y), y)
    yield Rule("xor-distributes", (x & y) ^ (x & z), x & (y ^ z))
    yield Rule("and-plus-or", (x & y) + (x | y) + z, x + y + z)
    yield Rule("or-of-digits", (x * c) | y, x * c + y, is_pow2(c) & (y >= 0) & (y < c))


RULES: tuple[Rule, ...] = (
    *_division(),
    *_rejoining(),
    *_extremum("min", minimum, maximum, operator.le),
    *_extremum("max", maximum, minimum, operator.ge),
    Rule("min-plus-max", minimum(x, y) * c + maximum(z, w) * c + v, (x + w) * c + v, (x - y).eq(z - w)),
    *_selects(),
    *_compares(),
    *_bits(),
)
