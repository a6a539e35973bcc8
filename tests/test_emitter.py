"""Emitted code means what the IR says."""

import functools

import numpy as np
import pytest
from helpers import kernel
from hypothesis import given, settings, strategies as st
from runnable_kernels import outputs, runnable_kernels
from runners import BACKENDS, EVERYWHERE, require, runner

import jitir as j
from jitir.backends.runtime.cuda import compile_cubin
from jitir.passes import optimize

SANITISE = ["-O1", "-fsanitize=undefined,float-cast-overflow"]
PIPELINES = st.sampled_from(["none", "lower-sends,default", "default", "lower-sends"])


def assert_agrees(compile_, before, passes, seed):
    compiled = compile_(optimize(before, passes))
    expected = outputs(functools.partial(j.run, before), before, seed)
    np.testing.assert_array_equal(outputs(compiled, before, seed), expected)


def some(share):
    return settings(max_examples=max(int(settings().max_examples * share), 1))


@some(0.5)
@given(before=runnable_kernels(), passes=PIPELINES, seed=st.integers(0, 99))
def test_host_c_agrees_with_the_interpreter_and_is_well_defined(before, passes, seed, capfd):
    require("c")
    assert_agrees(lambda each: j.compile(each, "c", SANITISE), before, passes, seed)
    assert "runtime error" not in capfd.readouterr().err


def test_the_sanitiser_is_heard(capfd):
    require("c")
    j.register(j.Intrinsic("overflow", code=lambda site: f"volatile int sum = {site.args[0]} + 2147483647;"))
    j.compile(kernel("param x.s32\noverflow(x)"), "c", SANITISE)(1)
    assert "runtime error" in capfd.readouterr().err


@pytest.mark.parametrize("backend", BACKENDS)
@some(0.07)
@given(before=runnable_kernels(), passes=PIPELINES, seed=st.integers(0, 99))
def test_a_back_end_agrees_with_the_interpreter(backend, before, passes, seed):
    assert_agrees(lambda each: runner(each, backend), before, passes, seed)


@some(0.1)
@given(runnable_kernels())
def test_nvrtc_compiles_random_kernels(program):
    require("nvrtc")
    assert b"jitir_random" in compile_cubin(j.emit(program, "cuda"), "sm_90")[0]


CORNERS = """
param A.s32[10]
param F.f32[3]
param least.s32
param x.s32
param near.f32
A.s32(0) = least - 1
A.s32(1) = x / 2
A.s32(2) = x % 2
A.s32(3) = least / (x + 6)
A.s32(4) = 20 / x
A.s32(5) = 1 << (x + 40)
A.s32(6) = s32(near * 1e30)
A.s32(7) = s32((near - near) / 0.0)
A.s32(8) = -least
alloc d[8]
load.lanes.s32x2(A, (1099511627776, -1099511627776), d, bcast2(x > 0))
store.lanes.s32x2(A, (1099511627776, 36), d, (false, true))
F.f32(0) = near * near - 1.00048828125
F.f32(1) = f32(bf16(near) + 0.00390625_bf16)
F.f32(2) = near * 1e-40
"""


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_corners_where_c_differs_from_the_ir(backend):
    integers, floats, near = np.ones(10, np.int32), np.ones(3, np.float32), np.float32(1 + 2**-12)
    runner(kernel(CORNERS), backend)(integers, floats, -(2**31), -7, near)
    assert integers.tolist() == [2**31 - 1, -4, 1, -(2**31), -3, 2, 2**31 - 1, 0, -(2**31), 0]
    assert floats.tolist() == [0, 1, near * np.float32(1e-40)]  # A fused multiply-add would leave 2**-24.


