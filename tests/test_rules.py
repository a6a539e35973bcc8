"""Rules: how they are written, matched, applied and proved, and what the simplifier makes of its own."""

import random
from importlib.util import find_spec

import pytest
from helpers import kernel
from hypothesis import given, settings, strategies as st

import jitir as j
from jitir import Rule, RuleSet, fits, is_pow2, no_wrap
from jitir.generate.random_exprs import ExprMaker
from jitir.generate.rule_kernels import rule_kernel
from jitir.ir.order import postorder
from jitir.passes import Context, simplify
from jitir.rules.library import RULES
from jitir.tools.bench import simplifiers

x, y, z = j.any_ints("x y z")
c, d = j.const_ints("c d")
p, q = j.any_floats("p q")
(k,) = j.const_floats("k")

MOD_TO_MASK = Rule("mod-to-mask", x % c, x & (c - 1), is_pow2(c))
IN_RANGE = Rule("mod-in-range", x % c, x, (x >= 0) & (x < c))
CANCELS = Rule("div-cancels-mul", x * c / c, x, no_wrap)
WHOLE = Rule("whole-periods", x % c, 0, (x % c).eq(0))
PARAMS = """
param n.s32 in [-1000, 1000]\nparam m.s32 in [-1000, 1000]\nparam i.s32 in [1, 1000]\nparam t.s32 in [0, 3]
param any.s32\nparam u.u32\nparam wide.s64\nparam even.s32 in [0, 96] align 8\nparam f.f32\nparam h.f16\nparam A.ptr
"""
needs_z3 = pytest.mark.skipif(not find_spec("z3"), reason="the prover needs the extra `prove`")


def using(text):
    return kernel(PARAMS + (text if "use(" in text else f"use({text})"))


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        (MOD_TO_MASK, "any % 8 + any % 6", "(any && 7) + any % 6"),
        (MOD_TO_MASK, "u % 16", "u && 15_u32"),
        (MOD_TO_MASK, "wide % 4", "wide && 3_s64"),
        (MOD_TO_MASK, "(bcast4(n) + (0, 1, 2, 3)) % bcast4(8)", "(bcast4(n) + (0, 1, 2, 3)) && bcast4(7)"),
        (MOD_TO_MASK, "bcast4(n) % (2, 2, 4, 4)", None),
        (MOD_TO_MASK, "A.s32(0) % 8", "A.s32(0) && 7"),
        (CANCELS, "3 * n / 3", "n"),
        (CANCELS, "n * 3 / 4", None),
        (CANCELS, "any * 3 / 3", None),
        (CANCELS, "s64(any) * 3 / 3", "s64(any)"),
        (IN_RANGE, "t % 4 + t % 3", "t + t % 3"),
        (
            IN_RANGE,
            "if (i < 8) {\nuse(i % 8)\n} else {\nuse(i % 8)\n}",
            "if (i < 8) {\nuse(i)\n} else {\nuse(i % 8)\n}",
        ),
        (WHOLE, "r.s32 = even + 4\nuse(r % 4, r % 8)", "r.s32 = even + 4\nuse(0, r % 8)"),
        (
            Rule("min-decided", j.minimum(x, y), x, x < y),
            "for (a = 0; a < n; a += 1) {\nuse(min(n, a), min(m, a))\n}",
            "for (a = 0; a < n; a += 1) {\nuse(a, min(m, a))\n}",
        ),
        (Rule("select-as-min", j.select(x < y, x, y), j.minimum(x, y)), "n > m ? m : n", "min(m, n)"),
        (Rule("twice", p * k, p + p, k.eq(2.0)), "2.0 * f, f * 3.0, h * 2.0_f16", "f + f, f * 3.0, h + h"),
        (Rule("shift", x / c, x >> 2, c.eq(4), types=[j.u32]), "u / 4, n / 4", "u >> 2_u32, n / 4"),
        (Rule("cancel", x + y - y, x), "(n + (m + 1 - 1)) - m", "n"),
    ],
)
def test_a_rule_fires_where_it_matches_and_its_condition_is_known(rule, before, after):
    given, context = using(before), Context()
    result = RuleSet("mine", [rule])(given, context)
    assert j.same(result, using(after or before)), result
    assert {remark.subject for remark in context.remarks} == ({rule.name} if after else set())
    assert j.check(given, result, count=4)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([Rule("out", x * 2, x + x), Rule("back", x + x, x * 2)], r"rewrite \(n \* 2\) in a cycle: out, back"),
        ([Rule("swap", x * y, y * x)], "in a cycle: swap"),
        ([Rule("nest", x * c, x * c + 0)], "in a cycle: nest"),
        ([Rule("grow", x * c, x * (c + 1) - x)], "never finish rewriting .*: grow"),
    ],
)
def test_rules_that_never_end_are_named(rules, message):
    with pytest.raises(j.UsageError, match=message):
        RuleSet("mine", rules)(using("n * 2"))


