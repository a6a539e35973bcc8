"""distribute-loops, and the analyses that undo it."""

import numpy as np
import pytest
from helpers import kernel
from hypothesis import given, strategies as st

import jitir as j
from jitir.analysis.tiling import tile_count
from jitir.passes import Context, distribute_loops, optimize, simplify


def parallel(name, bound, body, start=0, step=1):
    return f"parallel {{\nfor ({name} = {start}; {name} < {bound}; {name} += {step}) {{\n{body}\n}}\n}}\n"


def module(body, grid="1, 1, 1", n="n"):
    return j.parse_all(
        f"jitir 1\nkernel nest {{\nparam A.s32[7000]\nparam n.s32\n{body}\n}}\n"
        f"host main {{\nparam A.s32[7000]\nparam n.s32 in [-5, 70]\nlaunch nest grid ({grid}) args (A, {n})\n}}"
    )


def count(cell):
    return f"A.s32({cell}) = A.s32({cell}) + 1"


def output(program, n=5):
    array = np.zeros(7000, np.int32)
    j.run(program, array, n)
    return array


def distributed(before, **options):
    after = distribute_loops(before, **options)
    j.verify(after)
    assert distribute_loops(after, **options) is after
    np.testing.assert_array_equal(output(after), output(before))
    return after


def grid_of(program):
    return tuple(extent.bits for extent in program.host.body.stmts[-1].grid)


def loops_of(program):
    return [stmt for stmt in j.statements(program) if isinstance(stmt, j.For)]


def points_by_group(program):
    """The arguments of each `point` call, for each group that makes any."""

    class Tagger(j.Mutator):
        def visit_call(self, call):
            return j.Call("point", [*call.args, *map(j.group_id, range(3))])

    groups = {}
    for _, ((point,), *group), _ in j.run(Tagger().mutate(program), np.zeros(7000, np.int32), 0):
        groups.setdefault(tuple(group), []).append(point)
    return list(groups.values())


NEST = parallel("i", 100, parallel("j", 70, count("i * 70 + j")))


@pytest.mark.parametrize(("max_grid", "grid"), [((), (5, 4, 1)), ((2, 2, 1), (2, 2, 1))])
def test_every_point_runs_once(max_grid, grid):
    after = distributed(module(NEST), tiles=(32, 16), max_grid=max_grid)
    assert grid_of(after) == grid
    assert (output(after) == 1).all()


def test_7000_points_per_group_become_512():
    before = module(parallel("i", 100, parallel("j", 70, "point(i)")))
    after = distribute_loops(before, tiles=(32, 16))
    assert [max(map(len, points_by_group(each))) for each in (before, after)] == [7000, 512]


def test_a_step_scales_the_start_of_a_tile_too():
    after = distribute_loops(module(parallel("i", 20, "point(i)", 3, 2)), tiles=[4])
    assert points_by_group(after) == [[3, 5, 7, 9], [11, 13, 15, 17], [19]]
    *values, axis = j.tiled_loop_info(loops_of(after.kernels[0])[0])
    assert ([value.bits for value in values], axis) == ([3, 20, 8], 0)


def test_the_inner_three_of_four_parallel_loops_are_distributed():
    body = f"for (p = 0; p < 3; p += 1) {{\n{count('a * 60 + b * 20 + c * 5 + d')}\n}}"
    for name, bound in zip("dcba", (5, 4, 3, 2)):
        body = parallel(name, bound, body)
    after, context = distributed(module(body), tiles=(1, 2, 2)), Context()
    distribute_loops(module(body), context, tiles=(1, 2, 2))
    assert [(each.subject, each.done) for each in context.remarks] == [(name, name != "a") for name in "abcd"]
    loops = loops_of(after.kernels[0])
    assert [loop.var.name for loop in loops] == ["a", "b_tile", "c_tile", "d_tile", "b", "c", "d", "p"]
    assert [info and info.axis for info in map(j.tiled_loop_info, loops)] == [None, 2, 1, 0, *[None] * 4]
    assert grid_of(after) == (3, 2, 3)


def test_lets_may_stand_around_and_between_and_each_launch_gets_its_own_grid():
    body = "rows.s32 = n + 1\n" + parallel(
        "i", "rows", "at.s32 = i * 9\nw.s32 = rows - n + 8\n" + parallel("j", "w", count("at + j"))
    )
    before = module(body, n="n * 2")
    after = distributed(before, tiles={"i": 4, "*": 5})
    for n in (-5, 0, 1, 70):
        np.testing.assert_array_equal(output(after, n), output(before, n))
    assert grid_of(distributed(module(body, n="11"), tiles="4,5")) == (2, 3, 1)
    assert grid_of(distributed(module(body, n="-7"), tiles="j:5,i:4")) == (2, 1, 1)


