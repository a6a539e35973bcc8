"""Lanes on a warp or a sub-group give the interpreter's bits."""

import functools
import re

import ml_dtypes
import numpy as np
import pytest
from cuda_shim import on_shim
from helpers import kernel
from hypothesis import given, settings, strategies as st
from lane_kernels import aligned, lane_kernel, results
from runners import on_sub_groups, require, runner

import jitir as j
from jitir.backends.runtime.cuda import compile_cubin
from jitir.ir.lanes import bitcast, reduce_lanes, scan_lanes
from jitir.passes import optimize

WAYS = {
    "interpreter": lambda program: runner(program, "interpreter"),
    "c": lambda program: runner(program, "c"),
    "opencl": lambda program: runner(program, "opencl"),
    "shim": on_shim,
    "sub-groups": on_sub_groups,
    "cuda": lambda program: runner(program, "cuda"),
}
everywhere = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
SEEDS = st.integers(0, 2**32)


def some(share):
    return settings(max_examples=max(int(settings().max_examples * share), 1))


def assert_agrees(compile_, seed, passes="none"):
    program = lane_kernel(seed)
    compiled, expected = compile_(optimize(program, passes)), results(functools.partial(j.run, program), program, seed)
    for mine, theirs in zip(results(compiled, program, seed), expected):
        np.testing.assert_array_equal(mine, theirs)
    return compiled


@some(0.25)
@given(SEEDS, st.sampled_from([None, 4, 32]), st.booleans(), st.sampled_from(["none", "none", "lower-sends,default"]))
def test_random_kernels_on_the_cuda_shim(seed, lanes, backwards, passes):
    compiled = assert_agrees(lambda program: on_shim(program, lanes, backwards=backwards), seed, passes)
    assert compiled.lanes["random"] > 1 or passes != "none"


@some(0.1)
@given(SEEDS, st.sampled_from([8, 16, 32]))
def test_random_kernels_on_sub_groups(seed, lanes):
    assert assert_agrees(lambda program: on_sub_groups(program, lanes), seed).lanes["random"] == lanes


@some(0.4)
@given(SEEDS)
def test_random_kernels_on_a_gpu(seed):
    assert_agrees(lambda program: runner(program, "cuda"), seed)


@some(0.07)
@given(SEEDS)
def test_nvrtc_compiles_random_kernels(seed):
    require("nvrtc")
    assert b"jitir_random" in compile_cubin(j.emit(lane_kernel(seed), "cuda"), "sm_90")[0]


def mapped(function, source, result, lanes):
    """A kernel that stores a function of its input."""
    build = j.Builder("mapped")
    value = function(build.buffer("src", source, [lanes], align=16)[build.lanes(lanes)])
    build.buffer("dst", result, [value.type.lanes], align=16)[build.lanes(value.type.lanes)] = value
    return build.finish()


@everywhere
def test_a_sum_folds_each_run_in_half_and_a_scan_doubles_its_reach(way):
    def both(x):
        return j.vector([reduce_lanes(x, "add", 256), reduce_lanes(x, "max", 3), scan_lanes(x, "add", 4)])

    x, out = aligned(np.random.default_rng(0).standard_normal(768, np.float32)), aligned(np.zeros(1027, np.float32))
    way(mapped(both, j.f32, j.f32, 768))(x, out)
    rows, (a, b, c, d) = x.reshape(3, 256), x.reshape(-1, 4).T
    while rows.shape[1] > 1:
        rows = np.add(*np.split(rows, 2, axis=1))
    scanned = np.stack([a, a + b, a + (b + c), (a + b) + (c + d)], axis=1)
    np.testing.assert_array_equal(out, np.concatenate([rows[:, 0], x.reshape(-1, 3).max(1), scanned.ravel()]))