def test_a_chain_of_rewrites_may_be_deeper_than_the_stack():
    total = n = j.Var("n")
    for _ in range(3000):
        total = ~~total
    deep = j.Kernel("deep", [n], [j.Call("use", [total])])
    assert RuleSet("mine", [Rule("twice", ~~x, x)])(deep).body.stmts[0].args == (n,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rule("r", x, x), "needs an operator"),
        (lambda: Rule("r", x == y, True), r"a\.eq\(b\)"),
        (lambda: Rule("r", x + y, z), "z is not in the pattern"),
        (lambda: Rule("r", x + y, x, c > 0), "c is not in the pattern"),
        (lambda: Rule("r", x < y, x), "the pattern is bool, but the result is s32"),
        (lambda: Rule("r", x + y, x, lambda m: True), "a condition is a mask"),
        (lambda: Rule("r", x + y, j.MAX), "belong in the condition"),
        (lambda: Rule("r", p * k, p, (k * k).eq(1.0)), "compares of floats"),
        (lambda: Rule("r", j.broadcast(x, 4) + y, y), "not an operation on one lane"),
        (lambda: Rule("r", x + y, x, types=[j.u8]), "its types must be among"),
        (lambda: RuleSet("s", [CANCELS, CANCELS]), "two rules are named div-cancels-mul"),
        (lambda: RuleSet("s", [x + y]), "is not a RuleSet, a Rule or a list"),
    ],
)
def test_a_bad_rule_is_refused(make, message):
    with pytest.raises(j.JitirError, match=message):
        make()


def test_rules_join_simplify_and_the_default_pipeline():
    mine = RuleSet("mine", [Rule("times-one", p * 1.0, p), Rule("low-bit", x * x & 1, x & 1)])
    before = using("f * 1.0, ((n * n) && 1) + 0")
    assert j.same(simplify(before, rules=mine), using("f, n % 2"))
    assert not j.same(simplify(before), using("f, n % 2"))
    assert "(n * n)" not in str(j.passes.optimize(before, [mine, "default"]))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("min(n + m, i + m)", "m + min(n, i)"),
        ("any / 8 * 8 + any % 8", "any"),
        ("n / 128 * 128 + n / 64 % 2 * 64 + n % 64", "n"),
        ("n / i * i + n % i", "n"),
        ("wide / 3 * 3 + wide % 3", "wide"),
        ("n / 8 * 4 + n % 8 / 2", "n / 2"),
        ("n % 32 / 4 % 2", "n / 4 % 2"),
        ("min(min(n, m) + 2, n)", "min(m + 2, n)"),
        ("min(n + 1, m) - min(n, m - 1)", "1"),
        ("min((n + 7) / 8 * 8, n)", "n"),
        ("(n * 4 + t) / 12", "n / 3"),
        ("max(n == -1 ? 1 : n, 6)", "max(n, 6)"),
        ("n != m ? n : m", "n"),
        ("n < m || -(n < m)", "true"),
        ("n < m || n == m", "n <= m"),
        ("any <= max(any, m)", "true"),
        ("(i + 1) * 64 % ((i + 1) * 31)", "i * 2 + 2"),
        ("n * 4 + t < 64", "n < 16"),
        ("bcast4(n * 4) + (0, 1, 2, 3) < bcast4(64)", "bcast4(n) < bcast4(16)"),
        ("n / 3 / 4", "n / 12"),
        ("(i - i % 3) / 3", "i / 3"),
        ("(any ^ n) ^ any", "n"),
        ("q.s32 = n / 8\nr.s32 = n % 8\nuse(q * 8 + r)", "n"),
        # These would be wrong where a sum wraps.
        ("min(any + m, i + m)", None),
        ("(any * 4 + t) / 12", None),
        ("any * 4 + t < 64", None),
        ("min(any + 1, any)", None),
    ],
)
def test_simplify_covers_each_kind(before, after):
    result = simplify(using(before))
    assert j.same(result, using(after or before)), result