def test_a_kernel_with_no_host_declares_its_grid_and_can_be_checked():
    before = kernel("param A.s32[7000]\nparam n.s32 in [0, 99]\n" + parallel("i", "n", count("i")))
    after = distributed(before, tiles=[4])
    assert after.grid
    assert j.check(before, after)
    assert j.check(before, optimize(after))
    short = j.parse(j.to_text(after).replace("i_tile + 4", "i_tile + 3"))
    assert "of A ends as" in j.check(before, short).difference


def test_bounds_at_the_end_of_32_bits_do_not_wrap():
    start = 2**31 - 11
    after = distributed(module(parallel("i", 2**31 - 1, count(f"i - {start}"), start)), tiles=[8])
    assert output(after).sum() == 10


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (module(f"for (s = 0; s < 2; s += 1) {{\n{parallel('i', 9, count('i'))}}}"), "does not start with"),
        (module(NEST + "A.s32(0) = 1"), "stand beside the loop i, such as this store"),
        (module("alloc tile[8] slm\n" + NEST), "such as the alloc tile"),
        (module(NEST + NEST), "such as this group"),
        (module(NEST.replace("{", "{\nalloc r[4]", 1)), "its parallel group is not one loop"),
        (module(parallel("i", 9, "A.s32(i) = 1\n" + parallel("j", 9, ""))), "stand beside the loop j"),
        (module("x.s32 = A.s32(0)\n" + NEST), "stand beside the loop i"),
        (module(parallel("i", 9, parallel("j", "i", count("i * 9 + j")))), "depend on i"),
        (module(parallel("i", "A.s32(0)", "")), "read memory"),
        (module(parallel("i", 9, "", step="n")), "not a positive constant"),
        (module(parallel("i", "n", parallel("j", "9 / n", ""))), "may be an error"),
        (module(parallel("i", 9, "use(group_id(1))")), "uses group_id(1)"),
        (module(NEST, grid="1, n, 1"), "more than one group"),
        (module("grid 2, 1, 1\n" + NEST), "declares a grid"),
        (module(parallel("i", 9, "", step=2**30)), "more than 32 bits"),
        (kernel("param n.s64\nparallel {\nfor (i.s64 = 0; i < n; i += 1) {\n}\n}"), "give its bounds a range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_declines_and_says_why(before, reason):
    context = Context()
    assert distribute_loops(before, context, tiles={"*": 4}) is before
    (remark,) = context.remarks
    assert not remark.done
    assert reason in remark.reason


@pytest.mark.parametrize("tiles", [(32, 0), (32, -16), (32,), (32, None), (32, 1.5), {"i": 32}, "32,0"])
def test_a_bad_tile_size_names_its_loop(tiles):
    with pytest.raises(ValueError, match="the loop j"):
        distribute_loops(module(NEST), tiles=tiles)


@pytest.mark.parametrize(
    "options",
    [{"tiles": 4}, {"tiles": "x"}, {"tiles": (1, 2, 3)}, *({"max_grid": bad} for bad in ((0,), 2, "1,1,1,1"))],
)
def test_other_bad_options_are_refused(options):
    with pytest.raises(j.UsageError, match=next(iter(options))):
        distribute_loops(module(NEST), **{"tiles": (4, 4)} | options)


def test_a_false_promise_is_a_race():
    before = module(parallel("i", 8, count(0)))
    assert output(before)[0] == 8
    with pytest.raises(j.RunError, match="race on byte 0 of A"):
        output(distribute_loops(before, tiles=[4]))


def recognised(start, step, before=""):
    params = "param A.ptr\nparam a.s32\nparam b.s32\nparam w.s32 in [1, 9]"
    program = kernel(f"{params}\n{before}\nfor (t = {start}; t < 99; t += {step}) {{\n}}")
    return j.tiled_loop_info(loops_of(program)[0], program)


def test_a_tiled_loop_is_recognised_in_any_spelling():
    assert repr(tuple(recognised("(group_id(0) * 32 + a) + b", "32 * group_count(0)"))) == "((a + b), 99, 32, 0)"
    assert repr(tuple(recognised("x - 2", "group_count(2) * w", "x.s32 = w * group_id(2)"))) == "(-2, 99, w, 2)"
    assert recognised("group_id(1) * 8", "group_count(1) * 8", "grid 1, 5, 1").axis == 1
    assert recognised("group_id(1) * 8", "group_count(1) * 8", "grid 1, 1, 1").axis == 1


@pytest.mark.parametrize(
    "case",
    [
        ("group_id(0) * group_id(0)", "group_count(0) * group_count(0)"),
        ("group_id(0) * 32", "group_count(1) * 32"),
        ("group_id(0) * 32", "group_count(0) * 16"),
        ("group_id(0) * 32", "group_count(0) + 32"),
        ("group_id(0) * a", "group_count(0) * a"),
        ("group_id(0) * 8 + group_id(1)", "group_count(0) * 8"),
        ("group_id(0) * 8 + A.s32(0)", "group_count(0) * 8"),
        ("group_id(0) * 8 + x", "group_count(0) * 8", "x.s32 = A.s32(0)"),
        ("0", "8", "grid 1, 1, 1"),
    ],
)
def test_other_loops_are_not(case):
    assert recognised(*case) is None


def test_the_untiled_shape_stops_where_rank_or_strides_change():
    program = kernel("""
        param flat.f32[3072]
        param n.s32 in [0, 9]
        view whole.f32 = flat[0] sizes (64, 48)
        view tile.f32 = whole[n] sizes (8, 8) strides (stride(whole, 0), 1)
        view corner.f32 = tile[0] sizes (2, 2) strides (48, 1)
        view reshaped.f32 = whole[0] sizes (n + 1, 8)
    """)
    shapes = [repr(j.untiled_shape(view.buffer, program)) for view in program.body.stmts]
    assert shapes == ["(64, 48)", "(64, 48)", "(64, 48)", "((n + 1), 8)"]


@pytest.mark.parametrize(
    ("n", "trips"), [("in [0, 999]", (1, 8)), ("in [0, 999] align 16", (8, 8)), ("align 4", (2, 8))]
)
def test_range_analysis_knows_the_trips_of_a_tile(n, trips):
    after = distribute_loops(kernel(f"param n.s32 {n}\n" + parallel("i", "n", "use(i)", step=2)), tiles=[8])
    assert j.Ranges.of_kernel(after).trips(loops_of(after)[1])[:2] == trips


@pytest.mark.parametrize(("max_grid", "most"), [((), 1), ((4,), 125)])
def test_range_analysis_knows_when_each_tile_has_a_group(max_grid, most):
    before = kernel("param n.s32 in [1, 999]\n" + parallel("i", "n", "use(i)"))
    after = distribute_loops(before, tiles=[8], max_grid=max_grid)
    assert j.Ranges.of_kernel(after).trips(loops_of(after)[0]).hi == most


def test_range_analysis_does_not_trust_a_tile_whose_end_may_wrap():
    program = kernel("""
        param n.s32
        for (t = group_id(0) * 8 + 1; t < n; t += group_count(0) * 8) {
          for (i = t; i < min(t + 8, n); i += 1) {
          }
        }
    """)
    assert j.Ranges.of_kernel(program).trips(loops_of(program)[1]).lo == 0


@pytest.mark.parametrize("bound", ["1000", "n"])
def test_the_optimiser_still_improves_a_tiled_loop_whose_trips_it_counts(bound):
    params = "param A.s32[7000]\nparam n.s32 in [1, 999]\n"
    before = kernel(params + parallel("i", bound, "A.s32(i * 5 + n * n * 3) = i, mask = i >= 0 && i < 1000", step=4))
    tiled = distribute_loops(before, tiles=[4])
    after = optimize(tiled)
    assert j.Ranges.of_kernel(after).trips(loops_of(after)[-1]).hi == 4
    assert j.overhead(after) < j.overhead(tiled)
    np.testing.assert_array_equal(output(after), output(before))


@given(st.data())
def test_the_trips_of_every_loop_lie_in_their_range(data):
    n, t = j.Var("n"), j.Var("t", data.draw(st.sampled_from([j.s32, j.s64])))
    start, width, step = (data.draw(st.integers(*bounds)) for bounds in ((-9, 9), (1, 9), (1, 4)))
    ends = st.sampled_from([n, n + 1, t + width, t + n, t * 2, j.Imm(20)])
    bound, init = j.minimum(data.draw(ends), data.draw(ends)), data.draw(st.sampled_from([t, t + 1]))
    if data.draw(st.booleans()):
        init, bound = 0, (bound + 20) / data.draw(st.integers(1, 3)) - data.draw(st.sampled_from([t, 0]))
    inner = j.For(j.Var("i"), init, bound, step, j.Call("point"))
    first, stride = start + j.group_id(0) * width, j.group_count(0) * width
    outer = j.For(t, first, n, stride, [inner, j.Call("tile")])
    grid = data.draw(st.sampled_from([j.Imm(2), j.convert(tile_count(j.Imm(start), n, width), j.s32)]))
    params = [j.Param(n, (-4, 24), data.draw(st.sampled_from([1, 4])))]
    program = j.Kernel("k", params, [outer, j.Call("group")], grid=(grid, 1, 1))
    ranges = j.Ranges.of_kernel(program)
    for value in range(-4, 25, params[0].align):
        for group in "".join(head[0] for head, *_ in j.run(program, value)).split("g")[:-1]:
            assert ranges.trips(outer).holds(group.count("t"))
            assert all(ranges.trips(inner).holds(len(points)) for points in group.split("t")[:-1])


def test_check_compares_unmodelled_calls_in_any_order():
    body = parallel("j", 6, "alloc d[4]\nfetch(d, i, j)\nA.s32(i * 6 + j) = d.s32(0)")
    before = kernel("param A.s32[36]\n" + parallel("i", 6, body))
    after = distribute_loops(before, tiles=(4, 4))
    assert j.check(before, after, count=1)
    assert j.check(before, j.parse(j.to_text(after).replace("fetch(d, i, j)", "fetch(d, j, i)")), count=1).difference


def test_check_says_when_a_whole_run_is_too_long():
    before = kernel("param A.s32[1]\n" + parallel("i", 2**30, count(0)))
    assert "nothing was compared" in str(j.check(before, distribute_loops(before, tiles=[1])))


def test_a_bounds_check_is_still_dropped_after_tiling():
    before = kernel("param A.s32[100]\n" + parallel("i", 100, "A.s32(i) = i, mask = i >= 0 && i < 100"))
    assert "mask" not in j.to_text(simplify(distribute_loops(before, tiles=[32])))


def strided(a_stride):
    return j.parse_all(f"""jitir 1
        kernel k {{
          param A.s32[7000]
          param n.s32
          param a.s32[?, ?] strides [{a_stride}, 1]
          param b.s32[?, ?] strides [stride(a, 0), 1]
          grid 1, 1, 1
          {parallel("i", "stride(b, 0)", count("i"))}
        }}
        host main {{
          param A.s32[7000]
          param n.s32 in [0, 9]
          view row.s32 = A[0] sizes (1, 3) strides (50, 1)
          launch k grid (1, 1, 1) args (A, n, row, row)
        }}""")


def test_a_launch_gets_the_grid_of_a_declared_stride_and_not_of_the_one_passed():
    assert output(distributed(strided("n"), tiles=[2])).sum() == 5


def test_strides_that_are_declared_in_a_circle_give_no_grid():
    before, context = strided("stride(b, 0)"), Context()
    assert distribute_loops(before, context, tiles=[2]) is before
    assert "in terms of each other" in context.remarks[0].reason


def test_a_nest_is_still_distributed_once_lets_are_hoisted_into_its_groups():
    plain = module(parallel("i", 9, parallel("j", "n * 3 + 1", count("i * 700 + n * n + j"))))
    hoisted = optimize(plain, "hoist-exprs")
    groups = [stmt for stmt in j.statements(hoisted.kernels[0]) if isinstance(stmt, j.StmtGroup)]
    assert all(isinstance(group.body.stmts[0], j.Let) for group in groups)
    after = distributed(hoisted, tiles=(4, 4))
    assert [loop.var.name for loop in loops_of(after.kernels[0])] == ["i_tile", "j_tile", "i", "j"]
    np.testing.assert_array_equal(output(after), output(plain))


def test_the_analyses_say_what_they_take():
    program = module(NEST).kernels[0]
    with pytest.raises(j.UsageError, match="takes a For, got StmtGroup"):
        j.tiled_loop_info(program.body.stmts[0])
    with pytest.raises(j.UsageError, match="takes a Buffer"):
        j.untiled_shape("A", program)


def test_a_tile_size_for_no_loop_is_reported():
    context = Context()
    distribute_loops(module(NEST), context, tiles="i:32,jj:8,*:16")
    assert [str(each) for each in context.remarks if not each.done] == [
        "did not use the tile size of jj: no loop of that name is distributed"
    ]


def test_a_tile_size_that_is_no_number_shows_the_forms():
    with pytest.raises(j.UsageError, match=r"as in 32,16 .* got '32x16'"):
        distribute_loops(module(NEST), tiles="32x16")