OVERLAPS = """
param A.s32[12]
A[4].s32x3<4> = A.s32x3(0) + 10
alloc d[16]
d.s32x4(0) = (0, 4, 8, 12)
d.s32x4(0) = shuffle(d.s32x4(0); 3, 2, 1, 0)
A.s32x4(1) = d.s32x4(0)
alloc e[20]
e.s32x4(0) = d.s32x4(0)
load.lanes.s32x4(A, e.s32x4(0), e[4], (nil))
A.s32x4(2) = e[4].s32x4<4>
"""


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_all_lanes_are_read_before_any_is_written(backend):
    array = np.arange(12, dtype=np.int32)
    runner(kernel(OVERLAPS), backend)(array)
    assert array.tolist() == [0, 10, 11, 12, 12, 8, 4, 0, 12, 11, 10, 0]


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_any_name_can_be_emitted(backend):
    names = ["int", "kernel", "class", "float4", "threadIdx", "l", "self", "NULL", "9 lives", "*/ é", "mul_s32", "free"]
    names += ["barrier", "get_group_id", "group_id0", "__local", "slm", "next", "jitir_dot", "thread_of_dot", "x", "x"]
    out, inputs = j.Buffer("global", space=j.Space.GLOBAL), [j.Var(name) for name in names]
    total = functools.reduce(lambda a, b: a * 3 + b, inputs, j.group_id(0))
    body = [j.Call("barrier"), j.Store(out, j.thread_id(0) * 4, total)]
    array = np.zeros(2, np.int32)
    runner(j.Kernel("dot", [out, *inputs], body, threads=(2, 1, 1)), backend)(array, *range(len(names)))
    assert array.tolist() == [j.s32.wrap(functools.reduce(lambda a, b: a * 3 + b, range(len(names))))] * 2


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_atomics_on_floats(backend):
    build = j.Builder("sum", threads=4)
    single, half, double = (build.buffer(str(type_), type_, [2]) for type_ in (j.f32, j.f16, j.f64))
    value = j.group_id(0) * 4 + j.thread_id(0)
    single.atomic_add(value % 2, j.convert(value, j.f32))
    half.atomic_max(value % 2, j.convert(value, j.f16))
    double.atomic_min(value % 2, j.convert(-value, j.f64))
    arrays = [np.zeros(2, dtype) for dtype in ("f4", "f2", "f8")]
    runner(build.finish(), backend)(*arrays, grid=3)
    assert [array.tolist() for array in arrays] == [[30, 36], [10, 11], [-10, -11]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("line", ["dpas.8x8(d, d)", "load.owordx2(A, 0, d, (nil))"])
def test_what_cannot_be_expressed_is_refused_by_name(line, backend, cli, tmp_path):
    (tmp_path / "k.jir").write_text(f"jitir 1\nkernel k {{\nparam A.ptr\nalloc d[32]\n{line}\n}}")
    (tmp_path / "out").write_text("old")
    status, _, err = cli("emit", tmp_path / "k.jir", "--backend", backend, "-o", tmp_path / "out")
    assert status == 2 and f"k.jir:5: the {backend} back end cannot express {line.partition('(')[0]}" in err
    assert (tmp_path / "out").read_text() == "old"


def test_a_hoisted_ramp_stays_visible_to_the_compiler():
    text = "param A.s32[?]\nparam x.s32 in [0, 9]\nalloc d[16]\nr.s32x4 = (0, 1, 2, 3)\n"
    assert "GLOBAL(s32, A, t + 4 * l)" in j.emit(kernel(text + "load.lanes.s32x4(A, (r + x) * 4, d, (nil))"))


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_offsets_that_wrap_between_lanes_are_not_taken_as_dense(backend):
    load = "load.lanes.s32x4(A, s32x4(u8x4(x + (0, 4, 8, 12))), d, (nil))"
    program = kernel(f"param A.s32[?]\nparam x.s32\nalloc d[16]\n{load}\nA.s32x4(1) = d.s32x4(0)")
    array = np.arange(70, dtype=np.int32)
    runner(program, backend)(array, 248)
    assert array[4:8].tolist() == [62, 63, 0, 1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_long_and_deep_kernels_are_emitted(backend):
    build = j.Builder("deep")
    out, value = build.buffer("out", j.s64, [2]), build.scalar("x", j.s64)
    doubled = value
    for _ in range(60):
        doubled = doubled + doubled
    for _ in range(3000):
        value = build.let("v", value + 1)
    out[0], out[1] = doubled, value
    array = np.zeros(2, np.int64)
    runner(build.finish(), backend)(array, 1)
    assert array.tolist() == [2**60, 3001]


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize(
    ("change", "expected"),
    [("bcast4(4)", [1, 2, 3, 4]), ("(4, 8, 12, 16)", [1, 3, 5, 7]), ("(0, 8, 0, 0)", [0, 3, 2, 3])],
)
def test_a_header_is_read_as_a_ramp_only_while_it_is_one(backend, change, expected):
    program = kernel(
        "param A.s32[8]\nparam out.s32[4]\nalloc h[32]\nalloc g[32]\nalloc data[16]\n"
        "h.u64x4(0) = bcast4(u64(A)) + (0, 4, 8, 12)\n"
        "for (i = 0; i < 2; i += 1) {\ng.u64x4(0) = h.u64x4(0)\nload.lanes.s32x4(A, g, data, (nil))\n"
        f"h.u64x4(0) = h.u64x4(0) + {change}\n}}\nout.s32x4(0) = data.s32x4(0)"
    )
    out = np.zeros(4, np.int32)
    runner(program, backend)(np.arange(8, dtype=np.int32), out)
    assert out.tolist() == expected
    assert ("*(s32 *)g[l]" not in j.emit(program, "c")) == (change == "bcast4(4)")


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_expression_of_a_users_function_binds_as_a_whole(backend):
    j.register(j.Function("next_up", lambda types, _: types[0], expression=lambda site: f"{site.args[0]} + 1.0f"))
    out = np.float32([3])
    runner(kernel("param A.f32[1]\nA.f32(0) = @next_up(A.f32(0)) * 2.0"), backend)(out)
    assert out.tolist() == [8]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("rows", "columns"), [(8, 16), (5, 24), (3, 100), (40, 3)])
def test_each_lane_of_a_tile_has_its_row_its_column_and_its_own_number(backend, rows, columns):
    with j.Builder("tile") as build:
        n, out = build.scalar("n", range=(1, 9)), build.buffer("out", j.s32, [columns, rows])
        (row, column), own = build.tile(rows, columns), build.lanes(rows * columns)
        out[column, row] = row * 1000 + column + j.maximum(own / n, own / 6)
    found, (row, column) = np.zeros((columns, rows), np.int32), np.indices((rows, columns))
    runner(build.finish(), backend)(5, found)
    np.testing.assert_array_equal(found.T, row * 1000 + column + (row * columns + column) // 5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_stride_may_be_a_product_of_vectors_whose_lanes_are_equal(backend):
    stride = "(bcast4(n) + bcast4(1))"
    load = f"load.lanes.s32x4(A, (0, 4, 8, 12) * {stride} * {stride}, d, (nil))"
    program = kernel(f"param A.s32[?]\nparam n.s32 in [0, 9]\nalloc d[16]\n{load}\nA.s32x4(0) = d.s32x4(0)")
    assert "Each 4 GPU threads" in j.emit(program, "cuda")
    array = np.arange(16, dtype=np.int32)
    runner(program, backend)(array, 1)
    assert array[:4].tolist() == [0, 4, 8, 12]
