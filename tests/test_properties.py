import random

import numpy as np
import pytest
from hypothesis import assume, find, given, settings, strategies as st

import jitir as j
from jitir.generate.extensions import extension_for
from jitir.interp.grid import CheckedThread
from jitir.interp.program import Program
from jitir.interp.samples import named_inputs, realised, samples
from jitir.passes import PASSES, optimize
from jitir.testing import FEATURES, VARIABLES, assert_equivalent, budgets, expressions, inputs, kernels, masks, types
from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import Case, case_text, steps_of
from jitir.tools.fuzz.judge import Judge, Tally
from jitir.tools.fuzz.reducer import shrunk


@pytest.mark.parametrize("name", PASSES)
def test_a_pass_keeps_what_it_declares_and_changes_a_fifth_of_its_kernels(name):
    tally, seed = Tally(), 0 if settings().derandomize else random.getrandbits(32)
    found = list(Campaign(steps_of(name), seed).findings(range(settings().max_examples), tally))
    assert not found, f"run: jitir fuzz --passes {name} --seed {seed} --cases {tally.cases}"
    assert tally.changed[name] >= tally.given[name] / 5


@pytest.mark.parametrize("name", PASSES)
@settings(max_examples=settings().max_examples // 4)
@given(data=st.data())
def test_a_pass_keeps_its_promises_at_any_budget_and_on_any_input(name, data):
    """The reducer shrinks a failure, since it works on the kernel and not on the draws that made it."""
    extension = extension_for(name)
    before = data.draw(kernels(size=6, statements=extension.statements))
    before = before.with_target(data.draw(budgets(before)))
    chosen = [key for key in extension.options if key in extension.required or data.draw(st.booleans())]
    options = {key: data.draw(st.sampled_from(extension.options[key])) for key in chosen}
    case = Case(j.Module([before]), steps_of(name), options, inputs=data.draw(inputs(before)))
    if finding := Judge()(case):
        case, finding = shrunk(case, finding, Judge())
        pytest.fail(f"{finding}\n{case_text(case, [])}")


@given(kernels())
def test_optimised_kernels_can_be_optimised_again(before):
    once = optimize(before)
    twice = optimize(once)
    assert j.overhead(twice) <= j.overhead(once) or j.peak_bytes(once) > once.target.budget
    assert not j.check(before, twice, count=6).difference


@given(st.data())
def test_a_widened_offset_has_its_true_value(data):
    x, y, out = j.Var("x"), j.Var("y"), j.Buffer("out", 0, j.Space.GLOBAL)
    numbers = st.integers(-70_000, 70_000)
    bounds = [tuple(sorted(data.draw(st.tuples(numbers, numbers)))) for _ in "xy"]
    at = [data.draw(st.integers(*each)) for each in bounds]
    a, b, c = data.draw(st.tuples(numbers, numbers, numbers))

    def offset(x, y):
        return (x * a + y) * b - x * y // 4 + c

    send = j.Send(j.message_named("prefetch.owordx2"), out, offset(x, y))
    before = j.Kernel("k", [out, j.Param(x, bounds[0]), j.Param(y, bounds[1])], [send])
    after = PASSES["widen-overflow"](before)
    assert j.run(after, np.zeros(1), *at)[0][1][0] == [offset(*at)]
    assert PASSES["widen-overflow"](after) is after


@given(st.data())
def test_drawn_inputs_and_budgets_suit_their_kernel(data):
    before = data.draw(kernels(size=3))
    before = before.with_target(data.draw(budgets(before) | budgets()))
    outcome = j.check(before, optimize(before), inputs=[data.draw(inputs(before))])
    assert not outcome.difference and outcome.compared + outcome.failed == 1


@given(expressions() | expressions(lanes=8) | masks(), types(lanes=[1], masks=False))
def test_drawn_expressions_never_fail_and_simplify_to_the_same(value, type_):
    converted = [] if value.type.is_bool else [j.Cast(type_.x(value.type.lanes), value)]
    before = j.Kernel("k", VARIABLES, [j.Call("use", [value, *converted])])
    assert not j.check(before, before, count=3).failed
    assert_equivalent(before, optimize(before, "peephole"), count=5)


@given(kernels(size=4, features=FEATURES - {"loops", "streams", "branches"}))
def test_a_feature_can_be_left_out(drawn):
    assert not any(isinstance(stmt, j.For | j.If | j.Switch) for stmt in j.statements(drawn))


def test_kernels_shrink():
    smallest = find(kernels(), lambda drawn: any(isinstance(stmt, j.For) for stmt in j.statements(drawn)))
    assert len(list(j.statements(smallest))) <= 6


def test_assert_equivalent_shows_the_difference_and_both_kernels():
    first, second = (j.Kernel("k", [], [j.Call("use", [number])]) for number in (1, 2))
    with pytest.raises(AssertionError, match=r"(?s)different: at event 1.*use\(1\).*use\(2\)"):
        assert_equivalent(first, second)


def reads_unwritten_registers(kernel):
    program, names = Program(kernel), named_inputs(kernel)
    for sample in samples(program, 2, 0, names):
        try:
            program.run(CheckedThread(trace=True, max_steps=20_000), realised(program, sample, names))
        except j.RunError as error:
            if "never written" in error.cause:
                return True
    return False


@given(kernels(features=FEATURES - {"memory"}))
def test_optimize_adds_no_read_of_a_register_that_was_never_written(before):
    assume(not reads_unwritten_registers(before))
    assert not reads_unwritten_registers(optimize(before))
