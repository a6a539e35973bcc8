"""Kernels that break an assumption which a pass could make, and that random kernels seldom reach."""

from helpers import OPTIMISING, kernel, result

import jitir as j
from jitir.ir.walk import statements
from jitir.passes import PASSES, Context, distribute_loops, plan


def versions(before):
    """The kernel, and what each pass makes of it, read back from its text."""
    return {"input": before} | {each.name: j.parse(j.to_text(each(before))) for each in OPTIMISING}


def assert_result(body, expected, **inputs):
    for name, program in versions(kernel("param A.ptr\n" + body)).items():
        assert result(program, size=len(expected), **inputs) == expected, name


def test_two_terms_that_are_written_as_one_factor_are_both_kept():
    params = "param x.s32\nparam y.s32\nparam z.s32\nparam w.s64\n"
    for factor in ("x * y", "s32(w)"):
        value = f"s32(s64({factor}) * 100000) + {factor} + z * 200000"
        assert_result(f"{params}for (i = 0; i < 9; i += 1) {{\nA.s32(0) = {value}\n}}", [800006], x=2, y=3, z=1, w=6)


def test_what_a_guard_decides_of_a_disjunction_stays_inside_it():
    body = """
    param x.s32
    param a.s32 in [-2, 2]
    param b.s32 in [-2, 2]
    either.bool = a > 0 || b > 0
    both.bool = x > 0 && a > 0
    if (x > 0) {
      A.s32(0) = (both || b > 0) ? 1 : 2
    }
    for (i = 0; i < 9; i += 1) {
      A.s32(1) = (-either) ? 3 : 4
    }"""
    assert_result(body, [0, 4], x=-2, a=2, b=0)


def test_a_counter_in_a_buffer_that_grows_by_the_loop_counter():
    start = "alloc c[4]\nc.s32(0) = 0\nfor (i = 0; i < 202; i += 2) {\nc.s32(0) = c.s32(0) + i\n"
    assert_result(start + "A.s32(0) = c.s32(0)\n}", [10100])
    assert_result(start + "A.s32(0) = i\n}\nA.s32(1) = c.s32(0)", [200, 10100])


def assert_same_events(body):
    before = kernel(body)
    for name, program in versions(before).items():
        assert j.check(before, program), name


def prefetch(address):
    return f"alloc h[64]\nh.u64(0) = {address}\nprefetch.owordx4(p, h, (nil), true)\n"


def test_a_header_whose_start_has_too_many_terms_is_not_carried():
    params = "param p.ptr\n" + "".join(f"param {name}.s32 in [1, 9]\n" for name in "abcdefgkl")
    send = prefetch("u64(p) + i * (e + f + g + k + l)")
    assert_same_events(f"{params}for (i = a + b + c + d; i < 60; i += 1) {{\n{send}use(i)\n}}")


def test_terms_that_vanish_in_32_bits():
    assert_result(
        "param y.s64 in [0, 9]\nfor (i = 0; i < y * 4294967296 + 2; i += 1) {\nA.s32(i) = 7\n}", [7, 7, 0], y=3
    )
    assert_result("A.s32x2(0) = (4294967301, 5)", [5, 5])


def test_a_bundle_that_starts_from_a_constant():
    sends = "".join(prefetch(f"u64(i * 4096 + {64 * k})") for k in range(6))
    params = "target XeHPG\nparam p.ptr\nparam n.s32 in [0, 50]\n"
    assert_same_events(f"{params}for (i = 0; i < n; i += 1) {{\n{sends}use(i)\n}}")


def test_a_converted_constant_may_get_a_let():
    lanes = "(1, 7000, 3, 900)"
    for stmt in (f"A.s64x4(i) = {lanes}", f"A.f32x4(i) = {lanes}", f"v.f32x4 = {lanes}\nuse(v)"):
        assert_same_events(f"param A.ptr\nfor (i = 0; i < 9; i += 1) {{\n{stmt}\nuse(bcast4(i) + {lanes})\n}}")
    for stmt in ("A.s32x4(0) = u8(5)", "use(s32x4(u8(5)))"):
        assert_same_events(f"param A.ptr\nparam x.s32\nc.u8 = 5\n{stmt}\nuse(c + x * x, x * x)")


def test_a_long_loop_that_leaves_no_code_is_not_unrolled():
    before = kernel(
        "param A.ptr\nalloc c[4]\nc.s32(0) = 0\n"
        "for (i = 0; i < 100000000; i += 1) {\nc.s32(0) = c.s32(0) + 3\n}\nA.s32(0) = c.s32(0)"
    )
    assert result(versions(before)["plan"], size=1) == [300000000]


