import numpy as np
import pytest
import sympy
from hypothesis import given, strategies as st
from sympy import Rational
from sympy.abc import a, b, x, y
from sympy.codegen.ast import AddAugmentedAssignment, Assignment

import jitir
from jitir.build.symbolic import from_sympy
from jitir.passes.contract_fma import contract_fma

POINTS = np.array([[0.3, 1.7, 2.5, 4.0], [-1.2, 0.4, 2.5, 3.0]])
RESULT = sympy.Symbol("result")


def kernel_of(assignments, type_=jitir.f64):
    with jitir.Builder("k", threads=4) as build:
        src, dst, i = build.buffer("src", jitir.f64, [2, 4]), build.buffer("dst", jitir.f64, [4]), jitir.thread_id(0)
        from_sympy(build, assignments, {x: (src, 0, i), y: (src, 1, i), b: 0.1, RESULT: (dst, i)}, type_)
    return build.finish()


def computed(kernel):
    jitir.run(kernel, POINTS, out := np.zeros(4))
    return out


@pytest.mark.parametrize(
    "value",
    [
        Rational(2, 3) * x - y / 7 - b - 1,
        -x - y,
        x**7 / y**2 - 1 / x,
        sympy.sqrt(2) * sympy.pi * x ** Rational(3, 2) + 1 / sympy.sqrt(x),
        x ** Rational(1, 3) + x**y + 2**y + x**-0.25,
        sympy.exp(-y) * sympy.log(x) + sympy.sin(x) * sympy.cos(y) + sympy.tanh(y) + sympy.erf(x) + sympy.tan(y),
        sympy.Min(x, y, 2) + sympy.Max(x, y) * abs(y) + sympy.sign(y) + sympy.floor(y) + sympy.ceiling(x),
        sympy.Piecewise((x, (x > y) & ~(y < 0)), (Rational(1, 3), sympy.Eq(x, y) | (x < 0)), (y**2, True)),
        sympy.Piecewise((x, x > 2)) + sympy.Heaviside(y),
        sympy.Integer(4),
    ],
    ids=str,
)
def test_values_agree_with_sympy(value):
    wanted = [float(value.subs({x: at[0], y: at[1], b: 0.1})) for at in POINTS.T]
    np.testing.assert_allclose(computed(kernel_of([(RESULT, value)])), wanted, rtol=1e-14)
    np.testing.assert_allclose(computed(kernel_of([(RESULT, value)], jitir.f32)), wanted, rtol=1e-5)


def test_assignments_run_in_order():
    is_low = sympy.Symbol("is_low")
    steps = [Assignment(a, x + 1), sympy.Eq(RESULT, 2 * a), (a, a * 2), (x, 2 * a), (is_low, y < 1)]
    kernel = kernel_of([*steps, (RESULT, RESULT + sympy.Piecewise((x, is_low), (0, True)))])
    points, out = POINTS.copy(), np.zeros(4)
    jitir.run(kernel, points, out)
    np.testing.assert_allclose(out, (POINTS[0] + 1) * [6, 6, 2, 2])
    np.testing.assert_allclose(points[0], (POINTS[0] + 1) * 4)


def test_indexed_objects_and_field_accesses():
    class Neighbour(sympy.Symbol):
        pass

    u, v, n, m = sympy.IndexedBase("u"), sympy.IndexedBase("v"), sympy.Idx("n"), sympy.Symbol("m", integer=True)
    with jitir.Builder("k", threads=4) as build:
        src, dst, i = build.buffer("src", jitir.f64, [8]), build.buffer("dst", jitir.f64, [4]), jitir.thread_id(0)
        plain = {u: src, v: dst, n: i}
        value = u[n + 1] * u[m] + u[n + 1] * Neighbour("east") + sympy.Piecewise((n, m > 2), (0, True))
        steps = [(m, sympy.Mod(2 * n + 1, 5)), (v[n], value)]
        from_sympy(build, steps, lambda node: (src, i + 4) if isinstance(node, Neighbour) else plain.get(node))
    kernel, data, out = build.finish(), np.arange(8.0) + 1, np.zeros(4)
    jitir.run(kernel, data, out)
    assert out.tolist() == [2 * 2 + 2 * 5, 3 * 4 + 3 * 6 + 1, 4 * 1 + 4 * 7, 5 * 3 + 5 * 8]
    assert jitir.to_text(kernel).count("load.") == 3


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ((RESULT, x + sympy.besselj(0, y)), r"to result: cannot convert besselj besselj\(0, y\) to f64"),
        ((RESULT, x + a), "Symbol a has no binding"),
        ((RESULT, sympy.I * x), "cannot convert ImaginaryUnit"),
        ((sympy.IndexedBase("w")[0], x), "cannot assign to Indexed"),
        ((RESULT, "x + 1"), "not a sympy expression"),
        ((RESULT, sympy.Matrix([x, y])), "cannot convert .*Matrix"),
        (AddAugmentedAssignment(RESULT, x), "got AddAugmentedAssignment"),
    ],
)
def test_what_cannot_be_converted_is_named(assignment, cause):
    with pytest.raises(jitir.IRTypeError, match=cause) as caught:
        kernel_of([assignment])
    assert caught.value.loc.file == __file__


