"""Proves the rules of the simplifier and of the range analysis, for all inputs in range.

A rule's side conditions depend on types, ranges and constants. So each is proved where it should fire, and at the
ends of types, where it should hold back.
"""

import itertools

import pytest
from helpers import kernel
from planted import FAULTS

import jitir as j
from jitir.analysis.outline import Outline
from jitir.passes.simplify import simplified
from jitir.prover.proof import Verdict, prove

pytest.importorskip("z3", reason="the prover needs the extra `prove`")

# Every rule fires on the first of these.
INPUTS = [
    ("s32 in [0, 100]", "s32 in [0, 3]"),
    ("s32 in [-100, 100]", "s32 in [-3, 3]"),
    ("s32 in [2147483000, 2147483647]", "u8"),
    ("s32", "s32"),
    ("u32", "u16 in [0, 1]"),
    ("s64", "s32 in [0, 3]"),
]
CONSTANTS = [4, 3, 65536]
RAMP = "(0, 1, 2, 3)"

# Each has the inputs x and y, and a constant C. i is x as an s32.
RULES = {
    "collect terms": "x * C + y + x * 5 - y + 7 - 7",
    "multiply out": "(x + C) * (y + 1) - x * y - x",
    "negate": "-(y - x * C) + y",
    "reduce coefficients": "x * 65536 * 65536 * C + y",
    "common factor": "x * (C * 40000) + y * (C * 80000) + 1 + 1",
    "mad and add3": "add3(mad(x, y, C), x, mad(1, y, -C))",
    "shift left": "(x << C) + (x << 33) + x",
    "shift right": "(x * 16 + y) >> (C % 5)",
    "widen": "s64(x * C + y) - s64(y)",
    "widen as unsigned": "u64(u32(x + C)) - u64(u32(x))",
    "address": "u64(out) + x * C + y * 64 - 8 + 4 + y",
    "narrow": "s32(u8(x + C)) - i",
    "narrow a wide sum": "s32(s64(x) * C + s64(y) * 4294967296)",
    "divide multiples": "(x * C + y) / C",
    "remainder of multiples": "(x * C + y) % C",
    "divide by a common factor": "(x * 2 * C + 2 * C + 1) / (6 * C) + (x * 2 * C + 1) % (6 * C)",
    "divide in range": "y / C + y % C + (y - 9) / 16",
    "divide constants": "x + -7 / C + -7 % C",
    "divide lanes": f"(bcast4(x * C) + {RAMP}) / bcast4(C) + (-5, 0, 3, 9) % bcast4(C)",
    "remainder of lanes": f"(bcast4(x * C) + {RAMP} * bcast4(5)) % bcast4(C)",
    "divide a bit": "((y && 1) * 5 + 2) / C + ((y && 1) * 5 + 2) % C",
    "decide min and max": "min(y, C) + max(x + 200, y) + max(min(x, C), y - 9)",
    "equal or zero bits": "(x ^ x) + (x && x) + (x || 0) + (y && 0) + (y || y)",
    "low bits": "((x * C + 1) && 3) + (y && 1)",
    "all bits": "(x && -1) + C",
    "select": "(y < C ? x : 7) + (y > C + 1 ? x : 7)",
    "lanes of one sum": "(x + 1, x + C, x + 5, x * 1) - bcast4(x)",
    "rows of lanes": "bcast8(x + 0) + (0, 1, 2, 70000, 70001, 70002, 140000, 140001) * bcast8(C)",
    "decide a compare": "i + C > i && i * 2 != 7",
    "scale a compare": "i * C + 1 >= 21 && i * -C > -90",
    "compare a quotient": "i / C < 5 && i / C >= 2 && 1 < 2",
    "two-sided check": "i - C >= 0 && i - C < 30",
    "two-sided check with a bound": "i - 7 >= 0 && i - 7 < s32(y) + C",
    "not equal": "i + C != 9 + 1 && i * 2 != s32(y) + 0",
    "move terms across a compare": "i - s32(y) * C < 5 + 1 && 7 - i - s32(y) < C",
    "compare across signs": "s64(u16(x)) - s64(u32(y)) < C + 0 && s64(u32(x)) + C > s64(i) * 2",
    "many conditions": " && ".join(f"i + s32(y) * {k} < C + {k * 9}" for k in range(18)),
    "always and never": "(i == C || i != C) && -((i < C || s32(y) > 1) && i >= C && s32(y) <= 1)",
    "spread a scalar mask": f"bcast4((i < C) ^ (s32(y) > 1 + 0)) && bcast4(i) + {RAMP} < bcast4(30) && bool(i)",
    "factor products": "x * y * C + x * x + x * 2 + y * y + 1 + 1",
    "varying lanes": f"s64x4(max(bcast4(i) + {RAMP}, bcast4(9))) * bcast4(C) + bcast4(u64(out)) + bcast4(1 + 1)",
    "merge bounds": "i < 50 && i < 9 + C && i >= 2",
    "contradiction": "i < C && i > C + 1",
    "not": "-(i < C) && -(i > 70) && -(i == 9)",
    "absorb": "(i < C || s32(y) == 2) && i < C",
    "excluded middle": "(i < C && s32(y) > 1) || (i < C && s32(y) <= 1) || false",
    "exclusive or": "((i < C) ^ (i < C)) || ((i < 9) ^ (s32(y) > 1))",
    "constant lanes": f"{RAMP} < bcast4(C) && bcast4(i) + {RAMP} < bcast4(30) && (true, true, false, true)",
    "pack and unpack": f"boolx4(u16(bcast4(i) + {RAMP} < bcast4(C)) && u16(s32(y) > 1)) && boolx4(7_u16)",
    "unpack one bit": "bool(u16(i < C)) && bool(u32(s32(y) < 2))",
}
GUARDS = {
    "a guard narrows ranges": "if (i < C) {\nuse(i / C, min(i, C))\n} else {\nuse(i >= C, max(i, 2))\n}",
    "a decided guard goes": "if (s32(y) < C) {\nuse(x)\n}\nfor (k = 0; k < s32(y) % 4 / C; k += 1) {\nuse(k)\n}",
    "a counter has a range": "for (k = 1; k < 8; k += 3) {\nuse(k < 7, k % 3, (x * C + k) / C)\n}",
}
BODIES = {name: f"use({text})" for name, text in RULES.items()} | GUARDS


