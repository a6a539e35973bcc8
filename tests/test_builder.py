import inspect

import numpy as np
import pytest
from runners import runner

import jitir as j
from jitir.passes import Context, lower_sends


def started(size=8, **options):
    build = j.Builder("test", **options)
    return build, build.buffer("out", j.s32, [size])


def outcome(build, *args, backend="interpreter"):
    array = np.zeros(8, np.int32)
    runner(build.finish(), backend)(array, *args)
    return array.tolist()


def test_blocks():
    build, out = started()
    with build.group("all"), build.loop(1, 8, 2) as i:
        with build.guard(i < 4):
            out[i] = 1
        with build.otherwise():
            out[i] = 2
        build.switch(i)
        with build.case(3):
            out[i - 1] = 3
        with build.case(5):
            out[i - 1] = 5
        with build.otherwise():
            out[i - 1] = -1
    assert outcome(build) == outcome(build, backend="c") == [-1, 1, 3, 1, 5, 2, -1, 2]
    assert j.same(j.parse(j.to_text(build.finish())), build.finish())


def test_masked_lanes_and_views():
    build, out = started()
    src, lanes = build.buffer("src", j.s32, [2, 3], [1, 2]), build.lanes(4)
    out.store(lanes, src.load((1, lanes - 1), src.contains((1, lanes - 1)), other=-5))
    out.view("tail", 4, [4]).store(lanes, src.load((0, lanes), lanes < 2) + 1, mask=lanes.ne(1))
    src.prefetch((0, lanes))
    assert outcome(build, np.arange(6, dtype=np.int32).reshape(3, 2).T) == [-5, 1, 3, 5, 1, 0, 1, 1]


def test_a_value_is_what_it_was_when_it_was_read():
    build, out = started()
    pair, at = build.registers("pair", j.s32, [2], init=1), build.registers("at", j.s32, init=0)
    pair[1] = 2
    pair[0], pair[1] = pair[1], pair[0]
    first, picked, old = pair[0], pair[at.value], out[0]
    at.value, out[0] = 1, 9
    out[1], out[2] = picked, old
    with build.loop(3) as i:
        out[3 + i] = first
        pair[0] += 10
    out[6], out[7] = pair[0], pair[1]
    assert outcome(build) == [9, 2, 0, 2, 2, 2, 32, 1]


def test_a_long_array_is_filled_in_a_loop():
    build, out = started()
    out[build.lanes(2)] = build.registers("table", j.s32.x(2), [10, 100], init=3)[9, 99]
    assert outcome(build)[:3] == [3, 3, 0] and len(list(j.statements(build.finish()))) < 10


def test_an_update_in_place_takes_no_let():
    build = j.Builder("test")
    total = build.registers("total", j.f32.x(8), init=0)
    total.value += 1
    assert not any(isinstance(stmt, j.Let) for stmt in j.statements(build.finish()))


@pytest.mark.parametrize(("rows", "widen", "bits"), [(2**13, True, 32), (2**13 + 1, True, 64), (2**20, False, 32)])
def test_offsets_are_wide_only_where_an_array_may_pass_2_gib(rows, widen, bits):
    build = j.Builder("test", widen=widen)
    table = build.buffer("table", j.f32, [build.scalar("rows", range=(1, rows)), 2**16])
    table[build.scalar("row"), 5] = 1
    assert build.finish().body.stmts[-1].address.type.bits == bits


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_an_element_beyond_4_gib_is_reached(backend, tmp_path):
    build = j.Builder("test")
    table = build.buffer("table", j.s32, [None, 2**16])
    table[build.scalar("row"), build.lanes(2)] = 7
    array = np.memmap(tmp_path / "sparse", np.int32, "w+", shape=(20_000, 2**16))
    runner(build.finish(), backend)(array, 19_999)
    assert array[-1, :3].tolist() == [7, 7, 0]


def test_widening_leaves_an_index_that_wraps_on_purpose():
    build, out = started(None)
    out[(build.scalar("key", j.u32) * j.Imm(2654435761, j.u32)) >> 29] = 1
    assert outcome(build, 1000).index(1) == 1000 * 2654435761 % 2**32 >> 29


def key(dtype):
    return j.ContextKey(dtype, 1, 1, 1, 1, 1, 1)


def mixed(build):
    return build.buffer("a", j.s8, [1]), build.buffer("b", j.u8, [1])