def test_more_trips_than_a_machine_word_counts():
    before = kernel("for (i.u64 = 0; i < 17293822569102704640; i += 1) {\nuse(i)\n}")
    for name, program in versions(before).items():
        outcome = j.check(before, program, count=1, max_steps=200)
        assert outcome.truncated and not outcome.difference, name


def send_2d(x, y):
    fields = "".join(f"h.s32({at}) = {value}\n" for at, value in enumerate((1023, 56, 1023, x, y, 3871), 2))
    return f"alloc h[64]\nh.u64(0) = u64(A)\n{fields}prefetch_2d.bf16.1x8x32(A, h, (nil), true, (nil), (nil), (nil))\n"


def test_a_header_that_is_partly_set_may_be_copied():
    sends = send_2d("v", 0) + send_2d("v + 32", "v")
    assert_result(f"param n.s32 in [0, 50]\nfor (i = 0; i < n; i += 1) {{\nv.s32 = i * i\n{sends}}}", [0], n=2)


def test_the_label_of_a_parallel_loop_does_not_pass_to_a_loop_inside_it():
    running_sum = "for (k = 0; k < n; k += 1) {\nA.s32(0) = A.s32(0) + k\n}\n"
    for outer in (f"i < 1; i += 1) {{\n{running_sum}", f"i < 2; i += 1) {{\nif (i == 1) {{\n{running_sum}}}\n"):
        before = kernel(f"param A.s32[1]\nparam n.s32 in [1, 99]\nparallel {{\nfor (i = 0; {outer}}}\n}}")
        for name, program in versions(before).items():
            assert result(distribute_loops(program, tiles={"*": 2}), size=1, n=10) == [45], name


def test_lets_that_leave_no_code_still_limit_unrolling():
    lets = "".join(f"v{k + 1}.s32 = v{k} + {k}\n" for k in range(100))
    before = kernel(f"param x.s32\nfor (i = 0; i < 150; i += 1) {{\nv0.s32 = x + i\n{lets}use(v100)\n}}")
    context = Context()
    assert j.check(before, plan(before, context))
    assert [remark.reason for remark in context.remarks if remark.action == "unroll"] != ["fully"]


def test_more_runs_than_a_float_counts():
    loops = "".join(f"for (i{k} = 0; i{k} < 2000000000; i{k} += 1) {{\n" for k in range(36))
    sends = prefetch("u64(p) + i35") + prefetch("u64(p) + i35 + 64")
    before = kernel(f"target XeHPG\nparam p.ptr\n{loops}{sends}" + "}\n" * 36)
    for name, program in versions(before).items():
        outcome = j.check(before, program, count=1, max_steps=200)
        assert outcome.truncated and not outcome.difference, name


def test_a_scalar_mask_is_packed_with_a_bit_for_each_lane_that_it_guards():
    """In oneDNN each lane reads its own bit, so 16 bits would disable the upper half of a send."""
    params = "param a.s32\nparam b.s32\nalloc slm[4096]\nalloc d[128]\nalloc h[128]\n"
    for lanes, packed in ((16, j.u16), (32, j.u32)):
        send = f"h.u32x{lanes}(0) = bcast{lanes}(i * 4)\nload.dwordx{lanes}(slm, h, d, a > 1 && b < 3)"
        store = f"d.s32x{lanes}(0) = bcast{lanes}(i), mask = a > 1 && b < 3"
        for stmt in (send, store):
            before = kernel(f"{params}for (i = 0; i < 99; i += 1) {{\n{stmt}\nuse(d)\n}}")
            for each in (plan, PASSES["hoist-masks"]):
                masks = [s.mask for s in statements(each(before)) if isinstance(s, j.Send | j.Store)]
                assert {mask.a.type for mask in masks if mask is not None} == {packed}, each.name


def test_unrolling_takes_no_more_shared_memory():
    tile = "alloc tile[32768] slm\ntile.s32(0) = i + k\nuse(tile)\n"
    inner = "for (m = 0; m < 2; m += 1) {\nuse(m)\n}\n"
    before = kernel(f"for (i = 0; i < 2; i += 1) {{\nfor (k = 0; k < 2; k += 1) {{\nwork {{\n{tile}}}\n{inner}}}\n}}")
    for each in (plan, PASSES["unroll"]):
        context = Context()
        after = each(before, context, growth=100)
        assert sum(s.buffer.size for s in statements(after) if isinstance(s, j.Alloc)) == 32768, each.name
        reasons = {remark.subject: remark.reason for remark in context.remarks if remark.action == "unroll"}
        assert reasons == dict.fromkeys("ik", "its copies would take more SLM") | {"m": "fully"}
