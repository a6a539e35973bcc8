import pytest
from helpers import CONV, kernel

import jitir as j

x, y = j.Var("x"), j.Var("y")


class DropZero(j.Mutator):
    def visit_binary(self, node):
        node = self.generic_visit(node)
        return node.a if node.op is j.Op.ADD and node.b is j.Imm(0) else node


def test_an_unchanged_tree_is_the_same_object():
    conv = j.read(CONV)
    assert DropZero().mutate(conv) is conv


def test_only_the_path_to_a_change_is_rebuilt():
    before = kernel("param n.s32\nfor (i = 0; i < n; i += 1) {\nf(i + 0)\ng(i)\n}\nh(n)")
    after = DropZero().mutate(before)
    old, new = before.body.stmts[0].body.stmts, after.body.stmts[0].body.stmts
    assert repr(new[0]) == "f(i)"
    assert new[0].loc == old[0].loc == ("<text>", 5)
    assert new[1] is old[1]
    assert after.body.stmts[1] is before.body.stmts[1]


def test_a_statement_can_become_several_or_none():
    class Rewrite(j.Mutator):
        def visit_call(self, call):
            return j.Seq([call, call] if call.name == "twice" else [])

    assert repr(Rewrite().mutate(kernel("g {\ntwice()\nnever()\n}")).body) == "g {\n  twice()\n  twice()\n}"


def test_a_visitor_sees_each_distinct_expression_of_a_statement_once():
    class Count(j.Visitor):
        def __init__(self):
            self.ops = []

        def visit_binary(self, node):
            self.generic_visit(node)
            self.ops.append(node.op.value)

    count = Count()
    count.visit(j.Seq([j.Call("f", [(x + y) * (x + y)]), j.Call("g", [x + y])]))
    assert count.ops == ["+", "*", "+"]


def test_a_misspelt_override_is_an_error():
    with pytest.raises(TypeError, match="visit_binop matches no node"):

        class Wrong(j.Mutator):
            def visit_binop(self, node): ...


def test_substitution_is_simultaneous_and_typed():
    assert j.substitute(x - y, {x: y, y: x}) is y - x
    assert j.substitute((x + 1) * 2, {x + 1: y}) is y * 2
    assert j.substitute(x + 1, {j.Imm(1): 2}) is x + 2
    with pytest.raises(j.IRTypeError):
        j.substitute(x + 1, {x: j.Var("wide", j.s64)})


def test_free_variables():
    body = kernel(
        "param a.s32\nparam b.s32\nparam p.ptr\nc.s32 = b\nfor (i = 0; i < c; i += 1) {\np.s32(i) = 1\n}"
    ).body
    assert [symbol.name for symbol in j.free_vars(body)] == ["b", "p"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([j.Call("f", [x + 1])], "x is not defined"),
        ([j.Let(x, x + 1)], "x is not defined"),
        (
            [j.StmtGroup("g", [j.Let(x, 1), j.Call("f", [x + 1])]), j.Call("f", [x + 1])],
            "x is used outside its scope",
        ),
        ([j.For(x, 0, 2, 1, []), j.StmtGroup("g", [j.Let(y, 1), j.Call("f", [x + y])])], "x is used outside"),
        ([j.Let(x, 1), j.Let(x, 2)], "x is defined twice"),
        ([j.Launch("k", (1, 1, 1), [])], "only the host"),
    ],
)
def test_the_verifier_names_the_fault(body, cause):
    with pytest.raises(j.VerifyError, match=cause):
        j.verify(j.Kernel("k", [], body))


def test_a_clone_defines_its_own_symbols():
    conv = j.read(CONV)
    j.verify(conv.with_body(j.Seq([conv.body, j.clone(conv.body)])))
    assert j.same(conv.body, j.clone(conv.body))