def instances(body):
    for (x, y), constant in itertools.product(INPUTS, CONSTANTS):
        text = body.replace("C", str(constant))
        yield kernel(f"param out.ptr\nparam x.{x}\nparam y.{y}\ni.s32 = s32(x)\n{text}")


def rewritten(before, fuse):
    """Whether it is cheaper or not, unlike the pass. The let goes first, so that rules see through it."""
    let, *rest = before.body.stmts
    inlined = j.substitute(before.with_body(j.Seq(rest)), {let.var: let.value})
    return inlined, simplified(Outline(inlined), fuse).kernel


@pytest.mark.parametrize("name", BODIES)
def test_a_rule_fires_and_is_proved(name):
    for number, instance in enumerate(instances(BODIES[name])):
        before, after = rewritten(instance, fuse=number % 2 == 1)
        assert number or j.overhead(after) < j.overhead(before), "it did not fire"
        if not j.same(before, after):
            proof = prove(before, after, samples=0)
            assert proof, f"{proof}\n{before}\n{after}"


@pytest.mark.parametrize("op", ["+", "-", "*", "/", "%", "<<", ">>", "&&", "||", "^", "min", "max", "div_up"])
def test_the_range_of_an_operator_is_proved(op):
    operands = ["s32 in [-9, 30] align 3", "s32 in [2, 5]", "u8 in [100, 255]", "s32 in [2147483600, 2147483647]"]
    for x, y in itertools.product(operands, repeat=2):
        inner = f"{op}(x, y)" if op[0].isalpha() else f"x {op} y"
        plain = kernel(f"param x.{x}\nparam y.{y}\nuse({inner}, s8({inner}))")
        claims = []
        for value in plain.body.stmts[0].args:
            lo, hi, step = j.Ranges(plain).of(value)
            wide = j.Cast(j.s64, value)
            claims.append((wide >= lo) & (wide <= hi) & ((wide - lo) % (step or 1)).eq(0))
        claimed, true = (plain.with_body(j.Seq([j.Call("use", args)])) for args in (claims, [True, True]))
        assert prove(claimed, true, samples=0), (x, y)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("widening-is-no-barrier", "widen"),
        ("division-ignores-wrap", "divide multiples"),
        ("division-truncates", "divide constants"),
        ("not-is-off-by-one", "not"),
        ("unsigned-check-short", "two-sided check"),
    ],
)
def test_a_wrong_rule_is_refuted(fault, rule):
    pairs = [(instance, FAULTS[fault][0](instance)) for instance in instances(BODIES[rule])]
    assert any(prove(*pair, samples=0).verdict is Verdict.REFUTED for pair in pairs)
