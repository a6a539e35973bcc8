import inspect
import random
import re
import runpy
import shutil

import attrs
import numpy as np
import pytest
from cuda_shim import on_shim
from helpers import ROOT
from hypothesis import given, settings, strategies as st
from lane_kernels import lane_kernel
from runners import require

import jitir
from jitir import f32, f64
from jitir.analysis.outline import Outline
from jitir.backends.runtime.compiled import compile as backend_compile
from jitir.backends.runtime.cuda import compile_cubin
from jitir.backends.source import hardware_thread
from jitir.fitting import compiling, search, timing
from jitir.fitting.candidates import Candidates, Means, Recipe
from jitir.fitting.graph import graphs_of
from jitir.fitting.model import estimate, occupancy
from jitir.fitting.vendor import vendor_figures
from jitir.fitting.writing import rewritten, statements_of
from jitir.ir.target import target_named
from jitir.testing import strategies

RECIPES = st.builds(
    Recipe, st.sampled_from(list(Means)[2:]), st.sampled_from([1.2, 8.0, 50.0]), st.just(0), st.sampled_from([0, 3])
)
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, 1e-40, 0.1, 3.0]


def crowded(count=24, type_=f32, threads=4):
    """Each output needs every input, and the products in between are shared."""
    with jitir.Builder("crowded", threads=threads) as build:
        src, dst = (build.buffer(name, type_, [count, threads]) for name in ("src", "dst"))
        i = jitir.thread_id(0)
        x = [src[k, i] for k in range(count)]
        y = [build.let(f"y{k}", x[k] * x[(k + 1) % count]) for k in range(count)]
        z = [build.let(f"z{k}", x[k] - x[(k + 5) % count]) for k in range(count)]
        total = build.let("total", sum(y[1:] + z, y[0]))
        for k in range(count):
            dst[k, i] = jitir.fma(y[k], total, z[k])
    return build.finish()


def tangled(seed, type_=None):
    """A random graph, with a loop, masks, a branch, gathers and an array that is changed in place."""
    rng = random.Random(seed)
    type_ = type_ or rng.choice([f32, f64, jitir.s32])
    with jitir.Builder("tangled", threads=2) as build:
        src, dst = (build.buffer(name, type_, [16, 2]) for name in ("src", "dst"))
        i, acc = jitir.thread_id(0), build.registers("acc", type_, [4], init=1)
        forms = [
            lambda a, b, c: a + b,
            lambda a, b, c: a - b,
            lambda a, b, c: -a * b,
            lambda a, b, c: a * 3,
            lambda a, b, c: jitir.minimum(a, b),
            lambda a, b, c: jitir.select(a < b, b, c),
            lambda a, b, c: jitir.fma(a, b, c) if type_.is_float else a ^ b,
            lambda a, b, c: src[rng.randrange(16), i],
            lambda a, b, c: src.load((rng.randrange(16), i), mask=a < b),
            lambda a, b, c: dst[rng.randrange(4), i],
            lambda a, b, c: src[jitir.convert(a, jitir.s32) & 15, i],
            lambda a, b, c: acc[rng.randrange(4)],
        ]

        def grow(values, rows):
            for _ in range(40):
                value = build.let("v", rng.choice(forms)(*rng.choices(values, k=3)))
                values.append(value)
                if (choice := rng.random()) < 0.25:
                    dst.store((rng.choice(rows), i), value, mask=value < values[0] if choice < 0.05 else None)
                elif choice < 0.35:
                    acc[rng.randrange(4)] = value
            return values

        outer = grow([src[k, i] for k in range(8)], range(16))
        row = build.let("row", jitir.convert(outer[-1], jitir.s32) & 3)
        with build.loop(3) as k:
            inner = grow(outer[-12:], [k, k + 1, 2, row])
            with build.guard(inner[-1] < inner[-2]):
                dst[k + 4, i] = inner[-3]
        grow(outer, range(8, 16))
    return build.finish()


def bits(kernel, run=jitir.run):
    """Of the outputs. The IR does not say which NaN an operation gives."""
    rng = np.random.default_rng(0)
    shapes = [([size.value for size in param.shape], param.symbol.elem) for param in kernel.params]
    arrays = [rng.choice([*SPECIAL, *rng.normal(size=24)], shape) for shape, _ in shapes]
    dtype = {f32: np.float32, f64: np.float64}.get(shapes[0][1])
    arrays = [array.astype(dtype) if dtype else rng.integers(-99, 99, array.shape, np.int32) for array in arrays]
    run(kernel, *arrays)
    return [repr(array.tolist()) for array in arrays]


def compiled(backend):
    if backend == "cuda on the host":
        require("c")
        return lambda kernel, *arrays: on_shim(kernel)(*arrays)
    require(backend)
    return lambda kernel, *arrays: jitir.compile(kernel, backend)(*arrays)