@pytest.mark.parametrize(
    "text",
    [
        # The condition of a select says nothing about other lanes, and all of its arms are evaluated.
        "v.s32x4 = bcast4(t) + (-3, -1, 1, 3)\nuse(v < bcast4(0) ? shuffle(min(v, bcast4(0)); 3, 2, 1, 0) : v)",
        "v.s32x4 = bcast4(t) + (-3, -1, 1, 3)\nuse(v < bcast4(0) ? bcast4(s32(u16(v < bcast4(0)))) : v)",
        "t > 0 ? n / max(t, 1) : 0",
        "t != 0 && n / max(t, 1) < 5",
        "(t < 2 ? min(t, 1) : 7) + min(t, 1) < 9",
    ],
)
def test_a_guard_holds_only_where_it_guards(text):
    before = using(text)
    assert j.check(before, simplify(before), count=30)


def test_no_rule_touches_a_division_that_onednn_rounds_its_own_way():
    before = j.parse("n.s32 = (nil)\nuse(n / 3 / 4, n % 3 + n / 3 * 3, n / 4 / 2)")
    assert list(map(repr, simplify(before).body.stmts[0].args)) == [
        "((n / 3) / 4)",
        "((n % 3) + ((n / 3) * 3))",
        "(n / 8)",
    ]


@settings(max_examples=300)
@given(seed=st.integers(0, 2**32))
def test_simplify_keeps_what_is_drawn_from_its_rules(seed):
    before = rule_kernel(RULES, ExprMaker(random.Random(seed).randrange))
    after = simplify(before)
    assert not j.check(before, after, count=6).difference
    assert j.overhead(after) <= j.overhead(before)


def test_each_rule_fires_and_holds_back_on_kernels_that_are_drawn_from_it():
    maker = ExprMaker(random.Random(0).randrange)
    for rule in RULES:
        as_pass, outcomes = RuleSet("one", [rule]), set()
        wanted = {True, not rule.when.children}
        for _ in range(400):
            drawn = rule_kernel([rule], maker)
            try:
                outcomes.add(as_pass(drawn) is not drawn)
            except j.UsageError:  # Applied without regard to cost, some rules undo themselves.
                outcomes.add(True)
            if outcomes >= wanted:
                break
        assert outcomes >= wanted, rule.name


def test_the_comparison_with_peers_runs(capsys):
    simplifiers.main(["--count", "40"])
    assert "jitir: shrinks" in capsys.readouterr().out
    expr, inputs = simplifiers.random_expression(0)
    assert not simplifiers.agree(expr, ~expr, inputs)


@needs_z3
def test_all_of_the_simplifiers_rules_are_proved(cli):
    status, out, _ = cli("rules", "--prove")
    assert (status, out.splitlines()[-1]) == (0, f"{len(RULES)} proved, 0 refuted, 0 unknown")


ALL, REALS = "s32, u32, s64, u64", "f16, bf16, f32, f64"