@everywhere
@pytest.mark.parametrize(
    ("type_", "dtype"),
    [
        (j.f16, np.float16),
        (j.bf16, ml_dtypes.bfloat16),
        (j.hf8, ml_dtypes.float8_e4m3fn),
        (j.bf8, ml_dtypes.float8_e5m2),
    ],
    ids=str,
)
def test_narrow_floats_convert_as_in_numpy(way, type_, dtype):
    """Every value, the ties between neighbours, and what lies just beside those."""
    values = np.arange(1 << type_.bits).astype(f"u{type_.size}").view(dtype)[:: 1 if type_.bits == 8 else 16]
    with np.errstate(all="ignore"):
        exact, after = values.astype("f4"), (values.view(f"u{type_.size}") + 1).view(dtype).astype("f4")
        ties = exact / 2 + after / 2
        wide = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), exact * 1.07])
        expected = wide.astype(dtype)
    build, column = j.Builder("convert"), j.group_id(0) * 256
    src, back = (build.buffer(name, j.f32, [len(wide)]) for name in ("src", "back"))
    narrow, index = build.buffer("narrow", type_, [len(wide)]), column + build.lanes(256)
    build.grid(len(wide) // 256)
    narrow[index] = j.convert(src[index], type_)
    back[index] = j.convert(narrow[index], j.f32)
    way(build.finish())(wide, again := np.zeros_like(wide), out := np.zeros_like(expected))
    is_number = ~np.isnan(expected.astype("f4"))
    assert out[is_number].tobytes() == expected[is_number].tobytes()
    np.testing.assert_array_equal(again, expected.astype("f4"))


@everywhere
def test_bit_casts_and_bool_arrays(way):
    build = j.Builder("signs")
    x, wanted = build.buffer("x", j.f32, [8]), build.buffer("wanted", j.bool_, [8])
    at = build.lanes(8)
    negative = bitcast(x[at], j.s32) < 0
    x.store(at, bitcast(bitcast(x[at], j.u32) ^ 1 << 31, j.f32), wanted[at])
    wanted[at] = negative
    values, flags = np.float32([0, -0.0, 1, -1] * 2), np.arange(8) < 4
    way(build.finish())(values, flags)
    assert flags.tolist() == [False, True] * 4 and np.signbit(values).tolist() == [1, 0, 1, 0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: reduce_lanes(x, "mean"), "one of add, min, max, and, or"),
        (lambda x: reduce_lanes(x, "add", 3), "cannot split 8 lanes into runs of 3"),
        (lambda x: scan_lanes(x, "and"), "takes integers"),
        (lambda x: bitcast(x, j.s16), "cannot bitcast f32x8 to s16"),
    ],
)
def test_operations_across_lanes_check_their_operands(make, message):
    with pytest.raises(j.IRTypeError, match=message):
        make(j.Var("x", j.f32.x(8)))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("alloc d[32]\nd.s32x8(0) = A.s32x8(0)\nA.s32(0) = d.s32(i)", "a part of one is picked at run time"),
        ("alloc d[32]\nd.s32x8(0) = A.s32x8(0)\nA.u8x8(0) = d.u8x8(1)", "d is used both as s32x8 and as u8x8"),
    ],
)
def test_a_kernel_that_cannot_be_spread_says_why_and_still_runs(body, reason):
    program = kernel(f"param A.s32[8]\nparam i.s32 in [0, 7]\n{body}")
    compiled, array, expected = on_shim(program), np.arange(8, dtype="i4"), np.arange(8, dtype="i4")
    compiled(array, 5), j.run(program, expected, 5)
    assert reason in compiled.remarks[0] and reason in j.emit(program, "cuda") and (array == expected).all()


def test_the_width_follows_the_vectors_the_group_and_the_device():
    def threads(count, width, backend="cuda", **options):
        build = j.Builder("k", count, options.pop("target", "Xe2"))
        build.buffer("out", j.s32, [None])[j.thread_id(0) * width + build.lanes(width)] = 1
        return int(re.search(r"Groups of (\d+)", j.emit(build.finish(), backend, **options))[1])

    assert [threads(2, 1), threads(2, 6), threads(2, 100), threads(128, 100), threads(1024, 8)] == [
        2,
        16,
        64,
        1024,
        1024,
    ]
    assert [threads(2, 64, "opencl"), threads(2, 64, "opencl", target="pvc"), threads(2, 64, lanes=1)] == [2, 32, 2]
    with pytest.raises(j.UsageError, match="takes 1, 8, 16, 32 for lanes, not 4"):
        threads(2, 64, "opencl", lanes=4)


