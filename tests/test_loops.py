"""Dependences, and the loop transformations. What each one produces is shown in golden/."""

from collections import Counter

import attrs
import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given, settings, strategies as st
from random_nests import DeepNest, Nest, outcomes, try_analysis, try_pass

import jitir as j
from jitir.analysis.dependences import dependences
from jitir.passes import Context, loops
from jitir.passes.loops import (
    TransformError,
    fuse_loops,
    interchange_loops,
    partition_loops,
    peel_loop,
    pipeline_loop,
    split_loop,
    unroll_loop,
)

SIZES = "param n.s32 in [3, 1000]\nparam A.ptr\nparam B.ptr"


def kernel(body, params=SIZES):
    """The body starts on line 6, with these parameters."""
    return j.parse(f"jitir 2\nkernel test {{\n{params}\n{body}\n}}")


def each_i(body, bound="n"):
    return f"for (i = 1; i < {bound}; i += 1) {{\n{body}\n}}"


def nest(body):
    return each_i(f"for (j = 1; j < n - 1; j += 1) {{\n{body}\n}}")


def found(program):
    return [(each.kind, *(distance[:2] for distance in each.distances)) for each in dependences(program)]


def refusal(transform, program, loop="i", **options):
    with pytest.raises(TransformError) as caught:
        transform(program, loop=loop, **options)
    return caught.value


def lines_in_conflict(transform, program, **options):
    error = refusal(transform, program, **options)
    lines = error.dependence.source.loc.line, error.dependence.sink.loc.line
    assert all(f"<text>:{line}: " in error.cause for line in lines)
    return lines


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (each_i("A.s32(i) = A.s32(i) + 1"), []),
        (each_i("A.s32(i + 3) = A.s32(i)"), [("flow", (3, 3))]),
        (each_i("A.s32(i) = A.s32(i + 2)"), [("anti", (2, 2))]),
        (each_i("A.s32(i * 2) = A.s32(i * 2 + 1)"), []),
        (each_i("A[i * 4].s32x4 = bcast4(i)"), [("output", (1, 3))]),
        (each_i("A.s32(i + n) = A.s32(i)"), []),
        (each_i("A[i * 1073741824].s32 = i", "6"), [("output", (4, 4))]),  # The offset wraps.
        (each_i("alloc x[4]\nx.s32(0) = i\nA.s32(i) = x.s32(0)"), [("flow", (0, 0))]),
        (each_i("B.s32(i) = A.s32(i)"), [("flow", (1, 998)), ("anti", (1, 998))]),
        (nest("A.s32(i * n + j) = A.s32((i - 1) * n + j + 1)"), [("flow", (1, 1), (-1, -1))]),
        (nest("A.s32(i * 1000 + j) = A.s32(i * 1000 + j - 1)"), [("flow", (0, 0), (1, 1))]),
        ("parallel {\n" + each_i("B.s32(i) = A.s32(i)") + "\n}", []),
    ],
)
def test_distances(body, expected):
    assert found(kernel(body)) == expected


def test_restrict_keeps_arrays_and_their_views_apart():
    a, b, part, i = *(j.Buffer(name, 0, j.Space.GLOBAL, j.s32) for name in ("a", "b", "part")), j.Var("i")

    def copy(parent, restrict):
        loop = j.For(i, 0, 9, 1, j.Store(part, i * 4, j.Load(j.s32, a, i * 4)))
        return j.Kernel("k", [j.Param(a, restrict=restrict), b], [j.View(part, parent, 2, [9]), loop])

    assert found(copy(b, False)) and not found(copy(b, True))
    assert found(copy(a, True)) == [("flow", (2, 2))]


