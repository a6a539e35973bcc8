"""Microkernels, their contexts, and merge-contexts."""

import attrs
import numpy as np
import pytest
from helpers import bf16_bits, kernel
from runners import BACKENDS, runner

import jitir as j
from jitir.ir.contexts import is_begin
from jitir.ir.intrinsics import intrinsic_named
from jitir.passes import Context, merge_contexts, optimize

PARAMS = "param A.f32[64]\nparam B.f32[64]\nparam C.f32[64]\nparam T.s32[2]\nparam p.s32 in [0, 3]\nparam n.s32\n"


def pair(beta=1, m="2", k=3, dtype="f32"):
    key = f"{m}, 4, {k}, 4, 4, 4"
    return f"ctx_begin.{dtype}({key})\nukernel.{dtype}({key}, {beta}, A, B, C)\nctx_end()\n"


def branch(then=None, otherwise=None, cond="p == 0"):
    return f"if ({cond}) {{\n{then or pair(0)}}} else {{\n{pair(1) if otherwise is None else otherwise}}}\n"


def loop(body, bound="n"):
    return f"for (i = 0; i < {bound}; i += 1) {{\n{body}}}\n"


def switch(default):
    cases = "".join(f"case {case} {{\n{pair(case % 2)}}}\n" for case in range(3))
    return f"switch (p) {{\n{cases}default {{\n{default}}}\n}}\n"


def output(program, p=0, n=2):
    a, b, c = np.random.default_rng(0).standard_normal((3, 64), np.float32)
    events = j.run(program, a, b, c, np.array([2, 3], np.int32), p, n)
    return c.tobytes(), events


def merged(body):
    """The result of the pass, which must do what its input does, and the reasons of its refusals."""
    before, context = kernel(PARAMS + body), Context()
    after = merge_contexts(before, context)
    j.verify(after)
    assert merge_contexts(after) is after
    for p in range(4):
        assert output(after, p, p) == output(before, p, p)
    return before, after, [remark.reason for remark in context.remarks if not remark.done]


def outline(program):
    return [getattr(stmt, "name", type(stmt).__name__) for stmt in program.body.stmts]


@pytest.fixture
def set_ups():
    """Counts the set-ups that a run executes."""
    original, calls = intrinsic_named("ctx_begin.f32"), []
    j.register(attrs.evolve(original, run=lambda *args: (calls.append(1), original.run(*args))))

    def count(program, **inputs):
        calls.clear()
        output(program, **inputs)
        return len(calls)

    yield count
    j.register(original)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (branch(), "If"),
        (switch(pair()), "Switch"),
        (branch(branch(cond="n > 1"), branch(cond="n > 2")), "If"),
        (branch(f"setup {{\nalloc t[4]\n{pair(0)}}}\n", f"barrier()\n{pair(1)}T.s32(0) = 1\n"), "If"),
        (loop(branch(cond="i == 0"), 64), "For"),
    ],
    ids=["if", "switch", "nested", "groups", "loop"],
)
def test_one_pair_ends_up_around(body, kind):
    before, after, _ = merged(body)
    assert outline(after) == ["ctx_begin.f32", kind, "ctx_end"]
    assert sum(map(is_begin, j.statements(after))) == 1
    ukernels = [[s for s in j.statements(each) if "ukernel" in getattr(s, "name", "")] for each in (before, after)]
    assert ukernels[0] == ukernels[1]
    assert j.check(before, after, count=3)


def test_64_set_ups_become_1(set_ups):
    before, after, _ = merged(loop(branch(cond="i == 0"), 64))
    assert (set_ups(before), set_ups(after)) == (64, 1)


def test_a_loop_that_may_be_empty_is_guarded(set_ups):
    _, after, _ = merged(loop(branch(cond="i == 0")))
    assert outline(after) == ["If"]
    assert [set_ups(after, n=n) for n in (-1, 0, 1, 5)] == [0, 0, 1, 1]


def test_the_guard_keeps_a_key_from_failing_where_the_loop_is_empty():
    _, after, _ = merged(loop(pair(m="3 / n")))
    assert outline(after) == ["If"]


@pytest.mark.parametrize("bound", ["4", "n", "trips"])
def test_the_label_parallel_stays_on_its_loop(bound):
    _, after, _ = merged(f"parallel {{\ntrips.s32 = n + 1\n{loop(pair(0), bound)}}}\n")
    kinds = [type(stmt).__name__ for stmt in j.statements(after)]
    assert kinds == ["Let", *["If"] * (bound != "4"), "Call", "StmtGroup", "For", "Call", "Call"]


def test_keys_are_compared_through_lets():
    _, after, _ = merged(branch("x.s32 = p + 1\n" + pair(0, "x"), "y.s32 = 1 + p\n" + pair(1, "y")))
    assert after.body.stmts[0].args[0] is after.scalars[0] + 1


def test_a_key_that_is_known_outside_is_not_computed_again():
    _, after, _ = merged("x.s32 = (p * p + 1) % 3\n" + loop(pair(m="x"), 4))
    let, begin, *_ = after.body.stmts
    assert begin.args[0] is let.var


def test_a_division_that_only_one_arm_may_make_does_not_move_above_its_guard():
    _, after, _ = merged(branch(pair(0, "2 + 6 / p * 0"), pair(1, "2"), cond="p > 0"))
    assert after.body.stmts[0].args[0] is j.Imm(2)


