"""The public toolkit, and what a middle end for another compiler needs."""

import ast
import re
from importlib import import_module
from pathlib import Path

import attrs
import numpy as np
import pytest
from helpers import CONV, OPTIMISING, kernel, result
from hypothesis import given, strategies as st

import jitir as j
from jitir.algebra import logic, rings
from jitir.passes import PASSES, Budget, Candidate, Context, hoist_exprs, optimize
from jitir.testing import kernels

NEST = "".join(f"param {size}.s32\n" for size in "NCHW") + "".join(
    f"for ({size.lower()} = 0; {size.lower()} < {size}; {size.lower()} += 1) {{\n" for size in "NCHW"
)


def operators(stmt):
    found = []

    class Collect(j.Visitor):
        def visit_binary(self, node):
            self.generic_visit(node)
            found.append(node.op.value)

    for expr in stmt.exprs:
        Collect().visit(expr)
    return "".join(found)


def test_an_offset_in_full_comes_back_in_horner_form():
    after = hoist_exprs(kernel(NEST + "use(n * C * H * W + c * H * W + h * W + w)\n" + "}\n" * 4))
    work = [(place.block.level, operators(place.stmt)) for place in j.Outline(after).places]
    assert [each for each in work if each[1]] == [(1, "*"), (2, "+*"), (3, "+*"), (4, "+")]


def test_a_product_of_sums_is_factored():
    before = kernel("".join(f"param {name}.s32\n" for name in "abcd") + "use(a * c + a * d + b * c + b * d)")
    assert sorted(operators(optimize(before, "simplify").body.stmts[0])) == ["*", "+", "+"]


@pytest.mark.parametrize(
    "body",
    [
        "t.s32 = a * 3 + b\nuse(t + a * 5)",
        "use((a + 1) * (b + 1) - a * b)",
        "use(a * b + a * c + b * b + b * c)",
        "use((a < 0 && b < 0) || (a < 0 && b >= 0))",
    ],
)
def test_sympy_does_the_algebra(body, monkeypatch):
    before = kernel(f"param a.s32\nparam b.s32\nparam c.s32\n{body}")
    assert j.overhead(hoist_exprs(before)) < j.overhead(before)

    def missing():
        raise ImportError("sympy")

    for module, cached in ((rings, rings._ring), (rings, rings._factors), (logic, logic.simplified)):
        cached.cache_clear()
        monkeypatch.setattr(module, "load_sympy", missing)
    with pytest.raises(ImportError, match="sympy"):
        hoist_exprs(before)


def test_a_scoped_mutator_knows_its_loops_and_guards():
    seen = []

    class Spy(j.ScopedMutator):
        def visit_call(self, call):
            seen.append(([loop.stmt.var.name for loop in self.loops], str(self.guards), self.place.block.runs))
            return call.with_exprs([self.bind(call.args[0], "t", self.outline.root)])

    before = kernel("param x.s32\nfor (i = 0; i < 8; i += 1) {\nif (i < x) {\nf(x * x)\n} else {\ng(x * x)\n}\n}")
    after = optimize(before, [Spy])
    assert seen == [(["i"], "[(i < x)]", 4), (["i"], "[-(i < x)]", 4)]
    assert [type(stmt) for stmt in after.body.stmts] == [j.Let, j.For] and j.check(before, after)


def test_the_budget_takes_the_densest_and_one_of_each_name():
    outline = j.Outline(kernel("f()\ng()\nh()"))
    small, large = (Candidate("keep", "a", saves, size, 0, 1) for saves, size in ((10, 4), (12, 12)))
    rival, apart = Candidate("keep", "b", 8, 8, 1, 1), Candidate("keep", "c", 1, 12, 2, 2)
    offers = [large, small, rival, apart]
    assert Budget(outline, 12, Context()).choose(offers) == [small, rival, apart]
    assert Budget(outline, 20, Context()).choose(offers) == [large, rival, apart]
    assert Budget(outline, 12, Context(pins=["a"], forbids=["c"])).choose(offers) == [large]