@needs_z3
@pytest.mark.parametrize(
    ("rule", "verdicts"),
    [
        (CANCELS, f"proved for {ALL}"),
        (MOD_TO_MASK, f"proved for {ALL}"),
        (Rule("r", x * c / c, x), f"refuted for {ALL}"),
        (Rule("r", x / c / d, x / (c * d), (c > 0) & (d > 0)), f"refuted for {ALL}"),
        (Rule("r", x / c / d, x / (c * d), (c > 0) & (d > 0) & fits(c * d)), f"proved for {ALL}"),
        (Rule("r", (x * c + y) % d, y % d, (c % d).eq(0), types=[j.u32]), "refuted for u32"),
        (Rule("r", j.maximum(x, 0), x), "proved for u32, u64; refuted for s32, s64"),
        (Rule("r", j.maximum(x, -1), x, x >= 0), "proved for s32, s64; refuted for u32, u64"),
        (Rule("r", j.minimum(x, j.select(y < 0, x + 1, x)), x), "proved for u32, u64; refuted for s32, s64"),
        (
            Rule("r", j.Cast(j.s64, x + y), j.Cast(j.s64, x) + j.Cast(j.s64, y)),
            "proved for s64, u64; refuted for s32, u32",
        ),
        (Rule("r", (x * 7).eq(1234567), False), f"refuted for {ALL}"),
        (Rule("r", x * y * 0, x / y * 0), f"refuted for {ALL}"),
        (Rule("r", x + c, x, c.eq(0) | (1 / (c - c)).eq(0)), f"proved for {ALL}"),
        (Rule("r", p + 0.0, p), f"refuted for {REALS}"),
        (Rule("r", p + -0.0, p), f"proved for {REALS}"),
        (Rule("r", ~(p < q), p >= q), f"refuted for {REALS}"),
        (Rule("r", j.minimum(p, q), j.minimum(q, p)), f"proved for {REALS}"),
        (Rule("r", p * k, -p, k.eq(-1.0), types=[j.f16]), "proved for f16"),
    ],
)
def test_a_rule_is_proved_or_refuted_type_by_type(rule, verdicts):
    from jitir.prover.rules import prove_rule

    proof = prove_rule(rule)
    assert str(proof).partition("\n")[0] == verdicts
    assert bool(proof) == ("refuted" not in verdicts) == ("the pattern gives" not in proof.counterexample)


@needs_z3
@pytest.mark.parametrize("type_", [j.s32, j.u32, j.s64, j.f16, j.bf16, j.f32])
def test_the_formulas_agree_with_the_interpreter(type_):
    import z3

    from jitir.prover.formulas import Bits, Integers
    from jitir.prover.rules import evaluated

    a, b = j.Var("a", type_), j.Var("b", type_)
    exprs = [
        a + b,
        a - b,
        a * b,
        a / b,
        -a,
        j.minimum(a, b),
        j.maximum(a, b),
        a < b,
        a <= b,
        a > b,
        a >= b,
        a.eq(b),
        a.ne(b),
    ]
    numbers = [0.0, -0.0, 1.5, -7.0, 60000.0, float("inf"), float("nan")]
    if type_.is_int:
        exprs += [a % b, j.div_up(a, b), a << b, a >> b, a & b, a ^ b, j.Cast(j.s16, a), j.Cast(j.u64, a)]
        numbers = [type_.wrap(number) for number in (1, 3, -1, -7, 33, type_.hi, type_.lo or 1 << 31)]
    others = [j.Cast(j.bf16, a), j.Cast(j.f64, a), j.Cast(j.s32, a), j.Cast(j.u8, a)]
    others += [j.fma(a, b, a), j.sqrt(a), j.rint(a), j.floor(a), j.abs(a)] if type_.is_float else []
    rng = random.Random(0)
    for expr in exprs + others:
        for _ in range(4):
            values = {var: j.Imm(rng.choice(numbers), type_) for var in (a, b)}
            fixed, result = j.substitute(expr, values), j.Var("result", expr.type)
            has_floats = any(node.type.is_float for node in postorder([expr]))
            for formula in [Bits(j.Imm(True))] + ([] if has_floats else [Integers(j.Imm(True), wraps=True)]):
                solver = z3.SimpleSolver()
                solver.add(formula.value(result) == formula.value(fixed), *formula.facts)
                assert solver.check() == z3.sat
                found = formula.constant(solver.model(), result)
                assert evaluated(found, {}) == evaluated(expr, values), (expr, values)


