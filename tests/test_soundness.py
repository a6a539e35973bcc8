"""Each way in which two kernels can differ, through `check`, `prove` and the fuzzer's judge."""

import numpy as np
import pytest
from helpers import kernel

import jitir as j
from jitir.passes import Pass, optimize
from jitir.prover import Verdict, prove
from jitir.tools.fuzz.cases import Case, Step
from jitir.tools.fuzz.judge import Judge

LONG = "param n.s32 in [1000000, 2000000]\nfor (i = 0; i < n; i += 1) {\nuse(i)\n}"
SHARED = "param dst.s32[1]\nalloc dst_slm[64]\n"
ATOMIC = "param a.ptr\nalloc d[4]\nd.s32(0) = 1\natomic_min.lanes.s32x1(a, 0, d, (nil))"
CLAMP = "param a.f32[16]\nparam o.f32[16]\no.f32x16(0) = max(a.f32x16(0), 0.0)"
COPY = "param a.f32[1]\nx.f32 = a.f32(0)\nuse(x)"
SENT = "param p.ptr\nalloc d[64]\nload.owordx4(p, 0, d, (nil))\nuse(max(d.f32x16(0), 0.0))"
TWO = "param a.s32[1]\nparam b.s32[1]\n"

# The first kernel, and a replacement that makes the second of it.
DIFFERENT = {
    "ends early": (LONG, "i < n", "i < 5"),
    "fails early": (LONG, "use(i)", "use(i + 0 / (i - 3))"),
    "has one more event": ("use(1)", "use(1)", "use(1)\nuse(1)"),
    "space of a store": (SHARED + "dst.s32(0) = 7", "dst.s32(0)", "dst_slm.s32(0)"),
    "space of an argument": (SHARED + "use(dst)", "use(dst)", "use(dst_slm)"),
    "space of an alloc": ("alloc b[64]\nuse(b)", "[64]", "[64] slm"),
    "size of an alloc": ("alloc b[64]\nuse(b)", "[64]", "[32]"),
    "type of a store": ("param o.u16[1]\no.f16(0) = 1.0", "o.f16(", "o.bf16("),
    "type of an atomic": (ATOMIC, "lanes.s32", "lanes.u32"),
    "type of a float argument": ("use(1.0_f16)", "_f16", "_bf16"),
    "a mask for an integer": ("use(1)", "1", "true"),
    "suffix": ("use(1) {Atomic}", " {Atomic}", ""),
    "large floats": (CLAMP, "max(a.f32x16(0), 0.0)", "min(max(a.f32x16(0), 0.0), 6.0)"),
    "large floats from a send": (SENT, "max(d.f32x16(0), 0.0)", "min(max(d.f32x16(0), 0.0), 6.0)"),
    "large bytes": ("param a.s8[4]\nuse(a.s8x4(0))", "a.s8x4(0)", "min(a.s8x4(0), 63)"),
    "NaN": (COPY, "use(x)", "use(x == x ? x : 0.0)"),
    "negative zero": (COPY, "use(x)", "use(x + 0.0)"),
    "infinity": (COPY, "use(x)", "use(x == inf ? 0.0 : x)"),
    "denormals": (COPY, "use(x)", "use(x > 0.0 && x < 1e-38 ? 0.0 : x)"),
    "range": ("param x.s32 in [0, 9]\nuse(x)", "[0, 9]", "[0, 8]"),
    "alignment of a scalar": ("param x.s32\nuse(x)", "x.s32", "x.s32 align 2"),
    "alignment of a buffer": ("param p.ptr\nuse(p)", "p.ptr", "p.ptr align 64"),
    "type of a parameter": ("param x.s32\nuse(1)", "x.s32", "x.u32"),
    "elements": ("param a.f32[4]\nuse(1)", "f32", "s32"),
    "shape": ("param a.f32[?]\nuse(1)", "[?]", "[4]"),
    "strides": ("param a.f32[4]\nuse(1)", "[4]", "[4] strides [1]"),
    "threads": ("threads 8, 1, 1\nuse(1)", "8,", "4,"),
    "no threads": ("threads 8, 1, 1\nuse(1)", "threads 8, 1, 1", ""),
    "grid": ("grid 8, 1, 1\nuse(group_id(0))", "8,", "4,"),
    "no grid": ("grid 8, 1, 1\nuse(1)", "grid 8, 1, 1", ""),
    "arrays that overlap": (TWO + "x.s32 = b.s32(0)\na.s32(0) = 5\nuse(x)", "use(x)", "use(b.s32(0))"),
}