def test_a_value_that_was_loaded_outside_equals_itself():
    _, after, _ = merged("x.s32 = T.s32(0)\n" + branch("y.s32 = x + 1\n" + pair(0, "y"), pair(1, "1 + x")))
    assert outline(after) == ["Let", "ctx_begin.f32", "If", "ctx_end"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (branch(pair(k=2)), "not proved equal"),
        (branch(pair(dtype="bf16")), "not proved equal"),
        (branch(otherwise=""), "exactly one context"),
        (switch(""), "exactly one context"),
        (branch(pair(k=2) + pair()), "exactly one context"),
        (branch(pair(0, "T.s32(0)"), pair(1, "T.s32(0)")), "reads memory"),
        (branch("x.s32 = T.s32(0)\n" + pair(0, "x"), "y.s32 = T.s32(0)\n" + pair(1, "y")), "not proved equal"),
        (loop("x.s32 = T.s32(0)\n" + pair(1, "x")), "x, which is defined inside"),
        (loop(pair(1, "i + 1")), "i, which is defined inside"),
        (loop(pair(), "T.s32(0)"), "bounds read memory"),
        (loop(pair() + "if (p > 1) {\nmystery(p)\n}\n"), "calls mystery outside"),
        (loop(pair() + loop(pair(m="i + 1"))), "exactly one context"),
        ("use(p)\n", "begins none"),
        (pair(), "none begins inside a branch or loop"),
        (loop(loop(pair(m="i + 1"))), "only inside a further branch or loop"),
    ],
)
def test_it_declines_and_says_why(body, reason):
    before, after, reasons = merged(body)
    assert after is before
    assert reason in reasons[-1]


def test_it_does_not_nest_blocks_past_the_limit():
    before, after, reasons = merged("deep {\n" * 99 + loop(pair()) + "}\n" * 99)
    assert after is before
    assert "nest more than 100" in reasons[-1]


BEGIN, UKERNEL, END = pair().splitlines(keepends=True)


@pytest.mark.parametrize(
    ("arm", "error"),
    [
        (BEGIN + END + UKERNEL, "and none is open"),
        (BEGIN + pair(k=2).splitlines(keepends=True)[1] + END, r"needs the context \(f32, 2, 4, 2,"),
        (BEGIN + BEGIN + END, "is still open"),
        (END, "none is open"),
        (BEGIN + UKERNEL, "ends while the context"),
        (pair(beta=2), "must be 0 or 1"),
        (pair(m="-1"), "cannot be negative"),
        (pair(m="17"), "out of bounds"),
        (pair(m="2000000000"), "does not finish"),
        (pair().replace("A, B, C", "C[16], B, C"), "overlap"),
        (pair().replace("A, B, C", "A[2], B, C"), "not aligned"),
    ],
)
def test_a_misuse_is_an_error_before_and_after(arm, error):
    before = kernel(PARAMS + branch(arm, arm))
    for program in (before, merge_contexts(before)):
        with pytest.raises(j.RunError, match=error):
            output(program)


@pytest.mark.parametrize(
    "call", ["ctx_end(p)", "ctx_begin.f32(1, 2)", BEGIN.replace("(2", "(2.0"), UKERNEL.replace("C", "0")]
)
def test_a_malformed_call_is_refused_with_its_line(call):
    with pytest.raises(j.JitirError, match=r":9: .*(takes|must be)"):
        kernel(PARAMS + call)


def test_check_sees_which_context_a_call_runs_in():
    inside, outside = (kernel(PARAMS + body) for body in (BEGIN + "use(p)\n" + END, BEGIN + END + "use(p)\n"))
    assert j.check(inside, outside).difference
    assert "ends while" in j.check(kernel(PARAMS + pair()), kernel(PARAMS + BEGIN + UKERNEL)).difference
    assert j.check(kernel(PARAMS + pair(0)), kernel(PARAMS + pair(1))).difference


def blocked_product(dtype, out):
    with j.Builder("blocked") as build:
        a, b = build.buffer("a", dtype, [3, 15]), build.buffer("b", dtype, [15, 6])
        c, key = build.buffer("c", out, [3, 7]), j.ContextKey(dtype, m=3, n=6, k=5, lda=15, ldb=6, ldc=7)
        with build.loop(0, 15, 5) as p:
            with build.guard(p.eq(0)), build.context(key):
                build.ukernel(key, 0, a, b, c)
            with build.otherwise(), build.context(key):
                build.ukernel(key, 1, a.pointer((0, p)), b.pointer((p, 0)), c)
    return build.finish()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [j.f32, j.bf16, j.s8, j.u8], ids=str)
def test_a_microkernel_has_the_same_bits_everywhere(dtype, backend):
    rng, out = np.random.default_rng(0), np.float32 if dtype.is_float else np.int32
    if dtype.is_float:
        a, b = (rng.integers(-200, 200, shape) * 2.0 ** rng.integers(-9, 9, shape) for shape in ((3, 15), (15, 6)))
        stored = [bf16_bits(each) if dtype is j.bf16 else np.float32(each) for each in (a, b)]
    else:
        a, b = (rng.integers(dtype.lo, dtype.hi + 1, shape) for shape in ((3, 15), (15, 6)))
        stored = [each.astype("ui"[dtype.signed] + "1") for each in (a, b)]
    plain, expected, got = blocked_product(dtype, j.f32 if dtype.is_float else j.s32), *np.full((2, 3, 7), 9, out)
    j.run(plain, *stored, expected)
    np.testing.assert_allclose(expected[:, :6], a @ b, rtol=1e-4 * dtype.is_float)
    assert (expected[:, 6] == 9).all()
    runner(optimize(plain, "merge-contexts,default"), backend)(*stored, got)
    assert got.tobytes() == expected.tobytes()
