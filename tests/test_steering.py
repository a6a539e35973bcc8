"""The fuzzer must reach the code under test, and say what it did not reach."""

import sys

import pytest
from hypothesis import given, settings, strategies as st
from planted.rewrites import NestedRemainder, Right, first_finding

import jitir as j
from jitir.generate.idioms import IdiomMaker, observed, small_kernel
from jitir.ir.verify import verify
from jitir.testing import check_pass
from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import steps_of

MODULE = """\
import jitir
from jitir import Op
from jitir.passes.apply_rules import RuleSet
from jitir.rules.rule import Rule, any_ints, const_ints


def is_magic(node):
    assert node.type.lanes
    return isinstance(node, jitir.Var) and node.name == "no such name" and node.type.signed


class Swap(jitir.Mutator):
    def visit_binary(self, node):
        node = self.generic_visit(node)
        if is_magic(node.a):
            return node.b
        return node.b * node.a if node.op is Op.MUL and node.type is jitir.s32 else node


class Stuck(jitir.Mutator):
    def visit_unary(self, node):
        while isinstance(node.a, jitir.Unary) and node.type.is_float:
            pass
        return self.generic_visit(node)


(x,), (c,) = any_ints("x"), const_ints("c")
RULES = RuleSet(
    "mine",
    [Rule("minus-itself", x - x, 0), Rule("hidden", x - x, 1), Rule("cancel", x * c / c, x, when=c > 0)],
)
"""


@pytest.fixture
def fuzz(cli, tmp_path, monkeypatch):
    (tmp_path / "steered.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "steered", raising=False)
    return lambda name, *words: cli("fuzz", "--passes", f"steered:{name}", *words)


@pytest.mark.parametrize("rewrite", Right.__subclasses__(), ids=lambda each: each.__name__)
def test_a_classic_wrong_rewrite_is_found_beside_a_right_one(rewrite):
    _, finding, _ = first_finding(rewrite, cases=3000)
    assert finding and finding.kind == "behaviour"


def test_the_right_one_alone_gives_no_finding():
    assert first_finding(Right, cases=200)[1] is None


def test_each_branch_that_never_ran_is_named_and_no_other(fuzz):
    status, out, _ = fuzz("Swap", "--cases", 20)
    assert status == 0
    assert [line for line in out.splitlines() if "never ran" in line] == [
        "steered:Swap never ran: steered.py:9: node.type.signed",
        "steered:Swap never ran: steered.py:16: node.b",
        "no finding; 2 of the rules and branches never ran, so nothing is known of them",
    ]


def test_check_pass_warns_of_them(fuzz):
    with pytest.warns(UserWarning, match="never ran: steered.py:16"):
        check_pass("steered:Swap", cases=10)


def test_a_rule_set_gets_kernels_from_its_patterns_and_a_rule_that_never_fired_is_named(fuzz):
    status, out, _ = fuzz("RULES", "--cases", 60)
    assert status == 1 and "behaviour in steered:RULES" in out
    assert [line for line in out.splitlines() if "never fired" in line] == ["steered:RULES never fired: hidden"]


def test_a_hang_that_the_search_meets_is_a_finding(fuzz):
    status, out, _ = fuzz("Stuck", "--cases", 40, "--hang", 0.05)
    assert status == 1 and "hang in steered:Stuck" in out


def test_a_case_does_not_depend_on_those_that_were_made_before():
    first, second = (Campaign(steps_of([NestedRemainder])) for _ in range(2))
    in_order = [str(first.case(number).program.kernels[0]) for number in range(46)]
    assert [str(second.case(number).program.kernels[0]) for number in (45, 1, 21)] == [
        in_order[at] for at in (45, 1, 21)
    ]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=False))
def test_idioms_keep_to_the_features_that_were_asked_for(rng):
    maker, body = IdiomMaker(rng.randrange, ()), j.Seq()
    for _ in range(4):
        try:
            changed = maker.changed(body)
            verify(small_kernel([observed(changed)]))
            body = changed
        except j.JitirError:
            continue
    assert not [word for word in ("for (", "if (", "f16", "f32", "f64", "out", "data") if word in str(body)]