def test_cases_may_be_indented_under_their_switch():
    build, out = started()
    with build.loop(3) as i, build.switch(i):
        with build.case(np.int32(1)):
            out[i] = 5
        with build.otherwise():
            out[i] = 7
    assert outcome(build)[:4] == [7, 5, 7, 0]


def test_a_context_opens_no_scope_and_takes_bits_for_bf16():
    build, out = started()
    bits, total = build.buffer("bits", j.u16, [1]), build.registers("total", j.f32)
    with build.context(key(j.bf16)):
        build.ukernel(key(j.bf16), 0, bits, bits, total)
        square = total.value
    out[0] = j.convert(square, j.s32)
    assert outcome(build, np.array([0x4040], np.uint16))[0] == 9


MISTAKES = {
    "no truth value": lambda build, out, n: out.load(0, n > 0 and n < 4),
    r"compare with a\.eq": lambda build, out, n: build.guard(n == 0),
    "not == and !=": lambda build, out, n: out.store(0, 1, (n > 0) & (n != 3)),
    "has 1 axes, and the index has 2": lambda build, out, n: out[n, n],
    "must be an integer, not f32": lambda build, out, n: out[n * 0.5],
    "index -1 is outside": lambda build, out, n: out[-1],
    "index 8 is outside": lambda build, out, n: out[8],
    "has no items": lambda build, out, n: list(out),
    "expected an expression or a number": lambda build, out, n: out[0:4],
    "out holds s32, not f32": lambda build, out, n: out.store(0, n * 0.5),
    "0.5 is not a value of s32": lambda build, out, n: out.store(0, 0.5),
    "different lane counts": lambda build, out, n: out.store(build.lanes(4), build.lanes(8)),
    "must be a bool": lambda build, out, n: build.guard(n),
    "already an input named n": lambda build, out, n: build.scalar("n"),
    "positive Python integers": lambda build, out, n: build.shared("tile", j.f32, [n]),
    "needs a type and a shape": lambda build, out, n: build.buffer("x", np.float32, [4]),
    "x needs a type": lambda build, out, n: build.buffer("x", j.f32, 4),
    "otherwise must directly follow": lambda build, out, n: build.otherwise(),
    "needs a `with`": lambda build, out, n: (build.guard(n > 0), build.finish()),
    "True or False": lambda build, out, n: j.convert(n == 0, j.f32),
    "a mask holds": lambda build, out, n: out.store(0, 1, j.select(n > 0, n != 3, n < -4)),
    "all 4 lanes would go to one element of out": lambda build, out, n: out.store(n, build.lanes(4)),
    "range of m is a pair": lambda build, out, n: build.scalar("m", range=range(1, 9)),
    "and then a type": lambda build, out, n: j.convert(n, np.float32),
    "lanes must be a positive Python integer, got n": lambda build, out, n: build.lanes(n),
    "lanes must be a positive Python integer, got 0": lambda build, out, n: build.lanes(0),
    "strides of x are lists": lambda build, out, n: build.buffer("x", j.f32, [4], strides=1),
    "strides of part are lists": lambda build, out, n: out.view("part", 0, 4),
    "entered by `with`": lambda build, out, n: list(build.loop(n)),
    r"as in `with build\.loop": lambda build, out, n: out[build.loop(n)],
    "entered before": lambda build, out, n: [(each.__enter__(), each.__enter__()) for each in [build.loop(n)]],
    "never entered": lambda build, out, n: (build.context(key(j.f32)), build.finish()),
    "takes a ContextKey": lambda build, out, n: build.context((j.f32, 1, 1, 1, 1, 1, 1)),
    "A of this microkernel must hold f32": lambda build, out, n: build.ukernel(key(j.f32), 0, out, out, out),
    "B of this .* hold s8, and b holds u8": lambda build, out, n: build.ukernel(key(j.s8), 0, *mixed(build), out),
    "holds s32x4, and the value has 8": lambda build, out, n: build.registers("r", j.s32.x(4), init=build.lanes(8)),
    "holds s32, and the value has 8": lambda build, out, n: build.registers("r", j.s32, init=build.lanes(8)),
    r"write r\.value": lambda build, out, n: build.registers("r", j.s32) + 1,
    r"write total\.value": lambda build, out, n: n * build.registers("total", j.s32),
    r"write out\[index\]": lambda build, out, n: out.store(0, out),
    "u32 cannot be negative": lambda build, out, n: build.loop(-4, build.scalar("m", j.u32)),
    "a case must be a Python integer": lambda build, out, n: (build.switch(n), build.case(1.5)),
    "each end of the range of m": lambda build, out, n: build.scalar("m", range=(0, None)),
    "an alignment must be": lambda build, out, n: build.scalar("m", align=n),
    "a number of threads must be": lambda build, out, n: j.Builder("k", threads=n),
    "expected a Target": lambda build, out, n: j.Builder("k", target=128),
    "expected a string as the name": lambda build, out, n: build.loop(n, name=n),
    "None stands for any": lambda build, out, n: build.buffer("x", j.f32, [-1, 4]),
    "launch takes a Kernel": lambda build, out, n: build.launch(j.Builder("k"), 1),
    "declare it with `buffer`": lambda build, out, n: build.launch(j.Builder("k").finish(), 1, np.zeros(8)),
    "finish_module": lambda build, out, n: (build.launch(j.Builder("k").finish(), 1), build.finish()),
    "parameters only": lambda build, out, n: build.grid(j.group_id(0)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_reported_at_its_line(message):
    mistake = MISTAKES[message]
    with pytest.raises(j.JitirError, match=message) as caught, j.Builder("test") as build:
        mistake(build, build.buffer("out", j.s32, [8]), build.scalar("n"))
    assert caught.value.loc == (__file__, mistake.__code__.co_firstlineno)


def test_later_errors_point_to_the_line_that_built_the_statement():
    build, out = started()
    out[build.scalar("n")], line = 1, inspect.currentframe().f_lineno
    with pytest.raises(j.RunError, match=f"test_builder.py:{line}: out of bounds"):
        outcome(build, 8)
    with build.loop(4) as i:
        pass
    out[i], line = 1, inspect.currentframe().f_lineno
    with pytest.raises(j.VerifyError, match=f"test_builder.py:{line}: i is used outside its scope"):
        build.finish()


def test_lowering_keeps_a_negative_offset_from_a_view_of_slm():
    build, out = started()
    tile = build.shared("tile", j.s32, [4])
    tile[build.lanes(4)] = build.lanes(4) + 1
    out[0] = tile.view("end", 3, [1])[build.scalar("n")]
    for backend in ("interpreter", "c"):
        array = np.zeros(8, np.int32)
        runner(lower_sends(build.finish()), backend)(array, -2)
        assert array[0] == 2


def test_lowering_reports_a_result_over_the_budget():
    build, out = started(target=j.Xe2.overridden(regs=17))
    out[0], context = 1, Context()
    lowered = lower_sends(build.finish(), context)
    assert "needs 128 B, and the budget is 64 B" in str(context.remarks[0])
    assert lower_sends(lowered) is lowered


def test_lanes_may_meet_in_one_element_by_an_atomic_or_under_a_mask():
    build, out = started()
    lanes = build.lanes(4)
    out.atomic_add(0, lanes)
    out.store(1, lanes, mask=lanes.eq(2))
    assert outcome(build)[:3] == [6, 2, 0]


def test_a_store_to_an_attribute_that_does_not_exist_is_refused():
    build, out = started()
    with pytest.raises(AttributeError, match="value"):
        out.value = 1
    with pytest.raises(AttributeError, match="val"):
        build.registers("total", j.s32).val = 1


def test_a_while_loop_reads_its_condition_before_each_trip():
    build = j.Builder("first_zero")
    data, at = build.buffer("data", j.s32, [6]), build.registers("at", j.s32, init=1)
    with build.loop_while(lambda: data[at.value].ne(0)):
        at.value += 1
    data[0] = at.value
    for values, expected in (([9, 1, 1, 1, 0, 1], 4), ([9, 0, 1, 1, 0, 1], 1)):
        j.run(build.finish(), array := np.int32(values))
        assert array[0] == expected
    with pytest.raises(j.IRTypeError, match="give a function"):
        build.loop_while(at.value < 3)


def test_tags_go_to_the_statements_that_are_built_inside():
    build = j.Builder("tagged")
    with build.tagged("outer"):
        build.let("a", 1)
        with build.tagged("inner"), build.loop(2):
            build.let("b", 2)
    build.let("c", 3)
    both = ("outer", "inner")
    assert [stmt.tags for stmt in j.statements(build.finish())] == [("outer",), both, both, ()]