N, M = sympy.symbols("n m", integer=True)
U = sympy.IndexedBase("u")
UNSIGNED_ZERO = jitir.Cast(jitir.u32, jitir.thread_id(0))


@pytest.mark.parametrize(
    ("steps", "n", "wanted"),
    [
        ([(RESULT, sympy.Mul(-1, -1, x, evaluate=False))], 0, 11),
        ([(RESULT, U[sympy.Max(N - 1, 0)])], UNSIGNED_ZERO, 10),
        ([(M, N - 1), (RESULT, M * x)], UNSIGNED_ZERO, -11),
        ([(M, N * N), (RESULT, M)], jitir.thread_id(0) + 100_000, 1e10),
        ([(RESULT, U[sympy.Mod(N * N, 7)])], jitir.thread_id(0) + 100_000, 10 + 10**10 % 7),
        ([(RESULT, sympy.Mod(N + 3, 2) * x)], jitir.thread_id(0), 11),
        ([(RESULT, sympy.log(x + 5, 2, evaluate=False))], 0, 4),
        ([(a, x), (y, 5), (RESULT, x)], 0, 5),  # y is x, through a view.
        ([(a, N), (RESULT, sympy.Piecewise((1, a), (0, True)))], jitir.thread_id(0) < 1, 1),
        ([(RESULT, sympy.Piecewise((1, N > 0), (0, True)))], 0.5, "bound to a float"),
        ([(RESULT, U[sympy.sqrt(2) * N])], 1, "to an integer"),
    ],
)
def test_signs_integers_and_views(steps, n, wanted):
    def result():
        with jitir.Builder("k") as build:
            src, dst = build.buffer("src", jitir.f64, [8]), build.buffer("dst", jitir.f64, [1])
            from_sympy(build, steps, {x: (src, 1), y: (src.view("v", 1, [2]), 0), U: src, RESULT: (dst, 0), N: n})
        jitir.run(build.finish(), np.arange(8.0) + 10, out := np.zeros(1))
        return out[0]

    if isinstance(wanted, str):
        with pytest.raises(jitir.IRTypeError, match=wanted):
            result()
    else:
        assert result() == pytest.approx(wanted, rel=1e-15)


TERMS = st.recursive(
    st.sampled_from([x, y, b, a]),
    lambda inner: st.builds(lambda p, q, r: [p + q, p - q, p * q][r], inner, inner, st.integers(0, 2)),
)


@given(TERMS)
def test_contracting_changes_only_the_rounding(value):
    kernel = kernel_of([(a, x * y), (RESULT, value)])
    contracted = contract_fma(kernel)
    jitir.verify(contracted)
    np.testing.assert_allclose(computed(contracted), computed(kernel), rtol=1e-9, atol=1e-9)


def test_an_index_into_a_very_long_array_keeps_64_bits():
    with jitir.Builder("k") as build:
        src, dst = build.buffer("src", jitir.f64, [2**33]), build.buffer("dst", jitir.f64, [1])
        from_sympy(build, [(RESULT, U[N])], {U: src, RESULT: (dst, 0), N: (at := build.scalar("at", jitir.s64))})
    load = next(stmt for stmt in jitir.statements(build.finish()) if isinstance(stmt, jitir.Send))
    assert load.address is at * 8
