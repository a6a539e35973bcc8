import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jitir as j
from jitir.passes import PASSES, optimize
from jitir.testing import kernels


@pytest.mark.parametrize("name", PASSES)
@given(before=kernels())
def test_a_pass_keeps_what_it_declares(name, before):
    each = PASSES[name]
    after = each(before)
    j.verify(after)
    if each.keeps_behaviour and after is not before:
        assert not j.check(before, after, count=6).difference
    if each.keeps_budget:
        assert j.peak_bytes(after) <= max(before.target.budget, j.peak_bytes(before))
    if each.keeps_cost:
        assert j.overhead(after) <= j.overhead(before)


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
