import math
import random

import numpy as np
import pytest
from helpers import kernel
from hypothesis import given, strategies as st

import jitir as j
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline
from jitir.generate.random_kernels import KernelMaker
from jitir.interp.program import Program
from jitir.interp.samples import named_inputs, realised, samples
from jitir.passes import optimize


def range_of(text, prelude=""):
    parsed = kernel(f"param x.s32 in [0, 9]\nparam y.s32 in [-4, 4] align 2\n{prelude}\nuse({text})")
    return tuple(j.Ranges.of_kernel(parsed).of(parsed.body.stmts[-1].args[0]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x * 16 + y", (-4, 148, 2)),
        ("(x * 8 + 3) % 4", (3, 3, 0)),
        ("x * y", (-36, 36, 2)),
        ("y / 2", (-2, 2, 1)),
        ("x << 4", (0, 144, 16)),
        ("y && 12", (0, 12, 4)),
        ("x < 10 ? 1 : 2", (1, 1, 0)),
        ("x * 4 == 6", (0, 0, 0)),
        ("u32(x - 10)", (2**32 - 10, 2**32 - 1, 1)),
        ("bcast4(x) + (0, 10, 20, 30)", (0, 39, 1)),
    ],
)
def test_ranges_and_divisibility(text, expected):
    assert range_of(text) == expected


def test_ranges_follow_lets_and_loop_bounds():
    parsed = kernel("param n.s32 in [1, 9]\nm.s32 = n * 2\nfor (i = 3; i < m; i += 4) {\nuse(i + 1)\n}")
    ranges, loop = j.Ranges.of_kernel(parsed), parsed.body.stmts[1]
    assert ranges.of(loop.body.stmts[0].args[0]) == (4, 16, 4)
    assert ranges.trips(loop)[:2] == (0, 4)


@given(st.randoms(use_true_random=False))
def test_a_range_covers_every_value(rng):
    maker = KernelMaker(rng.randrange, 1)
    program = Program(maker.kernel())
    ranges, names = j.Ranges(program.kernel), named_inputs(program.kernel)
    for expr in [maker.integer(3), maker.lanes(8), maker.mask(8)]:
        for sample in samples(program, 8, 0):
            lanes = np.atleast_1d(program.evaluate(expr, realised(program, sample, names))).tolist()
            assert all(ranges.of(expr).holds(lane) for lane in lanes)


@pytest.mark.parametrize(
    ("body", "peak"),
    [
        ("alloc a[65]\nf(a)", 128),
        ("target XeHPG\nalloc a[65]\nf(a)", 96),
        ("m.u16 = 1\nv.s64x4 = 0\nf(m, v)", 36),
        ("alloc a[64]\nf(a)\nalloc b[64]\nf(b)", 64),
        ("alloc a[64]\nalloc b[64]\nf(a)\nalloc c[64]\nf(b, c)", 192),  # b holds a open.
        ("param p.ptr\nparam n.s32\nalloc slm[4096]\nfor (i = 0; i < n; i += 1) {\nf(p, slm, i)\n}", 0),
    ],
)
def test_peak(body, peak):
    assert j.peak_bytes(kernel(body)) == peak


def test_budget_and_overrides():
    target = j.Target("Mine", 32, regs=64, reserved=4)
    assert target.budget == 1920
    assert target.overridden("xehpc").budget == 60 * 64
    assert target.overridden(regs=128, reserved=0).budget == 4096
    with pytest.raises(j.UsageError):
        target.overridden(regs=2)


@pytest.mark.parametrize(
    ("line", "native", "emulated"),
    [
        ("h.s32(0) = x", 1, 1),
        ("h.s32(0) = mad(x, x, 3)", 1, 1),
        ("h.s32(0) = x * 100000 + x", 3, 3),
        ("h.s32(0) = x / 7", 5, 5),
        ("h.u64(0) = w + 64", 1, 3),
        ("h.u64(0) = w + x", 1, 5),
        ("h.u64x8(0) = h.u64x8(0) + bcast8(64)", 1, 4),
        ("f(x >= 0 && x < 9)", 2, 2),
        ("f(bool(x) && x < 9)", 5, 5),
        ("f((x + 1) * (x + 1))", 4, 4),
        ("alloc d[64]\nf(d)\nd.f32(0) = d.f32(1) * 2.0", 0, 0),
        ("for (i = 0; i < 10; i += 1) {\nf(i + 1)\n}", 41, 41),
    ],
)
def test_overhead(line, native, emulated):
    parsed = kernel(f"param x.s32\nparam w.u64\nalloc h[64]\n{line}")
    assert [j.overhead(parsed.with_target(name)) for name in ("Xe2", "XeHPG")] == [native, emulated]


def test_a_deep_nest_of_long_loops_has_a_finite_overhead():
    loops = "".join(f"for (i{depth} = 0; i{depth} < 1000000000; i{depth} += 1) {{\n" for depth in range(40))
    before = kernel(f"param x.s32\n{loops}use(x * 3 + i39)\n" + "}\n" * 40)
    assert j.overhead(optimize(before, "licm")) < j.overhead(before) < math.inf


@pytest.mark.parametrize("regs", ["64", 64.5])
def test_a_count_of_registers_is_a_whole_number(regs):
    with pytest.raises(j.UsageError, match="regs must be a whole number"):
        optimize(kernel("use(1)"), regs=regs)


@given(st.integers(0, 2**32), st.integers(0, 2000))
def test_the_excess_over_a_limit_follows_from_the_peak(seed, limit):
    drawn = KernelMaker(random.Random(seed).randrange, 8).kernel()
    assert Measured(drawn).excess(limit) == max(j.peak_bytes(drawn) - limit, 0)


def test_a_rewrite_with_other_inputs_gets_its_own_ranges():
    x = j.Var("x")
    narrow, wide = (j.Kernel("k", [j.Param(x, (0, most))], []) for most in (3, 9))
    assert Outline(narrow, Outline(narrow)).ranges.of(x).hi == 3
    assert Outline(wide, Outline(narrow)).ranges.of(x).hi == 9
