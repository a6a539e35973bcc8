"""The examples against numpy."""

import functools
import re
import runpy

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import example, given, settings, strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from runners import BACKENDS, EVERYWHERE, require, runner

import jitir as j
from jitir.backends.runtime.cuda import compile_cubin
from jitir.passes import optimize
from jitir.tools.bench import backends

FILES = sorted((ROOT / "examples").glob("*.jir"))
FORMS = [("f32", "none"), ("f32", "default"), ("s32", "none"), ("s32", "default"), ("s32", "lower-sends,default")]
DTYPES = {"f32": np.float32, "s32": np.int32}


def built(name, **options):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name](**options)


@functools.cache
def prepared(name, base, passes, backend, **options):
    return runner(optimize(built(name, dtype=getattr(j, base), **options), passes), backend)


def random_array(base, *shape):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape, np.float32) if base == "f32" else rng.integers(-(2**31), 2**31, shape, np.int32)


def assert_matches(run, inputs, expected):
    """The output lies inside a larger array, whose rest must stay as it was."""
    memory = np.full(expected.size + 64, 77, expected.dtype)
    output = memory[32:-32].reshape(expected.shape)
    run(*inputs, output)
    assert (memory[:32] == 77).all() and (memory[-32:] == 77).all()
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(output, expected, rtol=1e-4, atol=1e-4)
    else:
        np.testing.assert_array_equal(output, expected)


def check_on_shapes(backend, check, ragged, *largest):
    """The interpreter is slow, so it gets fewer and smaller shapes."""
    require(backend)
    scale, count = (1, 3) if backend == "interpreter" else (3, 25)
    shapes = st.tuples(*(st.integers(1, size * scale) for size in largest))
    settings(max_examples=count)(example(ragged)(given(shapes)(check)))()


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize(("base", "passes"), FORMS)
def test_gemm(base, passes, backend):
    def check(shape):
        m, n, k = shape
        a, b = random_array(base, m, k), random_array(base, k, n)
        assert_matches(prepared("gemm", base, passes, backend), (a, b), a @ b)

    check_on_shapes(backend, check, (17, 5, 18), 18, 18, 18)


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize(("base", "passes"), FORMS)
def test_conv2d(base, passes, backend):
    window, stride, padding = (3, 2, 1) if base == "f32" else (5, 3, 2)
    options = {"window": window, "stride": stride, "padding": padding}

    def check(shape):
        inputs, outputs, height, width = shape
        src, weights = random_array(base, inputs, height, width), random_array(base, outputs, inputs, window, window)
        padded = np.pad(src, [(0, 0), (padding, padding), (padding, padding)])
        windows = sliding_window_view(padded, (window, window), (1, 2))[:, ::stride, ::stride]
        expected = np.einsum("cyxij,ocij->oyx", windows, weights)
        assert_matches(prepared("conv2d", base, passes, backend, **options), (src, weights), expected)

    check_on_shapes(backend, check, (2, 2, 4, 26), 2, 2, 6, 28)


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize(("base", "passes"), FORMS)
def test_pool(base, passes, backend):
    def check(shape):
        src = random_array(base, *shape)
        windows = sliding_window_view(np.pad(src, [(0, 0), (0, 2), (0, 2)], "edge"), (3, 3), (1, 2))
        assert_matches(prepared("pool", base, passes, backend), (src,), windows[:, ::2, ::2].max((3, 4)))

    check_on_shapes(backend, check, (2, 9, 19), 2, 12, 20)


@pytest.mark.parametrize("name", ["gemm", "conv2d", "pool"])
def test_the_text_of_an_example_is_what_its_program_builds(name):
    assert (ROOT / "examples" / f"{name}.jir").read_text() == j.to_text(built(name))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_file_is_emitted(path, backend, cli):
    status, out, err = cli("emit", path, "--backend", backend)
    assert (status, err) == (0, "") and f"jitir_{path.stem}(" in out


def test_the_benchmark_reports_each_back_end(monkeypatch, capsys):
    require("c")
    monkeypatch.setattr(backends, "SHAPES", {"gemm": [(3, 4), (4, 5), (3, 5)]})
    backends.main(["--examples", str(ROOT / "examples"), "--rounds", "1"])
    report = capsys.readouterr().out
    assert re.search(r"c +\S+ ms -> \S+ ms", report) and "µs" in report
    assert all(re.search(rf"{name}.*(->|skipped)", report) for name in ("opencl", "cuda", "NVRTC", "ocloc"))


@pytest.mark.parametrize("passes", ["none", "default"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_nvrtc_compiles_every_file(path, passes):
    require("nvrtc")
    cubin, _ = compile_cubin(j.emit(optimize(j.read(path), passes), "cuda"), "sm_90")
    assert f"jitir_{path.stem}".encode() in cubin