def test_each_stage_of_the_plan_prints_and_keeps_the_events(cli, tmp_path):
    before, context = j.read(CONV), Context()
    optimize(before, context=context)
    assert {"raise-headers", "shape-masks", "lower-headers"} <= {name for name, _ in context.stages} <= set(PASSES)
    for name, stage in context.stages:
        assert j.check(before, j.parse(j.to_text(stage)), count=3), name
    assert "// After shape-masks, in plan" in cli("opt", CONV, "--print-after-all")[2]


class Tagger(j.Mutator):
    def generic_visit(self, node):
        node = super().generic_visit(node)
        return (
            attrs.evolve(node, tags=["mine // #1"])
            if isinstance(node, j.Stmt) and not isinstance(node, j.Seq)
            else node
        )


@given(kernels(), st.sampled_from(OPTIMISING))
def test_tags_survive_every_pass_and_the_text(before, each):
    after = each(Tagger().mutate(before))
    assert all(stmt.tags == ("mine // #1",) for stmt in j.statements(after))
    assert j.same(after, j.parse(j.to_text(after)))


def test_an_opaque_value_is_hoisted_by_its_cost():
    def uses(cost):
        return kernel(f"param x.s32\nfor (i = 0; i < 99; i += 1) {{\nuse(@opaque[id, s32, {cost}](x))\n}}")

    assert isinstance(hoist_exprs(uses(3)).body.stmts[0], j.Let) and j.check(uses(3), hoist_exprs(uses(3)))
    assert isinstance(hoist_exprs(uses(0)).body.stmts[0], j.For)
    assert j.check(uses(3), j.parse(str(uses(3)).replace("[id,", "[other,"))).difference


@given(kernels(), st.sets(st.sampled_from(["mad", "add3", "packed-mask", "select"]), min_size=1))
def test_optimize_brings_in_no_form_that_the_target_lacks(before, lacks):
    before = before.with_target(attrs.evolve(before.target, lacks=lacks))
    assert set(j.lacking_forms(optimize(before))) <= set(j.lacking_forms(before))


def test_a_target_keeps_its_prices_and_model_in_text():
    target = j.Target("Mine", 4, lacks=["mad"], prices=j.Prices(divide=30), register_model="liveness")
    before = kernel("param x.s32\nparam y.s32\nuse(x / y)").with_target(target)
    assert j.parse(j.to_text(before)).target == target and j.overhead(before) == 30


COLLATZ = """param A.ptr
param x.s32 in [1, 99]
param y.s32 in [0, 99]
alloc n[4]
n.s32(0) = x
while (n.s32(0) != 1 && y * y >= 0) {
  n.s32(0) = n.s32(0) % 2 == 0 ? n.s32(0) / 2 : n.s32(0) * 3 + 1
  A.s32(0) = A.s32(0) + y * y
}"""


def test_a_while_loop_runs_compiles_and_is_hoisted_from():
    before = kernel(COLLATZ)
    after = optimize(before)
    assert result(before, x=6, y=3)[0] == result(after, x=6, y=3)[0] == 8 * 9
    assert j.overhead(after) < j.overhead(before)
    assert j.check(before, j.parse(j.to_text(after, "onednn")))
    j.compile(after)(array := np.zeros(1, np.int32), 6, 3)
    assert array[0] == 8 * 9


def test_no_header_is_carried_through_a_parallel_loop():
    send = "alloc h[64]\nh.u64(0) = u64(p) + i * 64\nprefetch.owordx4(p, h, (nil), (nil))"
    loop = f"for (i = 0; i < 99; i += 1) {{\n{send}\nf()\n}}"
    serial, parallel = (
        optimize(kernel(f"param p.ptr\n{label} {{\n{loop}\n}}"), growth=1) for label in ("g", "parallel")
    )
    assert "(h.u64(0) + 64)" in str(serial) and "h.u64(0) +" not in str(parallel)


