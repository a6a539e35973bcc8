"""dot, contract and lower-contracts."""

import functools
import itertools
import platform
import re
import shutil
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import bf16_bits, bf16_value, kernel
from runners import require, runner

import jitir as j
from jitir import bf16, f32, s8, s32, u8
from jitir.backends.runtime.cuda import compile_cubin
from jitir.backends.runtime.host import compiler_defines, compiler_flags
from jitir.backends.words import with_dots_on_words
from jitir.backends.x86 import native_macros
from jitir.ir.dots import DOT
from jitir.ir.order import postorder
from jitir.passes import Context, lower_contracts
from jitir.tools.bench import dots as benchmark

MIXES = [(bf16, bf16), *itertools.product((u8, s8), repeat=2)]
IS_X86 = platform.machine() == "x86_64"
AVX512 = ["-mavx512bf16", "-mavx512vnni", "-mavx512vl"]


def contraction(m, n, k, layout="flat", a=bf16, b=bf16, right=None, more=""):
    acc = f"C.{(f32 if a is bf16 else s32).x(m * n)}(0)"
    value = f"@contract[{m}, {n}, {k}, {layout}]({acc}, A.{a.x(m * k)}(0), {right or f'B.{b.x(k * n)}(0)'})"
    return kernel(f"param A.ptr\nparam B.ptr\nparam C.ptr\n{acc} = {value}\n{more}")