def judged(before, after):
    step = Step("wrong", Pass("wrong", lambda *_: after, keeps_budget=False, keeps_cost=False))
    return Judge()(Case(before if isinstance(before, j.Module) else j.Module([before]), (step,)))


@pytest.mark.parametrize("name", DIFFERENT)
def test_every_checker_sees_the_difference(name):
    text, old, new = DIFFERENT[name]
    before, after = kernel(text), kernel(text.replace(old, new))
    assert j.check(before, after).difference
    assert judged(before, after).kind == "behaviour"
    pytest.importorskip("z3")
    assert not prove(before, after, seconds=1, samples=0)


def hosted(argument, calls="use(x)\nuse(0)"):
    text = f"kernel k {{\nparam x.s32\n{calls}\n}}\nhost main {{\nlaunch k grid (1, 1, 1) args ({argument})\n}}"
    return j.parse_all(f"jitir 1\n{text}")


def test_hosts_are_compared(cli, tmp_path):
    pytest.importorskip("z3")
    before, after = hosted(1), hosted(2)
    assert j.check(before, after).difference and j.check(before, hosted(1, "use(0)\nuse(x)")).difference
    assert prove(before, after).verdict is Verdict.REFUTED and prove(before, hosted(1))
    step = Step("wrong", Pass("wrong", lambda *_: after, on_module=True))
    assert Judge()(Case(before, (step,))).kind == "behaviour"
    for name, module in (("a", before), ("b", after), ("c", j.Module(before.kernels))):
        (tmp_path / name).write_text(j.to_text(module))
    assert [cli(command, tmp_path / "a", tmp_path / other)[0] for command in ("check", "prove") for other in "bc"] == [
        1,
        1,
        1,
        3,
    ]


def test_the_judge_sees_parameters_in_another_order():
    before, after = (kernel(f"param {a}.s32\nparam {b}.s32\nuse(x - y)") for a, b in ("xy", "yx"))
    assert judged(before, after).site == "parameters"


def test_a_run_that_was_cut_short_is_never_the_same():
    always = j.check(kernel(LONG), kernel(LONG), count=2)
    assert not always and str(always).startswith("undecided: 2 of 2 sampled inputs were cut short")
    sometimes = j.check(*[kernel(LONG.replace("[1000000,", "[0,"))] * 2, count=2)
    assert sometimes and "1 of 2" in str(sometimes) and "same" not in str(sometimes)


def test_loaded_indices_stay_in_bounds_often_enough_and_arrays_can_be_given():
    text = "param y.f32[1]\nparam t.f32[3] strides [1]\nparam ix.s32[1]\ny.f32(0) = t.f32(ix.s32(0))"
    gather, wrong = kernel(text), kernel(text.replace("ix.s32(0)", "ix.s32(0) % 2"))
    assert j.check(gather, kernel(text)).compared == 12
    arrays = {"y": np.zeros(1, "f4"), "t": np.arange(3, dtype="f4")}
    outcomes = [bool(j.check(gather, wrong, inputs=[arrays | {"ix": np.int32([at])}])) for at in (1, 2)]
    assert outcomes == [True, False] and not arrays["y"].any()


def test_a_dead_store_does_not_change_the_layout_of_a_header():
    text = """param a.s32 in [0, 10]
    alloc slm[1024]\nalloc h[64]\nalloc d[64]\nif (a > 100) {\nh.u32(0) = 0\n}
    h.u32(2) = a * 16\nload.owordx4(slm, h, d, (nil))"""
    before = kernel(text)
    for style in ("jitir", "onednn"):
        assert j.check(before, j.parse(j.to_text(optimize(before), style)))
    assert j.check(before, kernel(text.replace("* 16", "* 8"))).difference


def test_the_same_bits_and_any_nan_are_no_difference():
    assert j.check(kernel("param o.ptr\no.s32(0) = -1"), kernel("param o.ptr\no.u32(0) = -1"))
    text = "param a.f32[32]\nalloc c[64]\nc.f32x16(0) = a.f32x16(%d) + a.f32x16(%d)\nuse(c)"
    assert j.check(kernel(text % (0, 1)), kernel(text % (1, 0)), count=40)