@settings(max_examples=max(settings().max_examples // 2, 1))
@given(st.randoms(use_true_random=True))
def test_brute_force_finds_no_other_dependence(rng):
    drawn = Nest(rng)
    try_analysis(drawn, outcomes(drawn), Counter())


@pytest.mark.parametrize("each", loops.PASSES, ids=lambda each: each.name)
def test_what_is_accepted_gives_the_same_results(each):
    tally = Counter()

    @given(st.randoms(use_true_random=True))
    def check(rng):
        drawn = Nest(rng)
        try_pass(each, drawn, outcomes(drawn), tally)

    check()
    assert tally[each.name, "accepted"] >= 3


def test_interchange_refuses_to_reverse_a_dependence():
    skewed = kernel(nest("x.s32 = A.s32((i - 1) * n + j + 1)\nA.s32(i * n + j) = x"))
    assert lines_in_conflict(interchange_loops, skewed) == (9, 8)
    assert "distance of (1, -1)" in refusal(interchange_loops, skewed).cause
    assert lines_in_conflict(interchange_loops, kernel(nest("use(i, j)"))) == (8, 8)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (each_i("use(i)"), "must be one for loop"),
        (each_i("for (j = 0; j < i; j += 1) {\n}"), "bounds of j depend on i"),
        (each_i("for (j = 0; j < A.s32(0); j += 1) {\n}"), "or on memory"),
    ],
)
def test_interchange_needs_a_rectangle(body, reason):
    assert reason in refusal(interchange_loops, kernel(body)).cause


def test_interchange_adds_no_error_where_the_outer_loop_is_empty():
    before = kernel(each_i("for (j = 0; j < 8 / (n - 3); j += 1) {\nA.s32(i * 9 + j) = j\n}", "n - 2"))
    j.run(interchange_loops(before, loop="i"), n=3, A=np.zeros(1), B=np.zeros(1))


def test_split_and_interchange_tile_a_transpose():
    before = kernel(nest("B.s32(i * n + j) = A.s32(j * n + i)"), SIZES + " restrict")
    tiled = interchange_loops(split_loop(split_loop(before, loop="i"), loop="j"), loop="i")
    assert [s.var.name for s in j.statements(tiled) if isinstance(s, j.For)] == ["i_outer", "j_outer", "i", "j"]
    a, b = np.arange(121, dtype=np.int32).reshape(11, 11), np.zeros((11, 11), np.int32)
    j.run(tiled, n=11, A=a, B=b)
    assert (b[1:, 1:-1] == a.T[1:, 1:-1]).all() and not b[0].any()


def test_parallel_stays_with_the_loop_that_it_was_promised_of():
    def parallel_loops(program):
        groups = [stmt for stmt in j.statements(program) if isinstance(stmt, j.StmtGroup)]
        return [group.body.stmts[-1].var.name for group in groups]

    rows = kernel("parallel {\n" + nest("A.s32(i * n) = A.s32(i * n) * 3 + j") + "\n}")
    assert parallel_loops(interchange_loops(rows, loop="i")) == ["i"]
    assert parallel_loops(split_loop(rows, loop="i")) == ["i_outer"]
    two = kernel("parallel {\n" + each_i("A.s32(i) = A.s32(i - 1)") + "\n" + each_i("alloc x[4]") + "\n}")
    assert parallel_loops(fuse_loops(two, loop="i")) == []


def test_fuse_refuses_to_read_ahead_of_the_first_loop():
    assert lines_in_conflict(fuse_loops, kernel(each_i("A.s32(i) = i") + "\n" + each_i("A.s32(i + 1) = 0"))) == (10, 7)
    assert "other bounds" in refusal(fuse_loops, kernel(each_i("use(i)") + "\n" + each_i("use(i)", "9"))).cause
    assert "no for loop follows" in refusal(fuse_loops, kernel(each_i("") + "\nuse(n)\n" + each_i(""))).cause


def test_fuse_keeps_a_read_before_a_barrier():
    reads, waits = each_i("x.s32(0) = A.s32(i)"), each_i("if (i < 2) {\nbarrier()\n}")
    assert lines_in_conflict(fuse_loops, kernel(f"alloc x[4]\n{reads}\n{waits}\nA.s32(thread_id(0)) = 0")) == (8, 12)