def noise(rng, count):
    """Words whose halves are ordinary, tiny, huge or arbitrary as bf16, so that sums cancel and cross each limit."""
    exponents = np.array([(120, 135), (56, 70), (0, 4), (186, 196), (250, 256), (0, 256)])
    low, high = exponents[rng.integers(len(exponents), size=-(-count // 32))].repeat(64, 0)[: 2 * count].T
    digits = rng.integers(128, size=2 * count) & rng.choice([0, 0x41, 127], 2 * count)
    return (rng.integers(2, size=2 * count) << 15 | rng.integers(low, high) << 7 | digits).astype("u2").view("u4")


def output(run, words=2048, seed=0):
    a, b, c = noise(np.random.default_rng(seed), 3 * words).reshape(3, -1)
    run(a, b, c)
    return c


def assert_same_bits(got, expected, is_float):
    same = (got == expected) | (is_float & np.isnan(got.view("f4")) & np.isnan(expected.view("f4")))
    assert same.all(), f"{np.count_nonzero(~same)} lanes differ, first at {(~same).argmax()}"


def interpreted(program):
    return functools.partial(j.run, program)


def applications(program, name):
    nodes = postorder(expr for stmt in j.statements(program) for expr in stmt.exprs)
    return [node for node in nodes if isinstance(node, j.Apply) and node.name == name]


def lowered(before):
    after = lower_contracts(before)
    assert lower_contracts(after) is after
    assert j.same(j.parse(j.to_text(after)), after)
    assert_same_bits(output(interpreted(after)), output(interpreted(before)), "f32" in j.to_text(before))
    return after


def test_a_packed_b_is_not_shuffled():
    (dot,) = applications(lowered(contraction(1, 16, 2, "packed")), "dot")
    assert dot.args[1].indices == (0, 1) * 16
    assert isinstance(dot.args[2], j.Load)


@pytest.mark.parametrize("n", [4, 8, 16])
def test_a_flat_b_is_interleaved(n):
    (dot,) = applications(lowered(contraction(1, n, 2)), "dot")
    assert dot.args[2].indices[:8] == (0, n, 1, n + 1, 2, n + 2, 3, n + 3)


def test_a_narrow_b_is_repeated_and_stays_second():
    dots = applications(lowered(contraction(8, 1, 8, a=u8, b=s8)), "dot")
    assert [(dot.args[2].type.elem, dot.args[2].indices) for dot in dots] == [
        (s8, (0, 1, 2, 3) * 8),
        (s8, (4, 5, 6, 7) * 8),
    ]
    assert dots[1].args[0] is dots[0]


def test_a_shuffled_b_is_still_interleaved_and_its_other_user_is_left_alone():
    right = "shuffle(B.bf16x8(0); 7, 6, 5, 4, 3, 2, 1, 0)"
    before = contraction(1, 4, 2, right=right, more=f"C.bf16x8(9) = {right}")
    after = lowered(before)
    (dot,) = applications(after, "dot")
    assert dot.args[2].indices == (0, 4, 1, 5, 2, 6, 3, 7)
    assert dot.args[2].parts == (after.body.stmts[1].value,) == (before.body.stmts[1].value,)


@pytest.mark.parametrize(
    ("shape", "reason"), [((4, 4, 2), "must be 1"), ((1, 5, 2), "4, 8 or 16"), ((1, 4, 3), "multiple of 2")]
)
def test_it_declines_and_says_why(shape, reason):
    before, context = contraction(*shape), Context()
    assert lower_contracts(before, context) is before
    (remark,) = context.remarks
    assert reason in remark.reason
    assert (remark.done, remark.loc.line) == (False, 6)


def test_a_users_own_dot_is_not_taken_for_the_built_in_one():
    def code(site):
        return f"{site.result} = {site.args[0]} + 1;"

    j.register(j.Function("dot", lambda types, options: s32, lambda values, *_: values[0] + 1, code))
    try:
        assert "t + 1;" in j.emit(kernel("param A.ptr\nA.s32(0) = @dot(A.s32(0))"))
        assert lower_contracts(before := contraction(1, 4, 2)) is before
    finally:
        j.register(DOT)


def test_a_multiply_add_loop_is_left_alone():
    before = kernel("param A.ptr\nfor (p = 1; p < 9; p += 1) {\nA.f32x4(0) = A.f32x4(0) + A.bf16x4(p) * A.bf16x4(p)\n}")
    assert lower_contracts(before) is before


@pytest.mark.parametrize(("a", "b", "dots"), [(bf16, bf16, 16), (u8, s8, 8)], ids=str)
def test_32_steps_become_16_or_8(a, b, dots):
    before = contraction(1, 16, 32, a=a, b=b)
    assert [k * -(-m * n // 16) for m, n, k, _ in (each.options for each in applications(before, "contract"))] == [32]
    after = applications(lowered(before), "dot")
    assert len(after) == dots
    assert len({arg for dot in after for arg in dot.args if isinstance(arg, j.Shuffle)}) == 2 * dots


@pytest.mark.parametrize(("a", "b"), MIXES, ids=str)
@pytest.mark.parametrize("layout", ["flat", "packed"])
def test_a_contract_is_a_matrix_product(a, b, layout):
    rng, (m, n, k), group = np.random.default_rng(0), (3, 5, 8 - (layout == "flat")), 32 // a.bits
    x, y = (rng.integers(*((-9, 9) if t is bf16 else (t.lo, t.hi + 1)), s) for t, s in ((a, (m, k)), (b, (k, n))))
    laid_out = y.reshape(-1, group, n).transpose(0, 2, 1).copy() if layout == "packed" else y
    c = np.ones((m, n), np.float32 if a is bf16 else np.int32)
    j.run(
        contraction(m, n, k, layout, a, b), *(bf16_bits(v) if a is bf16 else v.astype("u1") for v in (x, laid_out)), c
    )
    np.testing.assert_array_equal(c, 1 + x @ y)


@pytest.mark.parametrize(
    "text",
    [
        "@dot(A.f32x4(0), A.f16x8(0), A.f16x8(0))",
        "@dot(A.f32x4(0), A.bf16x8(0), A.s8x16(0))",
        "@dot(A.s32x4(0), A.bf16x8(0), A.bf16x8(0))",
        "@dot(A.s32x2(0), A.s8x8(0), A.s8x8(0))",
        "@dot(A.s32x4(0), A.s8x16(0), A.s8x8(0))",
        "@dot(A.s32x4(0), A.s8x16(0))",
        "@dot[1](A.s32x4(0), A.s8x16(0), A.s8x16(0))",
        "@contract(A.s32x4(0), A.s8x4(0), A.s8x16(0))",
        "@contract[1, 4, 4, tiled](A.s32x4(0), A.s8x4(0), A.s8x16(0))",
        "@contract[4, 1, 4, flat](A.s32x4(0), A.s8x4(0), A.s8x16(0))",
        "@contract[1, 4, 2, packed](A.s32x4(0), A.s8x2(0), A.s8x8(0))",
    ],
)
def test_other_operands_are_refused(text):
    with pytest.raises(j.JitirError, match=r":4: .*(dot|contract)"):
        kernel(f"param A.ptr\nuse({text})")


def compiled_with(*options):
    require("c")
    if options and not IS_X86:
        pytest.skip("this is no x86 machine")
    return lambda program: j.compile(program, "c", options)


def compiler_for(form, a):
    """One way to run a kernel: the interpreter, a back end, or one of the forms of host C."""
    if form == "native":
        require("c")
        if not set(native_macros(a)) <= compiler_defines():
            pytest.skip(f"this CPU or its compiler lacks {' or '.join(native_macros(a))}")
        return compiled_with()
    if form in ("avx2", "plain"):
        return compiled_with(*["-mno-avx512f" if form == "avx2" else "-mno-avx"] * IS_X86)
    return functools.partial(runner, backend=form)


def bf16_dots(count):
    dot = "C.f32x16(i) = @dot(C.f32x16(i), A.bf16x32(i), B.bf16x32(i))"
    return kernel(f"param A.ptr\nparam B.ptr\nparam C.ptr\nfor (i = 0; i < {count}; i += 1) {{\n{dot}\n}}")


FORMS = ["native", "avx2", "plain", "opencl", "cuda"]
LANES = [
    (2.0**24, (1, -(2.0**24)), (1, 1), 1),
    (2.0**24, (1, 1), (1, 1), 2.0**24),
    (0, (2.0**-127, 0), (2.0**100, 0), 0),
    (-(2.0**127), (0, 2.0**64), (0, 2.0**64), 2.0**127),
    (2.0**-126, (-(2.0**-76), 0), (2.0**-76, 0), 2.0**-126),
    (2.0**-126, (-(2.0**-75), 0), (2.0**-75, 0), 0),
    (-(2.0**-127), (-0.0, -0.0), (1, 1), -0.0),
    (2.0**-100, (2.0**-127, 0), (2.0**30, 0), 2.0**-100),
    (2.0**-127, (2.0**-60, 0), (2.0**-60, 0), 2.0**-120),
    (2.0**-126, (2.0**-60, -(2.0**-63)), (2.0**-60, 2.0**-64), 2.0**-120),
    (2.0**-126, (2.0**127, 2.0**127), (0, 0), 2.0**-126),
]


@pytest.mark.parametrize("form", ["interpreter", *FORMS])
def test_bf16_lanes_at_the_corners_of_the_rule(form):
    acc, a, b, expected = (np.array(column, np.float32).repeat(16, 0) for column in zip(*LANES))
    program = bf16_dots(len(LANES))
    compiler_for(form, bf16)(program)(bf16_bits(a), bf16_bits(b), acc)
    assert [float(lane).hex() for lane in acc] == [float(lane).hex() for lane in expected]


@pytest.mark.parametrize("form", ["interpreter", *FORMS])
def test_8_bit_lanes_wrap_and_never_saturate(form):
    program = kernel("param A.ptr\nparam B.ptr\nparam C.ptr\nC.s32x4(0) = @dot(C.s32x4(0), A.u8x16(0), B.s8x16(0))")
    acc = np.array([2**31 - 1, 0] * 2, np.int32)
    a, b = np.array([1, 0, 0, 0, *[255] * 4] * 2, np.uint8), np.array([1, 0, 0, 0, *[-128] * 4] * 2, np.int8)
    compiler_for(form, u8)(program)(a, b, acc)
    assert acc.tolist() == [-(2**31), -130_560] * 2


def exact_step(c, x, y):
    """The rule in rational arithmetic, for finite operands. It leaves out the sign of a zero."""
    c, x, y = (Fraction(float(value)) if abs(value) >= 2.0**-126 else 0 for value in (c, x, y))
    if not (total := c + x * y):
        return 0.0
    unit = Fraction(2) ** (total.numerator.bit_length() - total.denominator.bit_length() - 23)
    rounded = float(round(total / unit) * unit)
    return 0.0 if abs(rounded) < 2.0**-126 else rounded * np.inf if abs(rounded) >= 2.0**128 else rounded


def sweep(a, b, trips):
    """Dots of every width, on operands that are packed, repeated, interleaved, reversed, and held in a let."""
    lines, at, group, acc = [], 0, 32 // a.bits, f32 if a is bf16 else s32
    shapes = [(1, 16, "packed"), (1, 8, "flat"), (4, 1, "flat"), (16, 1, "flat"), (1, 4, "flat"), (1, 8, "packed")]
    for number, (m, n, layout) in enumerate(shapes):
        left, right = f"A[i * 256].{a.x(m * 2 * group)}<{a.size}>", f"B[i * 256 + 2].{b.x(n * 2 * group)}<{b.size}>"
        if number == 4:
            right = f"shuffle({right}; {', '.join(str(lane * 5 % (n * 2 * group)) for lane in range(n * 2 * group))})"
        if number == 5:
            lines, left = [*lines, f"held.{a.x(2 * group)} = {left}"], "held"
        place, at = f"C[i * 256 + {at}].{acc.x(m * n)}<4>", at + 4 * m * n
        lines.append(f"{place} = @contract[{m}, {n}, {2 * group}, {layout}]({place}, {left}, {right})")
    odd = f"C[i * 256 + {at}].{acc.x(6)}<4>"
    lines.append(f"{odd} = @contract[2, 3, 3, flat]({odd}, A.{a.x(6)}(i), B.{b.x(9)}(i))")
    one = f"C[i * 256 + {at + 24}].{acc}<4>"
    lines.append(f"{one} = @contract[1, 1, 1, flat]({one}, A.{a}(i), B.{b}(i))")
    body = "\n".join(lines)
    return kernel(
        f"param A.ptr align 4\nparam B.ptr\nparam C.ptr align 4\nfor (i = 0; i < {trips}; i += 1) {{\n{body}\n}}"
    )


def test_the_interpreter_rounds_as_rational_arithmetic_does():
    a, b, c = noise(np.random.default_rng(1), 3 * 8192).reshape(3, -1)
    x, y, before = bf16_value(a.view("u2")), bf16_value(b.view("u2")), c.view("f4").copy()
    j.run(bf16_dots(512), a, b, c)
    compared = 0
    for acc, left, right, got in zip(before, x.reshape(-1, 2), y.reshape(-1, 2), c.view("f4")):
        if np.isfinite([acc, *left, *right]).all() and np.isfinite(half := exact_step(acc, left[1], right[1])):
            assert got == exact_step(half, left[0], right[0])
            compared += 1
    assert compared > 4000


TRIPS = 200


@functools.cache
def expected_sweep(a, b):
    return output(interpreted(sweep(a, b, TRIPS)), TRIPS * 64)


@pytest.mark.parametrize("form", ["words", *FORMS])
@pytest.mark.parametrize(("a", "b"), MIXES, ids=str)
def test_every_form_has_the_interpreters_bits(a, b, form):
    program = lower_contracts(sweep(a, b, TRIPS))
    run = interpreted(with_dots_on_words(program)) if form == "words" else compiler_for(form, a)(program)
    assert_same_bits(output(run, TRIPS * 64), expected_sweep(a, b), a is bf16)


@pytest.mark.parametrize(("a", "b"), MIXES[:2], ids=str)
def test_nvrtc_compiles_dots(a, b):
    require("nvrtc")
    assert b"jitir_test" in compile_cubin(j.emit(lower_contracts(sweep(a, b, 1)), "cuda"), "sm_90")[0]


@pytest.mark.parametrize(("a", "b", "name"), [(bf16, bf16, "vdpbf16ps"), (u8, s8, "vpdpbusd")], ids=str)
def test_a_compiler_for_a_cpu_with_the_instructions_uses_them(a, b, name):
    if not (IS_X86 and shutil.which("cc")):
        pytest.skip("there is no C compiler for x86")
    source = j.emit(lower_contracts(sweep(a, b, 1)))
    command = ["cc", "-O3", *AVX512, "-S", "-o", "-", "-x", "c", "-"]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert sorted(re.findall(rf"{name}\s.*%([xyz])mm\d+$", assembly, re.MULTILINE)) == sorted("xyz" * 4)


@pytest.mark.parametrize(("a", "b"), [(bf16, bf16), (u8, s8)], ids=str)
def test_on_an_intel_cpu_no_operand_reaches_a_dot_through_the_stack_in_halves(a, b):
    """A load that spans two stores cannot be forwarded from them, and stalls."""
    if not (IS_X86 and shutil.which("cc")):
        pytest.skip("there is no C compiler for x86")
    source, cpu = j.emit(lower_contracts(benchmark.product_kernel(a, b, 512))), "-march=cooperlake"
    command = ["cc", cpu, *compiler_flags(compiler_defines([cpu])), "-S", "-o", "-", "-x", "c", "-"]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    assert "%zmm" in assembly
    assert not re.findall(r"%ymm\d+, -?\d*\(%r[sb]p\)", assembly)


EMULATED = """
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/loadu.h>
#include <simde/x86/avx512/set1.h>
#include <simde/x86/avx512/setzero.h>
#include <simde/x86/avx512/storeu.h>
#include <simde/x86/avx512/sub.h>
#include <simde/x86/avx512/xor.h>
#define __AVX512BF16__
#define __AVX512VNNI__
#define __AVX512VL__
"""


@pytest.mark.parametrize(("a", "b"), MIXES, ids=str)
def test_the_native_form_runs_on_emulated_intrinsics(a, b, tmp_path):
    """SIMDe rounds bf16 in its own way, so those operands are small whole numbers."""
    if not Path("/usr/include/simde/x86/avx512/dpbf16.h").exists():
        pytest.skip("SIMDe is not installed; on Debian it is libsimde-dev")
    (tmp_path / "emulated.h").write_text(EMULATED)
    compile_ = compiled_with("-mno-avx", "-O1", "-w", "-include", str(tmp_path / "emulated.h"))
    program, rng = lower_contracts(sweep(a, b, 8)), np.random.default_rng(0)
    x, y = bf16_bits(rng.integers(-99, 99, (2, 1024))) if a is bf16 else rng.integers(0, 256, (2, 2048), np.uint8)
    got, expected = np.tile(rng.integers(-(2**20), 2**20, 512).astype("f4" if a is bf16 else "i4"), (2, 1))
    compile_(program)(x, y, got)
    j.run(program, x, y, expected)
    np.testing.assert_array_equal(got, expected)


def test_the_benchmark_runs(capsys):
    require("c")
    benchmark.main(["--size", "32", "--rounds", "1"])
    assert capsys.readouterr().out.count("times as fast") == 2