@settings(max_examples=settings().max_examples // 2)
@given(st.integers(0, 10**6), st.integers(4, 14), RECIPES)
def test_every_candidate_keeps_the_bits(seed, regs, recipe):
    kernel = tangled(seed).with_target("sm_90", regs)
    candidate = Candidates(kernel).kernel_of(recipe)
    assert bits(jitir.parse(jitir.to_text(candidate))) == bits(kernel)


@given(strategies.kernels(), RECIPES)
def test_candidates_of_any_kernel_keep_its_results(kernel, recipe):
    params = [attrs.evolve(param, restrict=param.symbol in kernel.buffers) for param in kernel.params]
    kernel = attrs.evolve(kernel, params=params).with_target("sm_90", 3)
    candidate = Candidates(kernel).kernel_of(recipe)
    jitir.verify(candidate)
    assert jitir.check(kernel, candidate, compare="results", count=4).difference is None


@pytest.fixture
def no_vendor(monkeypatch):
    def missing(target):
        raise jitir.UsageError("NVRTC is missing")

    monkeypatch.setattr(search, "compiler_of", missing)


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6), regs=st.integers(6, 20))
def test_fit_keeps_the_bits_and_never_spills_more(no_vendor, seed, regs):
    kernel = tangled(seed)
    result = search.fit(kernel, "sm_90", regs)
    assert bits(result.kernel) == bits(kernel) and result.after.spills <= result.before.spills
    assert "by jitir's model, since NVRTC is missing" in str(result)


@pytest.mark.parametrize("backend", ["c", "opencl", "cuda", "cuda on the host"])
@pytest.mark.parametrize("type_", [f32, f64, jitir.s32])
def test_the_code_of_pins_keeps_the_bits(backend, type_):
    """Everything that can be done again is done three times."""
    kernel = tangled(1, type_).with_target("pvc" if backend == "opencl" else "sm_90")
    outline, runs = Outline(kernel), {}
    for graph in graphs_of(outline):
        steps = [at for at in graph.operations for _ in range(1 + 2 * graph.nodes[at].repeatable)]
        runs[graph] = statements_of(graph, steps, kernel.target.compiler, 5)
    candidate = rewritten(outline, runs)
    assert all(word in jitir.to_text(candidate) for word in ("@pinned", "@hidden[1]", "schedule_fence"))
    assert bits(candidate, compiled(backend)) == bits(kernel)


def test_ptxas_spills_less_and_keeps_the_cap():
    require("nvrtc")
    result = search.fit(crowded(48), "sm_90", 32)
    assert result.before.spills > 200 and result.after.spills * 3 < result.before.spills
    assert result.after.registers <= 32 and result.after.instructions <= 1.1 * result.before.instructions
    assert result.before.global_loads == 48 < result.after.global_loads
    assert vendor_figures(result.kernel) == result.after and bits(result.kernel) == bits(crowded(48))


@pytest.mark.skipif(not shutil.which("ocloc"), reason="there is no ocloc")
@pytest.mark.parametrize("target", ["pvc", "dg2"])
def test_igc_spills_less(target):
    result = search.fit(crowded(48), target, growth=2)
    assert re.fullmatch(r"ocloc [\d.]+", result.judge)
    assert result.before.spills > 200 and result.after.spills * 2 < result.before.spills
    assert result.before.global_loads == 48 and result.after.registers == 128


def test_a_kernel_that_fits_comes_back_as_it_is(no_vendor):
    kernel = crowded(8).with_target("sm_90", 64)
    result = search.fit(kernel)
    assert result.kernel is kernel and len(result.trials) == 1 and "unchanged" in str(result)


def test_a_timer_overrules_the_spills(no_vendor):
    kernel = crowded().with_target("sm_90", 24)
    untimed = search.fit(kernel)
    assert untimed.after.spills < untimed.before.spills
    assert search.fit(kernel, timer=lambda candidate: 1.0 if candidate is kernel else 2.0).kernel is kernel
    fenced = search.fit(kernel, timer=lambda candidate: 2.0 - ("schedule_fence" in jitir.to_text(candidate)))
    assert fenced.chosen.recipe.fence_every and "2000000.0 -> 1000000.0 us" in str(fenced)