def test_pipeline_refuses_to_load_what_is_not_stored_yet():
    recurrence = kernel(each_i("x.s32 = A.s32(i)\nA.s32(i + 3) = x"))
    assert pipeline_loop(recurrence, loop="i", stages=3) is not recurrence
    assert lines_in_conflict(pipeline_loop, recurrence, stages=4) == (8, 7)
    assert "declare one of them restrict" in refusal(pipeline_loop, kernel(each_i("B.s32(i) = A.s32(i)"))).cause


@pytest.mark.parametrize(
    ("before", "fill", "after", "lines"),
    [
        ("A.s32(1 - thread_id(0)) = 5", "", "x.s32(0) = A.s32(i)", (11, 12)),  # Another thread writes it first.
        ("", "tile.s32(i % 2) = A.s32(i)", "", (11, 10)),  # Each trip leaves a part of the tile as it was.
        ("", "tile.s32(0) = A.s32(i), mask = i < 5", "", (11, 10)),
    ],
)
def test_pipeline_minds_other_threads(before, fill, after, lines):
    body = each_i(f"{fill}\nbarrier()\n{after}\nx.s32(1) = tile.s32(0)\nbarrier()")
    program = kernel(f"alloc tile[8] slm\nalloc x[8]\n{before}\n{body}", "param n.s32\nparam A.ptr\nthreads 2, 1, 1")
    assert lines_in_conflict(pipeline_loop, program, buffers="slm" if fill else "registers") == lines


@pytest.mark.parametrize("buffers", ["registers", "slm"])
@pytest.mark.parametrize("stages", [2, 3, 4])
def test_the_pipelined_gemm_multiplies(stages, buffers):
    gemm = pipeline_loop(j.read(ROOT / "examples" / "gemm.jir"), loop="start", stages=stages, buffers=buffers)
    for depth in (5, 70):
        a, b = (np.random.default_rng(0).integers(-9, 9, s).astype(np.float32) for s in [(3, depth), (depth, 7)])
        c = np.zeros((3, 7), np.float32)
        j.run(gemm, a=a, b=b, c=c)
        assert (c == a @ b).all()


def test_pipeline_keeps_the_budget():
    gemm = j.read(ROOT / "examples" / "gemm.jir").with_target(regs=24)
    assert j.peak_bytes(pipeline_loop(gemm, loop="start", stages=2)) <= gemm.target.budget
    assert "the limit is 512 B" in refusal(pipeline_loop, gemm, "start", stages=4).cause


@pytest.mark.parametrize("transform", [split_loop, peel_loop, unroll_loop, pipeline_loop])
def test_a_counter_is_widened_or_refused_where_it_might_wrap(transform):
    body = "for (i{} = n - 5; i < n; i += 1) {{\nB.s32(i - n + 5) = A.s32(0)\n}}"
    params = "param n.{}\nparam A.ptr restrict\nparam B.ptr"
    a, b = np.array([7], np.int32), np.zeros(6, np.int32)
    j.run(transform(kernel(body.format(""), params.format("s32")), loop="i"), n=2**31 - 1, A=a, B=b)
    assert b.tolist() == [7, 7, 7, 7, 7, 0]
    assert "might not fit s64" in refusal(transform, kernel(body.format(".s64"), params.format("s64"))).cause


@pytest.mark.parametrize("transform", [peel_loop, unroll_loop, pipeline_loop, partition_loops])
def test_slm_is_not_copied_unasked(transform):
    program = kernel(each_i("alloc tile[8] slm\ntile.s32(0) = A.s32(i), mask = i < 9"))
    assert "would take SLM for tile" in refusal(transform, program).cause


