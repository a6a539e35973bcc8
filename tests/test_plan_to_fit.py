"""The default optimiser at budgets that bind, and what the reports say of it."""

import pytest
from helpers import CONV, kernel

import jitir as j
from jitir.passes import optimize
from jitir.tools.report import explain, pressure, sweep


def test_more_registers_never_cost_more_and_too_few_give_the_lowest_peak():
    rows = sweep(CONV, range(17, 27)).rows
    costs, fitting = [row.overhead for row in rows], next(row for row in rows if row.status == "ok")
    assert costs == sorted(costs, reverse=True) and costs[0] > costs[-1]
    assert fitting.regs < pressure(j.read(CONV)).demand.regs_needed
    assert {(row.peak_bytes, row.overhead) for row in rows if row.regs < fitting.regs} == {
        (fitting.peak_bytes, fitting.overhead)
    }


@pytest.mark.parametrize(
    ("case", "regs"), [("xe2-fwd-f16-resnet_50", [78, 86, 87, 88]), ("xehpc-bwd_w-bf16-resnet_50", [112, 113])]
)
def test_the_search_goes_on_past_plans_that_miss_their_limit(case, regs, corpus):
    rows = sweep(corpus / case / "lowered.ir", regs).rows
    assert {row.status for row in rows} == {"ok"}
    assert [row.overhead for row in rows] == sorted((row.overhead for row in rows), reverse=True)


@pytest.mark.parametrize("passes", ["default", "rematerialize,plan"])
def test_the_figures_of_a_kernel_that_cannot_fit_agree(passes):
    report = explain(j.read(CONV), passes, regs=18)
    reasons = [remark.reason for remark in report.refusals]
    assert f"the lowest peak within reach is {report.output.peak} B, and the budget is 128 B" in reasons
    assert not any("free" in reason for reason in reasons)


def test_rematerialize_says_what_it_recomputed():
    report = explain(j.read(CONV), "rematerialize", regs=20)
    recomputed = {remark.subject: remark.holds for remark in report.decisions if remark.action == "recompute"}
    assert recomputed["y"] == -4
    assert not recomputed.keys() & {value.name for value in pressure(report.kernel).values}
    assert {remark.action for remark in report.remarks} <= {"recompute", "shorten scopes in"}


@pytest.mark.parametrize("target", ["Xe2", "XeHPC", "XeHPG", "sm_90", "pvc"])
@pytest.mark.parametrize(("kind", "step"), [("s32x16", "(v%d ^ x) + x"), ("f32x16", "v%d * x")])
def test_a_chain_of_200_vector_lets_fits(target, kind, step):
    lets = "\n".join(f"v{at + 1}.{kind} = {step % at}" for at in range(200))
    before = kernel(f"param x.{kind}\nv0.{kind} = x + x\n{lets}\nf(v200)")
    after = optimize(before, target=target, strict=True)
    assert pressure(after).to_dict()["fits"]
    assert j.check(before, after)
