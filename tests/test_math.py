import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from runners import EVERYWHERE, require, runner

import jitir
from jitir import f16, f32, f64
from jitir.backends.runtime.cuda import compile_cubin
from jitir.ir import math as functions

DTYPES = {f16: np.float16, f32: np.float32, f64: np.float64}
EXACT = {"abs": np.abs, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rint": np.rint, "sqrt": np.sqrt}
EXACT["rcp"] = np.reciprocal
# The bounds of docs/math.md, in units in the last place.
BOUNDED = {"rsqrt": 2, "exp": 3, "exp2": 3, "log": 3, "sin": 4, "cos": 4, "tanh": 5, "erf": 16, "pow": 16}
TRUE = {"rsqrt": lambda x: 1 / mpmath.sqrt(x), "exp2": lambda x: 2**x, "pow": mpmath.power}


def table(names, type_, count, lanes=1, **options):
    """Row k of `out` is the k-th function of the rows of `x`."""
    with jitir.Builder("table") as build:
        x, out = build.buffer("x", type_, [3, count]), build.buffer("out", type_, [len(names), count])
        with build.loop(0, count, lanes) as first:
            at = first + build.lanes(lanes) if lanes > 1 else first
            for row, name in enumerate(names):
                operands = [x[k, at] for k in range({"fma": 3, "pow": 2}.get(name, 1))]
                out[row, at] = getattr(functions, name)(*operands, **options)
    return build.finish()


def computed(backend, names, type_, x, lanes=1):
    out = np.zeros((len(names), x.shape[1]), x.dtype)
    runner(table(names, type_, x.shape[1], lanes), backend)(x, out)
    return out


def same_bits(got, wanted):
    return [repr(value) for value in got.tolist()] == [repr(value) for value in wanted.tolist()]


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize(("type_", "lanes"), [(f32, 4), (f64, 1), (f16, 1)])
def test_exact_functions_give_the_bits_of_ieee(backend, type_, lanes):
    values = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 3.0, 1e-7, 6e4, math.inf, -math.inf, math.nan, 0.1, -7.7, 2.0]
    x = np.array([values] * 3, DTYPES[type_])
    with np.errstate(all="ignore"):
        for got, (name, exact) in zip(computed(backend, list(EXACT), type_, x, lanes), EXACT.items()):
            assert same_bits(got, exact(x[0])), name


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("type_", [f32, f64])
def test_fma_rounds_once(backend, type_):
    dtype = DTYPES[type_]
    big, tiny, eps = (float(getattr(np.finfo(dtype), name)) for name in ("max", "smallest_subnormal", "eps"))
    cases = [
        (1 + eps, 1 - eps, -1, -eps * eps),
        (1 + eps, 1.5, -tiny, 1.5 + eps),  # The product is a tie, and only the tiny term says which way to go.
        (1 + 3 * eps, 1.5, tiny, 1.5 + 5 * eps),
        (big, 2, -big, big),
        (big, big, -math.inf, -math.inf),
        (big, -2, 0, -math.inf),
        (0.0, -1, -0.0, -0.0),
        (1, 1, -1, 0.0),
        (tiny, -0.25, 0.0, -0.0),
        (math.inf, 0, 1, math.nan),
    ]
    columns = np.array(cases, dtype).T.copy()
    assert same_bits(computed(backend, ["fma"], type_, columns[:3])[0], columns[3])


def test_the_interpreters_fma_is_the_nearest_float():
    x = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
    for got, (a, b, c) in zip(computed("interpreter", ["fma"], f32, x)[0], x.T.tolist()):
        error = abs(Fraction(float(got)) - Fraction(a) * Fraction(b) - Fraction(c))
        assert error <= Fraction(float(np.spacing(abs(got)))) / 2


@pytest.mark.parametrize("backend", EVERYWHERE)
@pytest.mark.parametrize("type_", [f32, f64])
def test_the_other_functions_keep_their_bounds(backend, type_):
    x = np.random.default_rng(1).uniform(0.01, 9, (3, 32)).astype(DTYPES[type_])
    with mpmath.workprec(120):
        for row, (name, bound) in zip(computed(backend, list(BOUNDED), type_, x), BOUNDED.items()):
            for got, operands in zip(row, x.T.tolist()):
                true = (TRUE.get(name) or getattr(mpmath, name))(*map(mpmath.mpf, operands[: 1 + (name == "pow")]))
                assert abs(true - float(got)) <= bound * float(np.spacing(abs(got))), name


def test_nvrtc_compiles_every_function_and_fast_ones_are_shorter():
    require("nvrtc")
    for type_ in (f32, f64):
        compile_cubin(jitir.emit(table(list(functions.FUNCTIONS), type_, 4), "cuda"), "sm_90")
    names = ["rcp", "sqrt", "rsqrt", "exp", "exp2", "log", "sin", "cos"]
    exact, fast = (compile_cubin(jitir.emit(table(names, f32, 1, fast=on), "cuda"), "sm_90")[0] for on in (False, True))
    assert len(fast) < len(exact)


def test_functions_read_back_from_text():
    kernel = table(["exp", "sqrt"], f32, 4, fast=True)
    assert "@exp[fast](" in jitir.to_text(kernel)
    assert jitir.to_text(jitir.parse(jitir.to_text(kernel))) == jitir.to_text(kernel)


def test_operands_meet_in_one_float_type():
    x, n = jitir.Var("x", f64), jitir.Var("n")
    assert repr(functions.fma(x, 0.1, n)) == "@fma(x, 0.1_f64, n)"
    assert functions.abs(n) is jitir.maximum(n, -n)
    with pytest.raises(jitir.IRTypeError, match="sqrt takes floats, not s32"):
        functions.sqrt(n)
