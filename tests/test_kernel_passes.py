"""Properties of the four kernel-level passes, on the programs that the fuzzer makes for them."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from runners import runner

import jitir as j
from jitir.generate.random_modules import parallel_nest, shaped_launches
from jitir.generate.random_products import contraction, microkernel_nest
from jitir.passes import PASSES, Context, optimize
from jitir.testing import KernelMaker


def holding(statements, maker):
    params = [j.Param(j.Var(name), (-3, 9)) for name in "xy"]
    maker.values += [param.symbol for param in params]
    return j.Kernel("k", [*params, maker.out, maker.src], [*statements(maker), *statements(maker)])


MAKERS = {
    "merge-contexts": functools.partial(holding, microkernel_nest),
    "distribute-loops": parallel_nest,
    "propagate-shapes": shaped_launches,
    "lower-contracts": functools.partial(holding, contraction),
}


def drawn(name, rng):
    program = MAKERS[name](KernelMaker(rng.randrange, 1))
    return j.Module([program]) if isinstance(program, j.Kernel) else program


@pytest.mark.parametrize("name", MAKERS)
@settings(max_examples=settings().max_examples // 2)
@given(rng=st.randoms(use_true_random=True), tile=st.integers(1, 5))
def test_outputs_stay_the_same_and_a_second_run_changes_nothing(name, rng, tile):
    before, context = drawn(name, rng), Context({"tiles": {"*": tile}})
    after = PASSES[name](before, context)
    assert (after is before) == (not any(remark.done for remark in context.remarks))
    assert all(remark.reason for remark in context.remarks if not remark.done)
    assert PASSES[name](after, context) is after
    assert j.same(j.parse_all(j.to_text(after)), after)
    for result in (after, optimize(after)):
        outcome = j.check(before, result, count=3)
        assert not outcome.difference
        assert outcome.compared or after is before  # A launch on several groups is declined, and races.


@pytest.mark.parametrize("backend", ["c", "opencl"])
@settings(max_examples=max(settings().max_examples // 20, 1))
@given(rng=st.randoms(use_true_random=True))
def test_lowered_contractions_run_on_a_back_end(backend, rng):
    before = drawn("lower-contracts", rng)
    src = np.frombuffer(rng.randbytes(4096), np.uint8) & 0xBF  # Finite, since the payloads of NaNs may differ.
    expected, got = np.zeros((2, 2048), np.uint8)
    j.run(before, 4, 5, expected, src)
    runner(optimize(before, "lower-contracts,default"), backend)(4, 5, got, src)
    np.testing.assert_array_equal(got, expected)


def test_the_command_lists_them(cli):
    listed = [line.split()[0] for line in cli("passes")[1].splitlines() if line]
    assert set(MAKERS) <= set(listed)
