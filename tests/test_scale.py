"""Very long and very deep kernels. A walk that recursed per node would fail here, and one per path would not end."""

import pickle

import numpy as np
import pytest
from helpers import result

import jitir as j
from jitir.passes import PASSES

OUT = j.Buffer("A", 0, j.Space.GLOBAL)
EVERY_PASS = pytest.mark.parametrize("name", PASSES)


def nested_lets(count, step):
    x = value = j.Var("x")
    lets = []
    for _ in range(count):
        lets.append(j.Let(j.Var("v"), step(value)))
        value = lets[-1].var
    return j.Kernel("lets", [OUT, x], [*lets, j.Store(OUT, 0, value)])


def doubled(levels, step=lambda e: e + e):
    x, i = j.Var("x", j.s64), j.Var("i")
    value = x
    for _ in range(levels):
        value = step(value)
    return j.Kernel("dag", [OUT, x], [j.For(i, 0, 2, 1, [j.Store(OUT, i * 8, value)])])


@pytest.fixture(scope="module")
def counting():
    return nested_lets(20_000, lambda value: value + 1)


@EVERY_PASS
def test_20000_nested_lets_go_through_every_pass(counting, name):
    assert result(PASSES[name](counting), size=1, x=0) == [20_000]


def test_20000_nested_lets_print_compare_hash_and_pickle(counting):
    twin = counting.with_body(
        j.Seq([j.Let(s.var, s.value) if isinstance(s, j.Let) else s for s in counting.body.stmts])
    )
    assert twin == counting
    assert hash(twin) == hash(counting)
    assert j.same(counting, pickle.loads(pickle.dumps(counting)))
    assert j.same(counting, j.parse(j.to_text(counting)))
    assert result(j.parse(j.to_text(counting, "onednn")), size=1, x=0) == [20_000]


@EVERY_PASS
def test_lets_that_do_not_fold_go_through_every_pass(name):
    before = nested_lets(1500, lambda value: (value ^ 5) * 3)
    assert result(PASSES[name](before), size=1, x=1) == result(before, size=1, x=1)


@EVERY_PASS
def test_an_operand_shared_60_levels_deep_goes_through_every_pass(name):
    assert result(PASSES[name](doubled(60)), np.int64, 2, x=1) == [2**60] * 2
    for step in (
        lambda e: j.minimum(e, 99) ^ (e + 1),
        lambda e: e * e + 1,
        lambda e: j.select((e < 5) | e.eq(7), e, -e),
    ):
        before = doubled(60, step)
        after = j.parse(j.to_text(PASSES[name](before)))
        assert result(after, np.int64, 2, x=3) == result(before, np.int64, 2, x=3)


def test_a_shared_dag_prints_small_or_is_refused():
    before = doubled(60)
    assert len(j.to_text(before)) < 20_000
    assert j.same(before, j.parse(j.to_text(before)))
    with pytest.raises(j.EmitError, match="more than"):
        j.to_text(before.with_body(j.Seq([j.Call("f", before.body.stmts[0].body.stmts[0].exprs[2:])])), "onednn")


def test_a_deep_expression_can_be_walked_printed_and_pickled():
    x = value = j.Var("x")
    for number in range(20_000):
        value = j.Cast(j.s32, value ^ number)
    assert j.free_vars(j.substitute(value, {x: 1})) == []
    assert j.Mutator().mutate(value) is value
    j.Visitor().visit(value)
    assert j.same(value, pickle.loads(pickle.dumps(value)))
    before = j.Kernel("deep", [x], [j.Call("f", [value])])
    assert j.same(before, j.parse(j.to_text(before)))
    assert result(j.parse(f"alloc A[0]\nA.s32(0) = {'(' * 20_000}1{' + 1)' * 20_000}"), size=1) == [20_001]
