"""`jitir explain`. The kernel has two values to hoist and room for one, so the choice is forced."""

import json

import pytest
from helpers import CONV, kernel

import jitir as j
from jitir.passes import optimize
from jitir.tools.report import explain

CONTEST = """jitir 1
kernel contest {
  target Xe2 regs=18
  param a.s32x16
  param b.s32x16
  alloc kept[64]
  for (i = 0; i < 100; i += 1) {
    dear.s32x16 = (a ^ b) / 7
    f(dear, i, kept)
    cheap.s32x16 = a + b
    g(cheap, i, kept)
  }
}
"""


@pytest.fixture
def contest(tmp_path):
    (tmp_path / "contest.jir").write_text(CONTEST)
    return tmp_path / "contest.jir"


def hoisted(report):
    return [remark.subject for remark in report.decisions if remark.action == "hoist"]


def test_decisions_have_figures_and_refusals_have_reasons(contest, cli):
    status, out, _ = cli("explain", contest, "--passes", "hoist-exprs", "--json")
    found = json.loads(out)
    (decision,), (refusal,) = found["decisions"], found["refusals"]
    assert status == 0
    assert (decision["name"], decision["action"], decision["holds_bytes"]) == ("dear", "hoist", 64)
    assert decision["saves"] == found["input"]["overhead"] - found["output"]["overhead"]
    assert (refusal["name"], refusal["saves"]) == ("cheap", 99)
    assert refusal["reason"].startswith("needs 64 B, 0 B free at line")
    assert refusal["reason"] in cli("explain", contest, "--passes", "hoist-exprs")[1]


@pytest.mark.parametrize(("steering", "name", "taken"), [("pins", "cheap", "cheap"), ("forbids", "dear", "t5185")])
def test_steering_changes_the_choice_and_shows_its_cost(steering, name, taken):
    before = j.parse(CONTEST)
    report = explain(before, "hoist-exprs", **{steering: name})
    assert (hoisted(report.baseline), hoisted(report)) == (["dear"], [taken])
    assert report.outcomes == {name: "obeyed"}
    assert report.cost == j.overhead(report.kernel) - j.overhead(optimize(before, "hoist-exprs")) > 0
    assert f"(+{report.cost:.0f})" in str(report)
    assert j.check(before, report.kernel)


def test_a_pin_never_breaks_the_budget():
    report = explain(j.parse(CONTEST), "hoist-exprs", pins="dear,cheap")
    assert j.peak_bytes(report.kernel) <= report.kernel.target.budget
    assert report.outcomes["cheap"].startswith("not obeyed: needs 64 B")


def test_forbidding_what_is_refused_anyway():
    report = explain(j.parse(CONTEST), "hoist-exprs", forbids="cheap")
    assert (report.cost, report.outcomes["cheap"]) == (0, "no effect: the optimiser refuses it anyway")


@pytest.mark.parametrize("regs", [21, 22, 128])
def test_every_decision_can_be_forbidden_by_its_name(regs):
    before = j.read(CONV, regs=regs)
    decisions = explain(before).decisions
    assert decisions
    for remark in decisions:
        report = explain(before, forbids=[remark.subject])
        assert report.outcomes == {remark.subject: "obeyed"}
        assert j.peak_bytes(report.kernel) <= before.target.budget


@pytest.mark.parametrize(
    ("name", "fact"),
    [
        ("top", "is outside every loop already"),
        ("fixed", "changes with no loop, so it can move out of the loop i"),
        ("outer", "changes with the loop i, so it can move out of the loop k"),
        ("inner", "changes on every trip of the loop k"),
        ("loaded", "never moves"),
        ("risky", "it may fail"),
    ],
)
def test_why_says_how_far_a_let_can_move(name, fact):
    before = kernel("""param n.s32
        alloc b[4]
        top.s32 = n * n
        for (i = 0; i < n; i += 1) {
          for (k = 0; k < n; k += 1) {
            fixed.s32 = top + 1
            outer.s32 = fixed * i
            inner.s32 = outer + k
            loaded.s32 = b.s32(0)
            risky.s32 = 100 / n
            f(inner, loaded, risky, b)
          }
        }""")
    assert fact in explain(before).why(name)[0]


def test_the_steered_kernel_can_be_saved(contest, cli):
    saved = contest.with_name("out.jir")
    assert cli("explain", contest, "--pin", "cheap", "-o", saved)[0] == 0
    assert j.same(j.read(saved), explain(j.read(contest), pins="cheap").kernel)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--pin", "chaep"], "the closest are cheap"),
        (["--why", "absent"], "is named 'absent'"),
        (["--pin", "dear", "--forbid", "dear"], "both pinned and forbidden"),
        (["--option", "pins=dear"], "none of these passes has an option pins"),
    ],
)
def test_bad_names(words, cause, contest, cli):
    status, out, err = cli("explain", contest, *words, "-o", contest)
    assert (status, out, contest.read_text()) == (2, "", CONTEST)
    assert cause in err


HOSTED = """jitir 1
kernel add {
  param a.f32[?]
  param b.f32[?]
  use(size(a, 0), size(b, 0))
}
host main {
  param data.f32[30]
  view x.f32 = data[0] sizes (8)
  view y.f32 = data[10] sizes (8)
  launch add grid (1, 1, 1) args (x, y)
}
"""


def test_passes_learn_from_the_files_host_which_the_output_keeps(tmp_path, cli):
    given, written = tmp_path / "given.jir", tmp_path / "written.jir"
    given.write_text(HOSTED)
    status, out, _ = cli("explain", given, "--passes", "propagate-shapes", "-o", written)
    assert status == 0 and "no host" not in out
    assert "use(size(a, 0), size(a, 0))" in written.read_text()
    assert j.check(j.read_module(given), j.read_module(written))
