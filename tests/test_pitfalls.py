"""Faults that other compilers have had. Each kernel must give the right value before and after every pass."""

import math

import numpy as np
import pytest
from helpers import CONV, OPTIMISING, kernel, result, value_of

import jitir as j
from jitir import passes


def loop(var, bound, body, init=0):
    return f"for ({var} = {init}; {var} < {bound}; {var} += 1) {{\n{body}\n}}"


def case(name, body, expected, dtype=np.int32, **inputs):
    return pytest.param(body, expected, dtype, inputs, id=name)


X, AB = "param x.s32\n", "param a.s32\nparam b.s32\n"
CASES = [
    case(
        "division under a guard",
        X + loop("i", 9, "if (x != 0) {\nA.s32(i % 4) = 12 / x + i\n}"),
        [0] * 4,
        x=0,
    ),
    case(
        "empty loop",
        X + "param B.s32[4]\n" + loop("i", "x", "A.s32(0) = B.s32(99) + 8 / x + i"),
        [0],
        x=0,
        B=np.zeros(4, np.int32),
    ),
    case(
        "divisor crosses zero",
        loop("i", 2, loop("k", 2, "if (i != 0) {\nA.s32(k) = 6 / i\n}"), init=-2),
        [6, 6],
    ),
    case("load over a store", "A.s32(0) = 1\n" + loop("i", 3, "A.s32(0) = A.s32(0) * 2"), [8]),
    case(
        "load over a store in registers",
        "alloc r[4]\nr.s32(0) = 1\n" + loop("i", 3, "r.s32(0) = r.s32(0) * 2") + "\nA.s32(0) = r.s32(0)",
        [8],
    ),
    case(
        "mask that reads memory",
        "alloc F[4]\nalloc r[4]\nr.s32(0) = 7\nF.s32(0) = 1\ng {\n"
        + loop("i", 2, "store.lanes.s32x1(A, i * 4, r, F.s32(0) > 0 && F.s32(0) < 5)\nF.s32(0) = 0")
        + "\n}",
        [7, 0],
    ),
    case(
        "reassigned variable",
        "alloc m[4]\nm.s32(0) = 1\nA.s32(0) = m.s32(0) * 3\nm.s32(0) = 2\nA.s32(1) = m.s32(0) * 3",
        [3, 6],
    ),
    case("use above its definition", X + loop("i", 2, "v.s32 = x\nA.s32(i) = v * 4 + i"), [20, 21], x=5),
    case(
        "float sum",
        "param a.f32\nparam b.f32\nparam V.f32[2]\n" + loop("i", 2, "A.f32(i) = (a + V.f32(i)) + b"),
        [0.0, 0.0],
        np.float32,
        a=2.0**24,
        b=-(2.0**24),
        V=np.ones(2, np.float32),
    ),
    case(
        "float sum outside loops",
        "param a.f32\nparam b.f32\nA.f32(0) = b + (a + 1.0)",
        [0.0],
        np.float32,
        a=2.0**24,
        b=-(2.0**24),
    ),
    case(
        "offsets merged at 32 bits",
        AB + "param p.s64\n" + loop("i", 2, "A.s64(i) = ((p + i) + a) + b"),
        [2**31, 2**31 + 1],
        np.int64,
        p=0,
        a=2**30,
        b=2**30,
    ),
    case(
        "a widening is a barrier",
        AB + loop("i", 2, "A.s64(i) = s64(a + i) + b"),
        [2**31 - 1, -(2**31)],
        np.int64,
        a=2**31 - 1,
        b=0,
    ),
    case("constant keeps its let's type", X + "k.s64 = 65536\nA.s64(0) = k * x", [2**32], np.int64, x=65536),
    case("strength reduction keeps a wrap", loop("i", 3, "A.u32(i) = (u32(i) - 1) % 7"), [3, 0, 1]),
    case("floor", X + "A.s32x4(0) = (-7 / 2, -7 % 2, x / 2, x % 2)", [-4, 1, -4, 1], x=-7),
    case("negative dividend", X + "A.s32(0) = (4 * x + 1) / 4", [-1], x=-1),
    case("wrapping dividend", X + "A.s32(0) = (4 * x + 1) / 4", [0], x=2**30),
    case(
        "remainder between lanes",
        "param x.s32 in [0, 4]\nA.s32x4(0) = (x + (0, 1, 2, 3)) % 6",
        [4, 5, 0, 1],
        x=4,
    ),
    case("unknown bound", X + "A.s32(0) = -x <= 0 ? 1 : 2", [2], x=-5),
    case("wrapping cast", "param x.s32 in [120, 130]\nA.s32(0) = max(s8(x), 0)", [0], x=130),
    case("name capture", X + "param t0.s32\nA.s32(0) = (x + 1) * (x + 1) + t0", [14], x=2, t0=5),
    case("shadowing", X + "x.s32 = x + 1\nA.s32(0) = x * x", [9], x=2),
    case("signed zeros", "A.f32(0) = 1.0 / 0.0\nA.f32(1) = 1.0 / -0.0", [math.inf, -math.inf], np.float32),
    case(
        "store keeps its mask",
        AB + "A.s32(1) = 9\n" + loop("i", 2, "A.s32x2(0) = bcast2(a * b + i), mask = (true, false)"),
        [7, 9],
        a=2,
        b=3,
    ),
    case(
        "store keeps its fill",
        AB + "A.s32(1) = 9\n" + loop("i", 2, "A.s32x2(0) = bcast2(a * b + i), mask = (true, false) [FILL]"),
        [7, 0],
        a=2,
        b=3,
    ),
    case(
        "after an unchanged group",
        AB + f"g {{\n{loop('k', 2, 'A.s32(k) = 0')}\n}}\nA.s32(0) = a * b",
        [6, 0],
        a=2,
        b=3,
    ),
    case("let that stays", AB + loop("i", 2, "c.bool = a < b\nA.s32(i) = c ? a : b"), [2, 2], a=2, b=3),
    case(
        "written in the loop",
        "alloc m[4]\nm.s32(0) = 1\n" + loop("i", 3, "A.s32(i) = m.s32(0) * 5\nm.s32(0) = m.s32(0) + 1"),
        [5, 10, 15],
    ),
    case(
        "two groups with one label",
        X
        + "alloc r[4]\nr.s32(0) = 7\n"
        + "".join(
            f"g {{\ny.s32 = x + {n}\n{loop('i', 9, f'store.lanes.s32x1(A, {4 * n}, r, y > 0 && y < 4)')}\n}}\n"
            for n in (0, 1)
        ),
        [7, 0],
        x=3,
    ),
    case(
        "nested remainders, which sympy gets wrong",
        loop("x", 8, "A.s32(x) = (4 * (x % 8)) % 64"),
        [0, 4, 8, 12, 16, 20, 24, 28],
    ),
    case("division does not cancel", AB + "A.s32(0) = (a / b) * b", [6], a=7, b=2),
    case("successor is not greater", X + "A.s32(0) = x + 1 > x ? 1 : 2", [2], x=2**31 - 1),
]


