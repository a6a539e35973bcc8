import pytest
from helpers import kernel

import jitir as j
from jitir.passes import optimize

PRELUDE = "param x.s32 in [0, 1000000]\nparam p.ptr\nalloc h[64]\nalloc r[64]\n"
SEND = "\nload.owordx2(p, h, r, true)"


def compare(first, second):
    return j.check(kernel(PRELUDE + first), kernel(PRELUDE + second))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("f(x < 1000000)", "f(true)"),
        ("f(x > 0)", "f(true)"),
        ("h.u64(0) = u64(p) + 4096" + SEND, "h.u64(0) = u64(p)\nh.u32(0) = h.u32(0) + 4096" + SEND),
        ("f()\ng()", "g()\nf()"),
        ("f()", "f()\nf()"),
        ("f() {$1}", "f() {$2}"),
        ("r.s32(0) = 1\nf(r)", "r.s32(0) = 2\nf(r)"),
        ("f(r)\ng(r.s32(0))", "v.s32 = r.s32(0)\nf(r)\ng(v)"),
        ("p.s32(0) = x\nf(p.s32(0))", "v.s32 = p.s32(0)\np.s32(0) = x\nf(v)"),
        ("f(0.0)", "f(-0.0)"),
        ("f()", "v.s32 = 1 / x\nf()"),
        ("prefetch.dwordx2(p, (0, 4), (nil), boolx2(1))", "prefetch.dwordx2(p, (0, 4), (nil), boolx2(2))"),
    ],
)
def test_a_difference_is_found(first, second):
    assert compare(first, second).difference


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("prefetch.dwordx2(p, (0, 4), (nil), boolx2(1))", "prefetch.dwordx2(p, (0, 8), (nil), boolx2(1))"),
        ("store.owordx2(p, h, r, false)", ""),
        ("v.s32 = 1 / x\nf()", "f()"),
        ("h.s32(9) = 1\nh.u64(0) = 64" + SEND, "h.u64(0) = 64" + SEND),
    ],
)
def test_what_no_one_can_observe_is_no_difference(first, second):
    assert compare(first, second)


def test_a_kernel_that_always_fails_proves_nothing():
    outcome = compare("f(1 / (x - x))", "g()")
    assert not outcome
    assert not outcome.difference
    assert "nothing was compared" in str(outcome)


def test_an_endless_loop_is_compared_as_far_as_it_ran():
    first, second = (kernel(f"for (i = 0; i < 2147483647; i += 1) {{\nf(min(i, {n}))\n}}") for n in (50, 60))
    assert j.check(first, first, max_steps=1000, count=2).truncated == 2
    assert "event 52" in j.check(first, second, max_steps=1000).difference


def test_after_a_sample_is_cut_short_the_others_are_brief(monkeypatch):
    endless = kernel("param x.s32\nfor (i = 0; i < 2147483647; i += 1) {\nuse(i * x)\n}")
    events = []
    monkeypatch.setattr("jitir.interp.check._STEPS_AFTER_A_CUT", 200)
    monkeypatch.setattr("jitir.interp.check.difference", lambda old, new: events.append(len(old.events)))
    assert j.check(endless, endless, max_steps=6400).truncated == 12
    assert 0 < sum(events[1:]) < events[0]


def test_a_sample_that_is_cut_short_before_any_event_is_no_evidence():
    idle = kernel("for (i = 0; i < 2147483647; i += 1) {\n}\nuse(1)")
    outcome = j.check(idle, idle, max_steps=1000)
    assert not outcome and not outcome.difference and "undecided" in str(outcome)


LOST_ZEROS = [
    ("r.s32(0) = 0\nf(r.s32(0) + x)", "f(r.s32(0) + x)"),
    ("r.f32(0) = 0.0\nf(r.f32(0) + 1.0)", "f(r.f32(0) + 1.0)"),
    ("r.s32(0) = 0\nr.s32(1) = x\nf(r)", "r.s32(1) = x\nf(r)"),
    ("h.u32(0) = u32(x)\nh.u32(1) = u32(0)" + SEND, "h.u32(0) = u32(x)" + SEND),
]


@pytest.mark.parametrize(("first", "second"), LOST_ZEROS)
def test_a_fresh_alloc_does_not_stand_in_for_a_store_of_zero(first, second):
    assert compare(first, second).difference
    assert compare(second, second)


SHADOWED = "alloc {0}[64]\nfill({0})\nfor (i = 0; i < 2; i += 1) {{\nalloc {0}[64]\nwork({0}, i)\n}}\nfinish({0})"


@pytest.mark.parametrize("style", ["jitir", "onednn"])
@pytest.mark.parametrize("name", ["b", "b_1", "b_slm"])
def test_a_buffer_that_printing_renames_is_the_same_buffer(name, style):
    before = kernel(SHADOWED.format(name))
    text = j.to_text(optimize(before), style)
    assert f"work({name}," not in text
    assert j.check(before, j.parse(text))
    assert j.check(j.parse(text), before)


def test_a_renamed_buffer_does_not_pass_for_the_one_that_it_hid():
    before = kernel(SHADOWED.format("b"))
    text = j.to_text(optimize(before))
    assert j.check(before, j.parse(text.replace("finish(b)", "finish(b_2)"))).difference
    assert j.check(before, j.parse(text.replace("b_1", "other"))).difference


def test_a_broadcast_store_to_global_memory_writes_every_lane():
    stored = "p.s32x4(0) = bcast4(x)\nf(p.s32(2))"
    assert compare(stored, "p.s32x4(0) = (x, x, x, x)\nf(p.s32(2))")
    assert compare(stored, "old.s32 = p.s32(2)\np.s32x4(0) = bcast4(x)\nf(old)").difference


def test_no_sample_of_a_whole_program_is_begun_after_the_seconds():
    module = j.Module([kernel("param x.s32\nuse(x)")])
    assert j.check(module, module).compared == 12
    assert j.check(module, module, seconds=-1).compared == 0
