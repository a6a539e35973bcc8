"""Proofs of loops with wide bounds. Each pair that is proved has near misses that must not be."""

from pathlib import Path

import pytest
from helpers import kernel

import jitir as j
from jitir.passes import optimize
from jitir.prover.proof import Verdict, prove

pytest.importorskip("z3", reason="the prover needs the extra `prove`")

import prove_loops

HEAD = "param out.ptr\nparam n.s32 in [0, 1000000]\nparam m.s32 in [0, 2000]\nalloc d[64]\nalloc h[64]\nalloc slm[64]\n"
SEND = "load.owordx2(out, h, d, true) | use(d)"


def parsed(text):
    """`|` and braces end a line."""
    return kernel(HEAD + text.replace(" | ", "\n").replace("{ ", "{\n").replace(" }", "\n}\n"))


def verdict(first, second, seconds=20):
    return prove(parsed(first), parsed(second), samples=0, seconds=seconds)


def loop(body, bound="n", var="i", init=0, step=1):
    return f"for ({var} = {init}; {var} < {bound}; {var} += {step}) {{ {body} }}"


PLAIN = loop("use(i)")
ADDRESSED = loop(f"h.u64(0) = u64(out) + s64(i) * s64(m) | {SEND}")
SUMMED = "d.f32(0) = 0.0 | " + loop("d.f32(0) = d.f32(0) + out[i * 4].f32<4>") + "use(d.f32(0))"
NEST = loop(loop(f"h.u64(0) = u64(out) + (s64(i) * 2000 + k) * 4 | {SEND}", "m", "k"))
COUNTED = (
    "h.s32(0) = 0 | while (out[h.s32(0)].u8<1> != 0) {{ use(h.s32(0) * {}) | h.s32(0) = h.s32(0) + 1 }}use(h.s32(0))"
)
UNROLLED = loop("use(i) | use(i + 1) | use(i + 2) | use(i + 3)", "n / 4 * 4", step=4)

# The first kernel, the second, and changes to the second that make it differ.
CASES = {
    "a scaled counter": (
        loop("use(i * 4)"),
        loop("use(i)", "n * 4", step=4),
        [("n * 4", "n * 4 + 1"), ("n * 4", "min(n, 70) * 4")],
    ),
    "an address stepped in place": (
        ADDRESSED,
        "h.u64(0) = u64(out) | " + loop(f"{SEND} | h.u64(0) = h.u64(0) + s64(m)"),
        [("h.u64(0) = h.u64(0) + s64(m)", "h.u32(0) = h.u32(0) + u32(m)"), ("s64(m)", "s64(i == 50 ? 0 : m)")],
    ),
    "a step under a mask": (
        loop("use(m > 5 ? i : 0)"),
        "h.s32(0) = 0 | " + loop("use(h.s32(0)) | h.s32(0) = h.s32(0) + 1, mask = m > 5"),
        [("m > 5", "m > 5 && i != 60")],
    ),
    "a remainder loop": (
        PLAIN,
        UNROLLED + loop("use(k)", var="k", init="n / 4 * 4"),
        [
            ("k < n", "k < n - n / 50"),
            ("use(i + 3)", "use(i == 40 ? 0 : i + 3)"),
            ("k = n / 4 * 4", "k = n / 4 * 4 + n / 50"),
        ],
    ),
    "unrolled with guards": (
        PLAIN,
        loop("use(i) | if (i + 1 < n) { use(i + 1) }", step=2),
        [("i + 1 < n", "i + 1 < n + n / 50")],
    ),
    "rolled up": (UNROLLED, loop("use(i)", "n - n % 4"), [("n % 4", "n % 4 + n / 50")]),
    "a peeled trip": (PLAIN, "if (n > 0) { use(0) }" + loop("use(i)", init=1), [("i = 1", "i = 1 + n / 50")]),
    "a split loop": (
        PLAIN,
        loop("use(i)", "min(n, m)") + loop("use(k)", var="k", init="m"),
        [("k = m", "k = m + m / 50")],
    ),
    "a sum of floats": (
        SUMMED,
        SUMMED.replace("i * 4", "i * 2").replace("i < n; i += 1", "i < 2 * n; i += 2"),
        [("2 * n", "min(2 * n, 100)"), ("= 0.0", "= 1.0"), ("i * 2", "(i == 60 ? 0 : i * 2)")],
    ),
    "a loop that became a product": (
        "h.s32(0) = 7 | " + loop("h.s32(0) = h.s32(0) + m") + "use(h.s32(0))",
        "use(7 + n * m)",
        [("n * m", "min(n, 50) * m")],
    ),
    "a nest that steps one address": (
        NEST,
        "h.u64(0) = u64(out) | "
        + loop(loop(f"{SEND} | h.u64(0) = h.u64(0) + 4", "m", "k") + "h.u64(0) = h.u64(0) + s64(8000 - m * 4)"),
        [("m * 4", "min(m, 30) * 4")],
    ),
    "a counter that wraps": (
        loop("use(u8(i * 3))"),
        "h.u8(0) = 0 | " + loop("use(h.u8(0)) | h.u8(0) = u8(h.u8(0) + 3)"),
        [("u8(h.u8(0) + 3)", "u8(min(h.u8(0) + 3, 255))")],
    ),
    "shared memory": (
        loop("slm.s32(0) = i | barrier() | use(slm.s32(1))") + "use(slm.s32(1))",
        loop("slm.s32(0) = i - 1 | barrier() | use(slm.s32(1))", "n + 1", init=1) + "use(slm.s32(1))",
        [("i - 1", "i % 50 - 1")],
    ),
    "a store that a later trip reads": (
        "h.s32(0) = 0 | " + loop("use(h.s32(0) + 0)"),
        "h.s32(0) = 0 | " + loop("use(h.s32(0)) | if (i == -1) { h.s32(0) = 1 }"),
        [("i == -1", "i == 50")],
    ),
    "a store that only the end reads": (
        "h.s32(0) = 0 | " + PLAIN + "use(h)",
        "h.s32(0) = 0 | " + loop("use(i) | h.s32(i == 50 ? 0 : 0) = 0") + "use(h)",
        [("50 ? 0", "50 ? 1")],
    ),
    "an error in a late trip": (PLAIN, loop("use(i + 0 / (i + 1))"), [("i + 1)", "i - 50)")]),
    "a while": (COUNTED.format("2"), COUNTED.format("1 * 2"), [("1 * 2", "(h.s32(0) == 6 ? 1 : 2)")]),
    "a for as a while": (
        PLAIN,
        "h.s32(0) = 0 | while (h.s32(0) < n) { use(h.s32(0)) | h.s32(0) = h.s32(0) + 1 }",
        [("< n", "< min(n, 50)"), ("< n", "< n + n / 50")],
    ),
    "many constant trips": (
        loop("use(i * m)", 2000000000),
        loop("use(m * i)", 2000000000),
        [("m * i", "m * (i % 50)")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_wide_loop_is_proved(name):
    proof = verdict(*CASES[name][:2])
    assert proof and "by induction" in proof.reason, proof


@pytest.mark.parametrize(("name", "old", "new"), [(name, *change) for name in CASES for change in CASES[name][2]])
def test_a_near_miss_is_not_proved(name, old, new):
    first, second, _ = CASES[name]
    assert old in second
    second = second.replace(old, new)
    assert not verdict(first, second, seconds=0.5)
    if name != "a while":  # That one takes a string of the right length in memory.
        inputs = [{"out": (1 << 32) - 64, "n": n, "m": 50} for n in (107, 108, 109)]
        assert j.check(parsed(first), parsed(second), inputs=inputs, max_steps=30_000).difference


def test_a_failing_step_gives_inputs_far_beyond_the_first_trips():
    proof = verdict(PLAIN, loop("use(i == 3000 ? 0 : i)"))
    assert proof.verdict is Verdict.REFUTED and proof.sample["n"] > 3000


def test_what_an_invariant_forgets_is_proved_trip_by_trip():
    squares = "h.s32(0) = 0 | " + loop("h.s32(0) = h.s32(0) + 2 * i + 1", "n % 12") + "use(h.s32(0))"
    proof = verdict(squares, "use((n % 12) * (n % 12))")
    assert proof and "induction" not in proof.reason


def test_a_run_that_never_ends_hides_no_earlier_difference():
    endless = "use({}) | while (m == 77) {{ use(0) }}"
    assert not verdict(endless.format(0), endless.format("m == 77 ? 1 : 0"), seconds=0.5)


def test_a_loop_that_always_fails_proves_nothing():
    assert not verdict(loop("use(1 / (i - i))", "n + 20"), loop("use(2)", "n + 20"), seconds=0.5)


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[1] / "examples").glob("*.jir")), ids=lambda path: path.name
)
def test_each_example_is_proved_with_its_full_ranges(path):
    before = j.read(path)
    assert prove(before, optimize(before), samples=0)


