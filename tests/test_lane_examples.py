"""The examples that are written for GPU lanes: against numpy, against the interpreter, and in vendors' assembly."""

import functools
import re
import runpy
import shutil
import subprocess

import numpy as np
import pytest
from cuda_shim import on_shim
from helpers import ROOT
from lane_kernels import aligned
from numpy.lib.stride_tricks import sliding_window_view
from runners import on_sub_groups, require

import jitir as j
from jitir.backends.lanes.mapping import Mapping
from jitir.backends.runtime import compiled, opencl
from jitir.backends.runtime.cuda import compile_cubin


def built(name, **options):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name](**options)


def normal(dtype, *shapes):
    rng = np.random.default_rng(len(shapes))
    return [aligned(rng.standard_normal(shape).astype(dtype)) for shape in shapes]


def softened(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def softmax(columns):
    (x,) = normal("f4", (3, columns))
    return [x], softened(x)


def layernorm(columns):
    x, scale, shift = inputs = normal("f4", (3, columns), columns, columns)
    return inputs, (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + np.float32(1e-5)) * scale + shift


def half_gemm(m, n, k):
    (a, b), (bias,) = normal("f2", (m, k), (k, n)), normal("f4", n)
    return [a, b, bias], np.maximum(a.astype("f4") @ b.astype("f4") + bias, 0).astype("f2")


def attention(length, dim):
    inputs = normal("f2", *[(2, length, dim)] * 3)
    q, k, v = (each.astype("f4") for each in inputs)
    return inputs, (softened(q @ k.mT / np.sqrt(dim)) @ v).astype("f2")


def padded_conv(outputs, width):
    src, weights = inputs = normal("f4", (2, 3, width), (2, 3, 3, outputs))
    windows = sliding_window_view(np.pad(src, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    return inputs, np.einsum("cyxij,cijo->oyx", windows, weights)


# Each has the example's options and ragged sizes. The smaller tiles keep exact contractions quick to compile.
CASES = {
    "softmax": (softmax, {}, (1001,)),
    "softmax-wide": (softmax, {"align": 4}, (1000,)),
    "layernorm": (layernorm, {"align": 4}, (516,)),
    "half_gemm": (half_gemm, {"tile": 32, "depth": 16}, (37, 35, 19)),
    "half_gemm-wide": (half_gemm, {"align": 8}, (131, 136, 40)),
    "attention": (attention, {"dim": 16, "rows": 16, "keys": 16}, (67, 16)),
    "attention-wide": (attention, {}, (131, 64)),
    "padded_conv": (padded_conv, {}, (16, 131)),
}
RUNNERS = {
    "c": lambda kernel: require("c") or j.compile(kernel),
    "shim": lambda kernel: on_shim(kernel, exact=False, backwards=True),
    "sub-groups": on_sub_groups,
    "gpu": lambda kernel: require("cuda") or j.compile(kernel, "cuda", exact=False),
}


def output_of(run, case):
    """It lies inside a larger array, whose rest must stay as it was."""
    inputs, expected = CASES[case][0](*CASES[case][2])
    memory = aligned(np.full(expected.size + 64, 77, expected.dtype))
    run(*inputs, output := memory[32:-32].reshape(expected.shape))
    assert (memory[:32] == 77).all() and (memory[-32:] == 77).all()
    tolerance = 2e-3 if expected.dtype == "f2" else 3e-4  # Intel's fast reciprocal on a CPU has 12 bits.
    np.testing.assert_allclose(output, expected, rtol=tolerance, atol=tolerance)
    return output


@functools.cache
def interpreted(case):
    return output_of(functools.partial(j.run, built(CASES[case][0].__name__, **CASES[case][1])), case)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("case", CASES)
def test_an_example_agrees_with_numpy_and_the_interpreter(case, runner):
    name = CASES[case][0].__name__
    if runner == "sub-groups" and case in ("half_gemm-wide", "attention-wide"):
        pytest.skip("without a matrix unit, tiles of this size take too long to compile")
    run = RUNNERS[runner](built(name, **CASES[case][1]))
    output = output_of(run, case)
    assert runner == "c" or run.lanes[name] > 1
    if name == "padded_conv" or (name == "half_gemm" and runner != "gpu"):  # The others approximate a function.
        np.testing.assert_array_equal(output, interpreted(case))
    else:
        np.testing.assert_allclose(output, interpreted(case), rtol=2e-3, atol=1e-3)


@pytest.mark.parametrize("case", ["softmax-wide", "layernorm", "half_gemm-wide", "attention-wide", "padded_conv"])
def test_an_example_stays_in_the_registers_of_a_warp(case):
    require("nvrtc")
    source = j.emit(built(CASES[case][0].__name__, **CASES[case][1]), "cuda", exact=False)
    log = compile_cubin(source, "sm_90", ["--ptxas-options=-v", "--no-cache"])[1]
    assert "Each 32 GPU threads" in source and " 0 bytes stack frame" in log
    assert ("mma.sync" in source) == ("ldmatrix" in source) == (CASES[case][0] in (half_gemm, attention))


@pytest.mark.parametrize(("device", "width"), [("dg2", 8), ("pvc", 16)])
def test_intels_compiler_makes_a_dpas_for_each_step_of_a_tile(device, width, tmp_path):
    if not shutil.which("ocloc"):
        pytest.skip("ocloc is not installed")
    kernel = built("half_gemm", tile=32, depth=16, align=8).with_target(device)
    (tmp_path / "k.cl").write_text(j.emit(kernel, "opencl", exact=False))
    dumps = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCustomDir": str(tmp_path)}
    command = [shutil.which("ocloc"), "-file", "k.cl", "-device", device, "-options", "-cl-std=CL2.0"]
    log = subprocess.run(command, cwd=tmp_path, env=dumps, check=True, capture_output=True, text=True).stdout
    (assembly,) = (path.read_text() for path in tmp_path.glob("*.asm"))
    assert len(re.findall(rf"dpas\.8x8 \({width}\|", assembly)) == 16 * 16 * 16 // (8 * width * 16)
    assert "spill" not in log and ".spill size" not in assembly
    assert re.search(rf"add \({width}\|M0\).*:f ", assembly) and not re.search(r"add \(1\|M0\).*:f ", assembly)


# Row m of the result, in the lane of its column. The lanes share out the terms of A, and each has its column of B.
EMULATED_DPAS = """
float8 __attribute__((overloadable)) emulated_dpas(%s8 a, int8 b, float8 c) {
  const int each = sizeof a / 16;
  for (int m = 0; m < 8; ++m)
    for (int k = 0; k < 16; ++k) {
      const u32 x = sub_group_shuffle((u32)a[m], k / each) >> k %% each * 16, y = (u32)b[k / 2] >> k %% 2 * 16;
      c[m] += unpack_f16_f32(x) * unpack_f16_f32(y);
    }
  return c;
}
"""


@pytest.mark.parametrize(("lanes", "element"), [(8, "int"), (16, "short")])
def test_the_operands_of_dpas_on_sub_groups_that_emulate_it(lanes, element, monkeypatch):
    def launcher(signature, source, *rest, **named):
        source = source.replace("intel_sub_group_f16_f16_matrix_mad_k16", "emulated_dpas")
        assert "emulated_dpas" in source
        return opencl.opencl_launcher(signature, source + EMULATED_DPAS % element, *rest, **named)

    on_sub_groups(j.Kernel("empty", (), ()), lanes)
    monkeypatch.setattr(compiled, "device_mapping", lambda *_: Mapping(lanes, False, (lanes,), lanes))
    monkeypatch.setattr(compiled, "opencl_launcher", launcher)
    output = output_of(j.compile(built("half_gemm", tile=32), "opencl"), "half_gemm")
    np.testing.assert_array_equal(output, interpreted("half_gemm"))