def test_partition_keeps_threads_at_one_barrier():
    params = "param n.s32 in [3, 1000]\nparam A.ptr\nthreads 4, 1, 1"
    before = kernel(each_i("A.s32(i * 4 + thread_id(0)) = i, mask = i + thread_id(0) < 9\nbarrier()"), params)
    arrays = np.zeros((2, 48), np.int32)
    for program, array in zip((before, partition_loops(before, loop="i")), arrays):
        j.run(program, n=12, A=array)
    assert (arrays[0] == arrays[1]).all()
    uneven = kernel(each_i("A.s32(thread_id(0)) = i, mask = i + thread_id(0) / 2 < 9\nbarrier()"), params)
    assert "no mask in it has" in refusal(partition_loops, uneven).cause


def test_partition_keeps_to_the_limit_on_growth_and_to_forbids():
    conv = j.read(ROOT / "examples" / "conv2d.jir")
    for context, reason in [(Context({"growth": 1.2}), "limit on growth"), (Context(forbids=["channel"]), "forbidden")]:
        assert partition_loops(conv, context) is conv
        assert reason in context.remarks[-1].reason
    once = partition_loops(conv)
    assert once is not conv and partition_loops(once, growth=9) is once


def test_partition_brings_in_no_select_where_the_target_lacks_it():
    before = kernel(each_i("A.s32(i) = i, mask = i < 9 && n > 5"))
    assert "?" in str(partition_loops(before, loop="i"))
    assert "lacks" in refusal(partition_loops, before.with_target(attrs.evolve(before.target, lacks=["select"]))).cause


def test_a_name_picks_every_such_loop_or_one():
    two = kernel(each_i("use(i)", "3") + "\n" + each_i("use(i)", "3"))
    for name, kinds in [("i", "CCCC"), ("i:2", "FCC"), (two.body.stmts[0].var, "CCF")]:
        assert "".join(type(stmt).__name__[0] for stmt in unroll_loop(two, loop=name).body.stmts) == kinds


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loop": "q"}, "no for loop 'q'; its counters are: i"),
        ({"loop": "i:2"}, "no for loop 'i:2'"),
        ({"stages": 0}, "stages must be a whole number from 1 to 16"),
        ({"stages": "two"}, "bad value for option stages"),
        ({"buffers": "cache"}, "buffers must be registers or slm"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(j.UsageError, match=message):
        pipeline_loop(kernel(each_i("use(A.s32(i))")), **options)


@pytest.mark.parametrize("each", loops.PASSES, ids=lambda each: each.name)
def test_tags_reach_every_statement(each):
    class Tagger(j.Mutator):
        def mutate(self, node):
            node = super().mutate(node)
            return (
                attrs.evolve(node, tags=["mine"]) if isinstance(node, j.Stmt) and not isinstance(node, j.Seq) else node
            )

    body = nest("B.s32(i * n + j) = A.s32(j), mask = j < 9") + "\n" + each_i("alloc x[4]")
    before = Tagger().mutate(kernel(body, SIZES + " restrict"))
    after = each(before, loop="j" if each in (pipeline_loop, partition_loops) else "i:1")
    assert after is not before and all(stmt.tags == ("mine",) for stmt in j.statements(after))


@settings(max_examples=max(settings().max_examples // 6, 1))
@given(st.randoms(use_true_random=True))
def test_brute_force_finds_no_other_dependence_in_a_deep_nest(rng):
    drawn = DeepNest(rng)
    try_analysis(drawn, outcomes(drawn, 1), Counter())


def test_the_list_of_dependences_does_not_triple_with_each_loop():
    body = "A.s32(i0) = 1"
    for level in range(12):
        body = f"for (i{level} = 0; i{level} < 4; i{level} += 1) {{\n{body}\n}}"
    listed = found(kernel(body))
    assert len(listed) < 100
    assert ("output", (1, 3), (0, 0), (-3, -1), *[(-3, 3)] * 8, (0, 0)) in listed


def test_a_fused_loop_has_the_tags_of_both():
    first, second = (each_i(f"{name}.s32(i) = 1").replace("{", f"{{ #{name}") for name in "AB")
    (fused,) = fuse_loops(kernel(f"{first}\n{second}", SIZES + " restrict"), loop="i").body.stmts
    assert fused.tags == ("A", "B")