@needs_z3
def test_the_exit_status_tells_the_worst_verdict(cli, tmp_path, monkeypatch):
    (tmp_path / "status_rules.py").write_text(
        "import jitir as j\n(p,) = j.any_floats('p')\n"
        "right = j.Rule('right', -(-p), p)\nwrong = j.Rule('wrong', p * 0.0, 0.0)\n"
        "opaque = j.Rule('opaque', j.cos(-p), j.cos(p))\nboth = [opaque, wrong]\nnone = []\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    names = ("right", "wrong", "opaque", "both", "none", "j", "missing")
    assert [cli("rules", f"status_rules:{name}", "--prove")[0] for name in names] == [0, 1, 3, 1, 2, 2, 2]
    assert cli("rules", "status_rules:right")[:2] == (0, "right: --p -> p\n")


def retyped(seed):
    """An index expression, or two of them joined, over inputs of other types, widths and lanes that may wrap."""
    rng = random.Random(seed)
    expr, inputs = simplifiers.random_expression(seed)
    types = rng.choice([[j.s32], [j.s32], [j.u32], [j.s64], [j.u64], [j.s32, j.s64, j.u8, j.s16, j.u32]])
    params, new, lets, lanes = [], {}, [], rng.choice([1, 1, 4])
    for var, (lo, hi) in inputs.items():
        type_ = rng.choice(types)
        tame = max(lo, type_.lo), min(hi, type_.hi)
        bounds = rng.choice([tame, tame, tame, None, (type_.hi - 9, type_.hi), (type_.hi // 4 - 5, type_.hi // 4 + 5)])
        params.append(j.Param(j.Var(var.name, type_), bounds))
        new[var] = params[-1].symbol
        new[var] += j.vector(rng.choices(range(4), k=lanes)) if lanes > 1 and rng.random() < 0.5 else 0
    for node in postorder([expr], inputs):
        made = node.with_children([new[child] for child in node.children])
        if node.children and rng.random() < 0.15:
            lets.append(j.Let(j.Var(f"v{len(lets)}", made.type), made))
            made = lets[-1].var
        elif made.type.lanes > 1 and rng.random() < 0.1:
            made = j.Shuffle([made], [1, 2, 3, 0])
        new[node] = made
    result, tests = new[expr], [each for each in new.values() if each.type is j.bool_]
    if tests and result.type.is_bool:
        result = rng.choice([result & rng.choice(tests), result | ~rng.choice(tests)])
    use = j.Call("use", [result])
    return j.Kernel("k", params, [*lets, j.If(rng.choice(tests), [use], [use]) if tests else use])


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_simplify_keeps_index_expressions_that_may_wrap(seed):
    before = retyped(seed)
    assert not j.check(before, simplify(before), count=8).difference


def test_no_wrap_looks_into_a_mad():
    rule = Rule("mad-over-factor", j.mad(y, x, c) / c, x + y / c, no_wrap, types=j.s32)
    before = kernel(f"{PARAMS}\nuse(mad(n, m, 3) / 3)")
    after = RuleSet("mine", [rule])(before)
    assert "use((m + (n / 3)))" in str(after) and j.check(before, after)


def test_no_wrap_refuses_what_it_cannot_look_into():
    with pytest.raises(j.JitirError, match="no_wrap cannot look into"):
        Rule("opaque", j.opaque("f", j.s32, x) * c / c, j.opaque("f", j.s32, x), no_wrap)