def rotation():
    """Each element is read by another lane than the one that wrote it."""
    build = j.Builder("rotate")
    data, at = build.buffer("data", j.s32, [32]), build.lanes(32)
    data[at] = at
    data[at] = data[(at + 1) % 32]
    return build.finish()


def test_the_shim_shows_a_missing_barrier_and_a_divergent_shuffle():
    def result(edit):
        on_shim(rotation(), edit=edit)(array := np.zeros(32, np.int32))
        return array.tolist()

    assert result(str) == [*range(1, 32), 0] != result(lambda text: text.replace("__syncwarp", ""))
    with pytest.raises(j.RunError, match="wait for others that never come"):
        result(lambda text: text.replace("__syncwarp", "if (lane) __syncwarp"))


@pytest.mark.parametrize(("align", "array_align", "is_wide"), [(4, 16, True), (1, 16, False), (4, 4, False)])
def test_loads_are_wide_only_where_the_array_and_the_mask_allow(align, array_align, is_wide):
    build = j.Builder("double")
    n = build.scalar("n", range=(0, 128), align=align)
    data, at = build.buffer("data", j.f32, [n], align=array_align), build.lanes(128)
    data.store(at, data.load(at, at < n) * 2, at < n)
    source = j.emit(build.finish(), "cuda")
    assert ("ld.global.v4" in source) == is_wide and "@p ld.global" in source


@pytest.mark.parametrize("way", [on_shim, on_sub_groups])
@pytest.mark.parametrize("stride", [0, 3, 8])
def test_the_later_element_wins_where_rows_overlap(way, stride):
    build = j.Builder("rows")
    n, out, (row, column) = build.scalar("n", range=(0, 8)), build.buffer("out", j.s32, [64]), build.tile(8, 8)
    out[row * n + column] = build.lanes(64)
    mine, expected = np.zeros((2, 64), np.int32)
    way(build.finish())(stride, mine), j.run(build.finish(), stride, expected)
    assert (mine == expected).all()


@pytest.mark.parametrize("type_", [j.f16, j.bf16], ids=str)
@pytest.mark.parametrize("layout", ["flat", "packed"])
@pytest.mark.parametrize("exact", [True, False])
def test_a_contraction_uses_the_matrix_unit_only_on_request(type_, layout, exact):
    def product(x):
        a, b = (j.Shuffle([x], range(start, start + 512)) for start in (0, 512))
        return j.contract(j.broadcast(1.0, 256), a, b, 16, 16, 32, layout)

    program, dtype = mapped(product, type_, j.f32, 1024), "f2" if type_ is j.f16 else ml_dtypes.bfloat16
    x, (mine, expected) = (
        aligned(np.random.default_rng(1).standard_normal(1024).astype(dtype)),
        aligned(np.zeros((2, 256), "f4")),
    )
    on_shim(program, exact=exact)(x, mine), j.run(program, x, expected)
    assert ("mma.sync" in j.emit(program, "cuda", exact=exact)) != exact
    np.testing.assert_allclose(mine, expected, rtol=0, atol=0 if exact else 1e-5)


def test_slm_beyond_48_kib_is_laid_out_in_one_block():
    build = j.Builder("big")
    first, second, out = (
        build.shared("a", j.u8, [40_001]),
        build.shared("b", j.s32, [4096]),
        build.buffer("o", j.s32, [2]),
    )
    first[40_000], second[0] = 5, -1
    out[0], out[1] = j.convert(first[40_000], j.s32), second[0]
    on_shim(build.finish())(array := np.zeros(2, np.int32))
    assert array.tolist() == [5, -1] and "with 56400 bytes of dynamic SLM" in j.emit(build.finish(), "cuda")


def test_nested_scans_of_indices_stay_short():
    build = j.Builder("scans")
    at = build.lanes(64)
    build.buffer("out", j.s32, [64])[at] = scan_lanes(scan_lanes(at - build.scalar("n")))
    assert len(j.emit(build.finish(), "cuda")) < 50_000
    on_shim(build.finish())(3, out := np.zeros(64, np.int32))
    assert (out == (np.arange(64) - 3).cumsum().cumsum()).all()
