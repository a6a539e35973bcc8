import math

import numpy as np
import pytest
from helpers import kernel, result, value_of

import jitir as j

NAN = "0x7fc00000_f32"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2147483647 + 1", -(2**31)),
        ("200_u8 + 100_u8", 300),
        ("-1 + 0_u32", 2**32 - 1),
        ("-1 + 0_u64", 2**64 - 1),
        ("4294967295_u32 + 1_s64", 2**32),
        ("-2147483648 / -1", -(2**31)),
        ("-2147483648 % -1", 0),
        ("7 % -2", -1),
        ("div_up(-7, 2)", -3),
        ("div_up(7_u32, 2)", 4),
        ("1099511627776 / 3", 2**40 // 3),
        ("1 << 33", 2),
        ("1 << 2000000000", 1),
        ("129_u8 << 9", 2),
        ("-8 >> 1", -4),
        ("4294967288_u32 >> 1", 2**31 - 4),
        ("12 && 10", 8),
        ("min(-1, 1_u32)", 1),
        ("mad(1_s64, 65536, 65536)", 1),
        ("add3(1_s64, 2147483647, 1)", 1 - 2**31),
        ("s32(3e10)", 2**31 - 1),
        ("u8(-3.5)", 0),
        ("s8(-3.9)", -3),
        ("u64(1e30)", 2**64 - 1),
        (f"s32({NAN})", 0),
        (f"min({NAN}, 2.0)", 2.0),
        (f"max(2.0, {NAN})", 2.0),
        ("1.0 / 0.0", math.inf),
        ("bf16(1.00390625)", 1.0),
        ("bf16(1.01171875)", 1.015625),
        ("256_bf16 + 1_bf16", 256.0),
        ("2048_f16 + 1_f16", 2048.0),
        ("u16(1 < 2)", 0xFFFF),
        ("u32((0, 5, 0, 5) > 1)", 0b1010),
        ("u16(bcast4(1) > 0)", 0b1111),
        ("boolx4(6)", [0, 1, 1, 0]),
        ("bool(2)", 0),
        ("shuffle((1, 2, 3), 9; 3, 0, 0)", [9, 1, 1]),
        ("(1, 2) < 2 ? 5 : (6, 7)", [5, 7]),
    ],
)
def test_meaning_of_operators(text, expected):
    assert value_of(text) == expected


def test_stores_have_stride_mask_and_fill():
    body = "param A.ptr\nA.s32x8(0) = bcast8(9)\nA[0].s32x4<8> = (1, 2, 3, 4), mask = boolx4(5)"
    assert result(kernel(body)) == [1, 9, 9, 9, 3, 9, 9, 9]
    assert result(kernel(body + " [FILL]")) == [1, 9, 0, 9, 3, 9, 0, 9]


@pytest.mark.parametrize("address", ["(12, 99999, 4, 4)", "h"])
@pytest.mark.parametrize(
    ("name", "memory", "registers"),
    [
        ("load.lanes.s32x4", [10, 11, 12, 13], [13, 0, 11, 11]),
        ("load.lanes.s32x4.nofill", [10, 11, 12, 13], [13, 2, 11, 11]),
        ("store.lanes.s32x4", [10, 4, 12, 1], [1, 2, 3, 4]),
        ("atomic_add.lanes.s32x4", [10, 18, 12, 14], [1, 2, 3, 4]),
        ("atomic_min.lanes.s32x4", [10, 3, 12, 1], [1, 2, 3, 4]),
    ],
)
def test_own_sends_run_on_memory_and_skip_disabled_lanes(address, name, memory, registers):
    program = kernel(
        "param A.ptr\nparam B.s32[4]\nalloc r[16]\nr.s32x4(0) = (1, 2, 3, 4)\n"
        "alloc h[32]\nh.u64x4(0) = u64(B) + (12, 99999, 4, 4)\n"
        f"{name}(B, {address}, r, boolx4(13))\nA.s32x4(0) = r.s32x4(0)"
    )
    array = np.arange(10, 14, dtype=np.int32)
    assert (result(program, size=4, B=array), array.tolist()) == (registers, memory)


def test_views_and_strided_arrays():
    program = kernel(
        "param A.ptr\nparam B.s32[?, ?]\nview row.s32 = B[stride(B, 0)] sizes (size(B, 1))\n"
        "A.s32(0) = size(row, 0)\nA.s32(1) = row.s32(1)"
    )
    assert result(program, size=2, B=np.arange(20, dtype=np.int32).reshape(4, 5)[1:, :3]) == [3, 11]


def test_unmodelled_calls_are_events():
    program = kernel(
        "param p.ptr\nalloc h[32]\nalloc r[32]\nh.u64(0) = 4096\n"
        "load.owordx2(p, h, r[0], true)\nstore.owordx2(p, h, r[0], false)\nrelu(8, r) {$1}"
    )
    events = j.run(program, np.zeros(1))
    assert [event[:2] for event in events] == [
        ("load.owordx2(p[0], r[0])", ([4096], "all lanes")),
        ("relu(_, r[0]) {$1}", ((8,),)),
    ]


def test_a_registered_intrinsic_has_its_meaning():
    def double(thread, pointer):
        pointer.store(j.s32, pointer.load(j.s32) * 2)

    j.register(j.Intrinsic("test_double", run=double))
    assert result(kernel("param A.ptr\nA.s32(1) = 21\ntest_double(A[4])"), size=2) == [0, 42]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("A.s32(0) = 1 / n", "division by zero"),
        ("A.s32(0) = n == 0 ? 0 : 1 % n", "division by zero"),
        ("A.s32(8) = 1", "out of bounds: byte 32 of A, which has 32 bytes"),
        ("A.s32(0) = A[n - 1].s32", "out of bounds: byte -1"),
        ("for (i = 0; i < 0; i += n) {\n}", "step of a loop must be positive"),
        ("for (i.u8 = 250; i < 255; i += 4) {\n}", "counter i wraps"),
        ("if ((n, 1) < 1) {\n}", "lanes .* disagree"),
        ("f(n - 1 < 1_u32)", "needs an explicit cast"),
        ("view v.s32 = A[4] sizes (5)", "lies outside A"),
    ],
)
def test_errors_name_the_line(line, cause):
    with pytest.raises(j.RunError, match=f":5: .*{cause}"):
        result(kernel(f"param A.ptr\nparam n.s32\n{line}"), n=0)


def test_an_unbound_name_is_reported():
    with pytest.raises(j.RunError, match="ghost is not defined"):
        j.run(j.Kernel("k", [], [j.Call("f", [j.Var("ghost")])]))


@pytest.mark.parametrize(
    ("n", "array", "cause"),
    [
        (9, np.zeros(9, np.float32), "n must be from 1 to 8"),
        (2.5, np.zeros(2, np.float32), "n must be s32"),
        (2, np.zeros(2), "must have float32"),
        (2, np.zeros(3, np.float32), "must have size 2, got 3"),
        (2, np.zeros(4, np.float32)[::2], "must have stride 1, got 2"),
        (2, [0.0, 0.0], "must be a numpy array"),
    ],
)
def test_arguments_are_checked(n, array, cause):
    with pytest.raises(j.UsageError, match=cause):
        j.run(kernel("param n.s32 in [1, 8]\nparam a.f32[n] strides [1]"), n, array)