def test_hoist_masks_leaves_a_dead_branch():
    before = kernel("param x.s32\nif (false) {\nf()\n}\nfor (i = 0; i < 99; i += 1) {\nuse(x < 3 && x * x < 77)\n}")
    after = PASSES["hoist-masks"](before)
    assert after is not before and after.body.stmts[0] == before.body.stmts[0]


@pytest.mark.parametrize(
    "body",
    [
        "A.s32(0) = 1\nB.s32(1) = B.s32(0)\nA.s32(0) = 2",
        "A.s32(0) = 1\nbarrier()\nA.s32(0) = 2",
        "A.s32(0) = 1\nA.s32(0) = 2, mask = x < 0",
        "A.s32(1) = A.s32(0)\nB.s32(0) = 1\nA.s32(2) = A.s32(0)",
        "use(A.s32(0))\nuse(A.s32(0))",
    ],
)
def test_an_access_that_might_be_seen_stays(body):
    before = kernel(f"param A.ptr\nparam B.ptr\nparam x.s32\n{body}")
    assert j.same(before, optimize(before, "remove-dead-accesses,reuse-loads"))


def test_the_legaliser_tags_its_temporaries():
    before = Tagger().mutate(kernel("param u.s64\nparam n.s32\nuse(s32(u))\nwhile (u / n > 3) {\nuse(n)\n}"))
    after = optimize(before, "legalize")
    assert len(list(j.statements(after))) > len(list(j.statements(before)))
    assert all(stmt.tags == ("mine // #1",) for stmt in j.statements(after))


@pytest.mark.parametrize("target", ["sm_90", "Xe2 lacks=select"])
def test_the_legaliser_refuses_a_target_that_cannot_hold_its_forms(target):
    before = kernel(f"target {target}\nparam w.s64\nuse(s32(w))")
    assert optimize(before, "legalize") is before
    with pytest.raises(j.EmitError, match="registers of at least 32 bytes"):
        j.to_text(before, "onednn")


def test_a_load_that_only_a_repeated_send_makes_is_not_the_first_of_its_kind():
    before = kernel(
        """
        param x.s32 in [0, 9]
        param A.s32[4096]
        param B.s32[4096]
        alloc r[64]
        alloc q[64]
        load.lanes.s32x1(A, 0, r, (nil))
        load.lanes.s32x1(A, 0, q[(B.s32(0) && 1) * 4], (nil))
        if (x < 5) {
          r.s32(1) = B.s32(0)
        }
        use(B.s32(0), q, r)
        """
    )
    after = optimize(before, "reuse-loads")
    j.verify(after)
    assert after is not before and j.check(before, after, compare="results")


def test_the_passes_import_only_what_the_manual_lists():
    root = Path(__file__).parent.parent
    rows = re.findall(r"^\| `(jitir[\w.]+)` \| (.*?) \|", (root / "docs/toolkit.md").read_text(), re.MULTILINE)
    listed = {(module, name) for module, names in rows for name in re.findall(r"\w+", names)}
    tools = {"jitir.passes.budget", *(module for module, _ in listed)}
    imported = {
        (node.module, alias.name)
        for file in (root / "passes").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jitir")
        if node.module in tools or not node.module.startswith("jitir.passes")  # One pass may run another.
        for alias in node.names
    }
    exported = {id(getattr(package, name)) for package in (j, j.passes) for name in package.__all__}
    assert {(m, name) for m, name in imported if id(getattr(import_module(m), name)) not in exported} <= listed
    assert all(hasattr(import_module(module), name) for module, name in listed)


def test_a_mutator_sees_every_operand_and_is_told_when_it_returns_none():
    x, seen = j.Var("x"), []

    class Watcher(j.Mutator):
        def mutate(self, node):
            seen.append(node)
            return super().mutate(node)

    class Forgetful(j.Mutator):
        def visit_imm(self, node):
            pass

    assert Watcher().mutate(x * 2 + 3) is x * 2 + 3
    assert set(seen) == {x * 2 + 3, x * 2, x, j.Imm(2), j.Imm(3)}
    with pytest.raises(TypeError, match=r"Forgetful\.visit_imm must return an expression"):
        Forgetful().mutate(x * 2 + x)
