"""shorten-scopes, temporaries, and the prediction of oneDNN's allocator."""

import json
from functools import reduce

import pytest
from helpers import kernel
from hypothesis import given

import jitir as j
from jitir.passes.shorten_scopes import shorten_scopes
from jitir.testing import kernels
from jitir.tools.report import pressure


def peaks(body):
    before = kernel(f"param n.s32x16\nparam m.s32\nparam A.ptr\n{body}")
    after = shorten_scopes(before)
    assert j.check(before, after)
    assert pressure(before).reordering_wins == j.peak_bytes(before) - j.peak_bytes(after)
    return j.peak_bytes(before), j.peak_bytes(after)


LOOP = "alloc b[64]\nfor (i = 0; i < 4; i += 1) {\nalloc c[64]\nf(c)\n%s\n}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        pytest.param("a.s32x16 = n * 2\nb.s32x16 = n * 3\nf(a)\ng(b)", (128, 64), id="down to its use"),
        pytest.param(
            "alloc a[64]\nf(a)\nb.s32 = m * 3\nf(a, b)\nalloc c[64]\ng(c, b)", (132, 68), id="before the other"
        ),
        pytest.param(LOOP % "b.s32x16(0) = n\ng(b)", (128, 64), id="into a loop"),
        pytest.param(LOOP % "g(b)", (128, 128), id="not if the next trip reads it"),
        pytest.param(LOOP.replace("alloc b[64]", "b.s32x16 = n * 2") % "g(b)", (128, 128), id="no let into a loop"),
        pytest.param(
            "alloc s[4]\nf(s)\na.s32 = s.s32(0) + 1\nalloc c[64]\nf(s, c)\ng(a)", (132, 132), id="no load moves"
        ),
    ],
)
def test_what_moves(body, expected):
    assert peaks(body) == expected


@given(kernels())
def test_it_keeps_events_and_costs_nothing(before):
    for each in before, before.with_target(regs=1, reserved=0):
        after = shorten_scopes(each)
        j.verify(after)
        assert not j.check(each, after).difference
        assert after is each or j.peak_bytes(after) < j.peak_bytes(each)
        assert j.overhead(after) <= j.overhead(each) * (1 + 1e-9)


def test_a_chain_of_tensor_data_that_is_over_the_budget_is_merged():
    steps = "\n".join(f"v{at + 1}.f32x16 = v{at} * d.f32x16(0)" for at in range(200))
    before, after = peaks(f"alloc d[64]\nf(d)\nv0.f32x16 = d.f32x16(0) + 1.0\n{steps}\nd.f32x16(0) = v200\nf(d)")
    assert before > 200 * 64 and after < 10 * 64


@pytest.mark.parametrize("target", ["Xe2", "XeHPG", "sm_90", "pvc"])
def test_an_expression_that_keeps_200_vectors_alive_does_not_fit(target):
    x = j.Var("x", j.s32.x(16))
    parts = [x ^ (at + 1) for at in range(200)]
    wide = j.Kernel("k", [x], [j.Call("f", [reduce(j.minimum, parts) + reduce(j.maximum, parts[::-1])])])
    narrow = j.Kernel("k", [x], [j.Call("f", [reduce(j.minimum, parts)])])
    assert pressure(narrow, target=target).to_dict()["fits"]
    if not (report := pressure(wide, target=target)).kernel.target.compiler:  # A compiler may reorder the parts.
        assert "OVER" in report.figures()["peak"]
        assert report.holders[0].kind == "temporaries"
    assert report.live_peak_bytes > report.budget_bytes


def test_a_new_header_is_kept_off_the_registers_of_recent_ones():
    def mark(sends):
        send = "alloc h[64]\nh.u64(0) = u64(A)\nload.hwordx2(A, h, d, (nil))\n"
        return pressure(kernel(f"param A.ptr\nalloc d[64]\n{send * sends}")).demand.allocator_regs

    # The payload, the data and two fresh ranges; then one more for each recent header, up to eight.
    assert [mark(count) for count in (1, 2, 3, 30)] == [5, 6, 7, 13]


def test_the_allocators_mark_is_within_four_registers_on_most_real_kernels(corpus):
    cases = json.loads((corpus / "index.json").read_text())
    marks = [pressure(j.read(corpus / case["name"] / "final.ir")).demand.allocator_regs for case in cases]
    assert sum(abs(mark - case["real_regs"]) <= 4 for mark, case in zip(marks, cases)) >= 0.9 * len(cases)