def test_no_mutant_that_the_interpreter_tells_apart_is_proved():
    counts = prove_loops.verdicts(10, seconds=0.5)
    assert counts["rewritten", "by induction"] >= 3 and counts["mutated", "refuted"] >= 3


RAMP = f"({', '.join(str(4 * lane) for lane in range(128))})"
WIDE = (
    f"alloc w[512] | alloc tile[1024] slm of s32 | tile.s32(0) = m | store.lanes.s32x128(tile, {RAMP} + 4, w, m > 3) | "
    f"load.lanes.s32x128(out, {RAMP} + m, w, {RAMP} < m) | use(w.s32(5)) | use(tile.s32(1)) | "
    f"load.lanes.s32x128(tile, {RAMP}, w, (nil)) | use(w)"
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" + m,", " + min(m, 1999),"),
        (" < m)", " < min(m, 500))"),
        ("w.s32(5)", "w.s32(6)"),
        ("w.s32(5)", "w.u32(5)"),
        ("tile[1024]", "tile[512]"),
        ("use(tile.s32(1))", "use(early)"),
    ],
)
def test_a_send_of_many_lanes_is_proved_and_its_near_misses_are_not(old, new):
    first = WIDE.replace("tile.s32(0) = m", "early.s32 = tile.s32(1) | tile.s32(0) = m")
    assert verdict(first, first.replace("m > 3", "m >= 4"))
    assert old in first and not verdict(first, first.replace(old, new), seconds=1)


LONG = "2147483645"
ROTATED = "use(0) | " + loop("f(i) | use(i + 1)", "2147483644") + "f(2147483644)"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (loop("use(i)", LONG), loop("use(i + 1)", LONG)),
        (loop("use(i + m)", LONG), loop("use(i + min(m, 1999))", LONG)),
        ("use(m) | " + loop("use(i) | f(i)", LONG), f"use(min(m, 1999)) | {ROTATED}"),
    ],
)
def test_a_difference_is_refuted_without_coming_to_the_end_of_a_long_loop(first, second):
    assert verdict(first, second).verdict is Verdict.REFUTED