@pytest.mark.parametrize(("body", "expected", "dtype", "inputs"), CASES)
def test_right_value_before_and_after_every_pass(body, expected, dtype, inputs):
    before = kernel("param A.ptr\n" + body)
    assert result(before, dtype, len(expected), **inputs) == expected
    for each in OPTIMISING:
        reread = j.parse(j.to_text(each(before)))
        assert result(reread, dtype, len(expected), **inputs) == expected, each.name


def covers(text, params):
    parsed = kernel(f"{params}\nuse({text})")
    return j.Ranges(parsed).of(parsed.body.stmts[0].args[0])


def test_ranges_that_others_got_wrong():
    assert covers("x % y", "param x.s32 in [0, 9]\nparam y.s32 in [-4, -1]")[:2] == (-3, 0)
    assert covers("(12 * n + 11) % 8", "param n.s32 in [0, 9]") == (3, 7, 4)
    assert covers("max(x, y)", "param x.s32 in [0, 3]\nparam y.s32 in [0, 100]")[:2] == (0, 100)
    assert covers("s8(x)", "param x.s32 in [120, 130]")[:2] == (-128, 127)
    assert covers("-7 / 2", "")[:2] == (-4, -4)
    assert covers("-7 % 2", "")[:2] == (1, 1)


def test_constants_are_keyed_by_type_and_bits():
    assert len({j.Imm(1), j.Imm(1.0), j.Imm(True)}) == 3
    assert j.Imm(0.0) is not j.Imm(-0.0)
    assert j.Imm(math.nan) is j.Imm(math.nan)
    assert value_of("1.0 / -0.0") == -math.inf