def test_a_gpu_times_a_launch_that_fills_it(no_vendor, monkeypatch):
    class Pretend:
        architecture, seconds = "sm_90", 1.0

        def __init__(self, candidate=None, backend=None):
            self.seconds = 2.0 if candidate and "@pinned" in jitir.to_text(candidate) else 1.0

        def __call__(self, src, dst, groups):
            assert src.shape == dst.shape == (24, 4) and src.dtype == np.float32 and 0.5 <= src.min() < src.max()

    monkeypatch.setattr(timing.cuda, "open_device", Pretend)
    monkeypatch.setattr(timing, "compile", Pretend)
    groups, kernel = jitir.Var("groups"), crowded().with_target("sm_90", 24)
    kernel = attrs.evolve(kernel, params=[*kernel.params, groups], grid=[groups, 1, 1])
    assert search.fit(kernel, inputs={"groups": 1 << 20}).kernel is kernel
    assert search.fit(kernel, inputs={"groups": 2}).why_untimed == "a launch of 8 threads does not fill a GPU"
    assert search.fit(kernel).why_untimed == "the inputs lack groups"
    assert search.fit(kernel, "sm_80").why_untimed == "the GPU here is sm_90"


def test_compile_takes_a_cap(no_vendor):
    require("c")
    run, both = compiling.compile(crowded(), "c", regs=24, target="sm_90"), np.ones((24, 4), np.float32)
    assert bits(crowded(), lambda kernel, *arrays: run(*arrays)) == bits(crowded())
    with pytest.raises(jitir.UsageError, match="overlap"):
        run(both, both)


def test_a_fitted_kernel_refuses_arrays_that_overlap(no_vendor):
    kernel, both = search.fit(crowded(), "sm_90", 24).kernel, np.ones((24, 4), np.float32)
    jitir.run(crowded(), both, both)
    for run in (jitir.run, compiled("c")):
        with pytest.raises(jitir.UsageError, match="overlap"):
            run(jitir.parse(jitir.to_text(kernel)), both, both)


def test_the_model_names_what_spills():
    kernel = crowded().with_target("sm_90", 24)
    tight, roomy = estimate(kernel), estimate(kernel.with_target(regs=128))
    assert tight.registers == roomy.registers > 24 and (roomy.spills, roomy.spilled) == (0, [])
    assert tight.spills == sum(value.bytes for value in tight.spilled) > 0
    assert estimate(kernel.with_target("pvc")).registers == 2 * (tight.registers - 2) + 16


@pytest.mark.parametrize(
    ("name", "options", "too_few", "enough"),
    [("half_gemm", {"align": 8}, 128, 255), ("softmax", {"block": 4096, "align": 4}, 96, 255)],
)
def test_the_model_and_ptxas_agree_on_kernels_that_are_spread_over_lanes(name, options, too_few, enough):
    require("nvrtc")
    for regs in too_few, enough:
        kernel = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[name](**options).with_target("sm_90", regs)
        _, log = compile_cubin(jitir.emit(kernel, "cuda", exact=False), "sm_90", ["--ptxas-options=-v"])
        assert (" 0 bytes spill stores" in log) == (not estimate(kernel).spills) == (regs == enough)


@settings(max_examples=settings().max_examples // 4)
@given(st.integers(0, 10**6), st.sampled_from(["sm_90", "pvc"]))
def test_the_model_and_the_source_spread_any_kernel_alike(seed, target):
    kernel = lane_kernel(seed).with_target(target)
    assert f"// {hardware_thread(kernel).remark}" in jitir.emit(kernel, "cuda" if target == "sm_90" else "opencl")
    assert estimate(kernel).registers > kernel.target.reserved


@pytest.mark.parametrize(
    ("name", "registers", "threads", "warps"),
    [
        ("sm_90", 32, 128, 64),
        ("sm_90", 33, 128, 48),
        ("sm_90", 255, 128, 8),
        ("sm_80", 16, 32, 32),
        ("sm_89", 40, 256, 48),
    ],
)
def test_occupancy(name, registers, threads, warps):
    assert occupancy(target_named(name), registers, threads)[0] == warps


def test_the_command(cli, tmp_path, no_vendor):
    source, out = tmp_path / "in.jir", tmp_path / "out.cu"
    source.write_text(jitir.to_text(crowded()))
    status, _, err = cli("fit", source, "--target", "sm_90", "--regs", 24, "--emit", "cuda", "-o", out, "--trials")
    assert status == 0 and "spill bytes" in err and "(kept)" in err and "__maxnreg__(24)" in out.read_text()
    for words, cause in [
        ([], "such as sm_90"),
        (["--target", "sm_90", "--regs", 256], "at most 255"),
        (["--target", "sm_90", "--growth", "-1"], "growth"),
        (["--target", "sm_90", "--emit", "cuda", "-o", source], "it is an input"),
    ]:
        status, _, err = cli("fit", source, *words)
        assert status == 2 and cause in err


def test_compile_takes_all_that_the_back_ends_take():
    ours, theirs = (list(inspect.signature(each).parameters.values()) for each in (compiling.compile, backend_compile))
    assert ours[:-2] == theirs