def test_buffers_of_one_name_stay_apart():
    out, first, second = j.Buffer("A", 0, j.Space.GLOBAL), j.Buffer("b", 4), j.Buffer("b", 4)
    body = [j.Alloc(first), j.Alloc(second), j.Store(first, 0, 1), j.Store(second, 0, 2)]
    before = j.Kernel("k", [out], [*body, j.Store(out, 0, j.vector([j.Load(j.s32, first), j.Load(j.s32, second)]))])
    for program in (before, j.parse(j.to_text(before)), *(each(before) for each in OPTIMISING)):
        assert result(program, size=2) == [1, 2]


@pytest.mark.parametrize("product", ["r * s", "50000 * 50000"])
def test_a_product_is_widened_before_it_wraps(product):
    before = kernel(
        "param p.ptr\nparam r.s32 in [0, 50000]\nparam s.s32 in [0, 50000]\n"
        f"prefetch.owordx2(p, {product}, (nil), true)"
    )
    addresses = [j.run(k, np.zeros(1), 50000, 50000)[0][1][0] for k in (before, passes.widen_overflow(before))]
    assert addresses == [[-1794967296], [2500000000]]


def test_widening_reaches_later_lets_and_all_lanes():
    before = kernel(
        "param p.ptr\nparam r.s32x2 in [0, 50000]\nparam s.s32x2 in [0, 50000]\n"
        "a.s32x2 = r * s\nb.s32x2 = a\nprefetch.dwordx2(p, b, (nil), (nil))"
    )
    after = passes.widen_overflow(before)
    assert [(let.var.name, let.var.type) for let in after.body.stmts[:2]] == [
        ("a", j.s64.x(2)),
        ("b", j.s64.x(2)),
    ]
    assert j.run(after, np.zeros(1), 50000, 50000)[0][1][0] == [2500000000] * 2


def test_the_peak_includes_nested_scopes():
    branch = "if (x > 0) {\nalloc inner[384]\nf(inner, outer, x * y * y + i)\n}"
    before = kernel(f"target Xe2 regs=24\nparam x.s32\nparam y.s32\nalloc outer[128]\n{loop('i', 100, branch)}")
    assert j.peak_bytes(before) == before.target.budget == 8 * 64
    assert j.overhead(passes.hoist_exprs(before.with_target(regs=25))) < j.overhead(passes.hoist_exprs(before))
    for each in OPTIMISING:
        assert j.peak_bytes(each(before)) == 8 * 64


def masked_sends(free_bytes):
    """A mask takes 2 bytes, and is charged 4."""
    sends = "\n".join(f"load.owordx2(p, 0, data, x > {n} && y < {n} && z < {n})" for n in range(3))
    return kernel(
        f"target Tiny grf=4 regs={16 + free_bytes // 4} reserved=0\nparam p.ptr\nparam x.s32\nparam y.s32\n"
        f"param z.s32\nalloc data[64]\ng {{\n{loop('i', 50, sends)}\n}}"
    )


@pytest.mark.parametrize("split", [True, False, None])
@pytest.mark.parametrize("free_bytes", [0, 4, 8, 12])
def test_every_hoisted_mask_is_charged(split, free_bytes):
    before = masked_sends(free_bytes)
    after = passes.hoist_send_masks(before, split=split)
    assert j.peak_bytes(after) <= before.target.budget
    assert (after is before) == (free_bytes == 0)
    assert j.check(before, after)


def test_a_chain_of_lets_takes_linear_time():
    lets = "\n".join(f"v{k}.s32 = v{k - 1} * v{k - 2}" for k in range(2, 80))
    before = kernel(f"param A.ptr\nparam v0.s32\nparam v1.s32\n{loop('i', 4, lets + chr(10) + 'A.s32(i) = v79')}")
    after = passes.hoist_exprs(before)
    assert j.overhead(after) < j.overhead(before) / 2
    assert result(after, size=4, v0=3, v1=5) == result(before, size=4, v0=3, v1=5)


def test_a_shared_mask_does_not_hold_a_header_open():
    tight = j.read(CONV, regs=21)
    context = passes.Context()
    passes.optimize(tight, context=context, partition=False)
    assert sum(remark.done and remark.subject.startswith("mask") for remark in context.remarks) >= 3


def test_a_few_long_statements_are_optimised_though_lets_outnumber_them():
    uses = ", ".join(f"(x ^ {n}) / 7 + i" for n in range(1, 50))
    before = kernel("param x.s32 in [0, 999]\n" + loop("i", 100, f"use({uses})"))
    assert j.overhead(passes.optimize(before)) < j.overhead(before) / 4
