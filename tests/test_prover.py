"""A false proof is the worst fault there is, so most of these try to get one."""

import random

import attrs
import pytest
from helpers import CONV, kernel

import jitir as j
from jitir.generate.random_exprs import INT_TYPES, ExprMaker
from jitir.interp.program import Program
from jitir.interp.samples import named_inputs, realised, samples
from jitir.ir import intrinsics
from jitir.ir.floats import float_to_bits
from jitir.ir.kernel import Module
from jitir.ir.ops import BITWISE
from jitir.ir.order import postorder
from jitir.passes import optimize
from jitir.prover.proof import Verdict, prove
from jitir.testing import KernelMaker, assert_equivalent
from jitir.tools.fuzz.mutations import mutated

pytest.importorskip("z3", reason="the prover needs the extra `prove`")

from jitir.prover.encodings import BitVectors, Integers
from jitir.prover.machine import Evaluator
from jitir.prover.terms import all_of, constant, equal, negated, unknown

HEAD = "param out.ptr\nparam x.s32\nparam n.s32 in [0, 5]\nalloc d[64]\nalloc h[64]\nalloc slm[64]\n"


def verdict(first, second, head=HEAD, **options):
    return prove(kernel(head + first), kernel(head + second), samples=0, **options)


def corner(type_, rng):
    return type_.wrap(
        rng.choice((0, 1, -1, 2, 31, 32, 33, type_.lo, type_.hi, rng.getrandbits(64), rng.getrandbits(7)))
    )


def assert_encoded_as_interpreted(expr, variables, rng):
    """The inputs stay unknowns, which facts pin down, so that the solver's own arithmetic is what is tested."""
    program = Program(j.Kernel("k", variables, []))
    terms, needs = {var: (unknown(var.type.lo, var.type.hi),) for var in variables}, []
    lanes = Evaluator(terms, needs.append)(expr)
    binaries = [node for node in postorder([expr]) if isinstance(node, j.Binary) and node.type.is_int]
    on_bits = any(node.op in BITWISE and not node.b.is_const for node in binaries)  # Too slow over integers.
    for encoding in (BitVectors(),) if on_bits else (Integers(), BitVectors()):
        values = {var.name: corner(var.type, rng) for var in variables}
        pins = [equal(terms[var][0], constant(values[var.name])) for var in variables]
        try:
            value = program.evaluate(expr, realised(program, values, named_inputs(program.kernel)))
            wanted = value.tolist() if value.ndim else [value.item()] * len(lanes)
            claim = all_of([*needs, *(equal(lane, constant(int(number))) for lane, number in zip(lanes, wanted))])
            assert all(lane.lo <= number <= lane.hi for lane, number in zip(lanes, wanted)), (expr, values)
        except j.RunError:
            claim = negated(all_of(needs))
        assert encoding.solve([*pins, claim], 20)[1] is not None, (expr, values)
        assert encoding.solve([*pins, negated(claim)], 20) == (True, None), (expr, values)


@pytest.mark.parametrize("op", [op for op in j.Op if op not in (j.Op.NEG, j.Op.MAD, j.Op.ADD3)], ids=lambda op: op.name)
def test_each_operator_is_encoded_as_it_is_interpreted(op):
    rng = random.Random(op.name)
    for _ in range(3):
        a, b = (j.Var(name, rng.choice(INT_TYPES)) for name in "ab")
        assert_encoded_as_interpreted(j.Binary(op, a, b), [a, b], rng)
        assert_encoded_as_interpreted(j.Binary(op, a, j.Imm(corner(b.type, rng), b.type)), [a], rng)


@pytest.mark.parametrize("seed", range(30))
def test_expressions_are_encoded_as_they_are_interpreted(seed):
    rng = random.Random(seed)
    maker = ExprMaker(rng.randrange)
    variables = [j.Var(name, rng.choice(INT_TYPES)) for name in "ab"]
    maker.values += variables
    assert_encoded_as_interpreted(maker.integer(1) if seed % 3 else maker.mask(8, 0), variables, rng)


@pytest.mark.parametrize("to", [j.f16, j.bf16, j.f32, j.f64])
def test_constants_convert_to_floats_as_they_are_interpreted(to):
    program = Program(j.Kernel("k", [], []))
    for number in (0, -0.0, 0.1, 2049, 65520, 16777217, 2**40 + 2**32 + 1, 1e-8, 3.4e38, float("inf")):
        for source in (j.Imm(number), j.Imm(float(number), j.f64), j.Imm(1 + 2**-8 + 2**-30, j.f64)):
            (bits,) = Evaluator({}, print)(j.Cast(to, source))
            assert bits == constant(float_to_bits(float(program.evaluate(j.Cast(to, source), {})), to)), source


def test_the_verdict_on_mutated_kernels_agrees_with_the_interpreter():
    rng, verdicts = random.Random(0), []
    for _ in range(60):
        before = KernelMaker(rng.randrange, 4).kernel()
        after = mutated(Module([optimize(before)]), rng).kernels[0]
        verdicts.append(prove(before, after, samples=0, seconds=0.5).verdict)
        if verdicts[-1] is Verdict.PROVED:
            assert not j.check(before, after, count=20).difference
    assert min(verdicts.count(Verdict.PROVED), verdicts.count(Verdict.REFUTED)) >= 10


def test_no_input_that_the_interpreter_runs_is_left_out():
    """The prover skips the inputs on which it thinks that the first kernel has an error."""
    rng = random.Random(0)
    for number in range(30):
        before = KernelMaker(rng.randrange, 3, extra=[KernelMaker.own_send] * (number % 2)).kernel()
        *_, sample = samples(Program(before), 1 + number % 5, number)
        marker = j.Call("here")
        for var in before.scalars:
            marker = j.If(var.eq(j.Imm(sample[var.name], var.type)), marker)
        after = before.with_body(j.Seq([before.body, marker]))
        if j.check(before, after, inputs=[sample]).difference:
            proof = prove(before, after, samples=0, seconds=0.5)
            assert not proof and "error on every input" not in proof.reason, f"{sample}\n{before}"


def test_a_difference_on_one_value_of_32_bits_is_found_where_sampling_misses_it(cli, tmp_path):
    for name, body in (("a", "use(x * 3)"), ("b", "use(x * 40503 + 7 == 1234567891 ? 0 : x * 3)")):
        (tmp_path / name).write_text(j.to_text(kernel(f"param x.s32\n{body}")))
    assert cli("check", tmp_path / "a", tmp_path / "b", "--samples", 1000)[0] == 0
    status, out, _ = cli("prove", tmp_path / "a", tmp_path / "b")
    assert status == 1 and out.startswith("refuted")
    assert f"x={j.s32.wrap((1234567891 - 7) * pow(40503, -1, 1 << 32))}" in out


SEND = "load.owordx2(out, h, d, {})"
OWN = "d.s32(0) = 1\nload.lanes.s32x2(out, (0, {}), d, x != 77777)\nuse(d)"
ATOMIC = "d.s32(0) = x\natomic_add.lanes.s32x2(out, (0, 8), d, x == 54321)\n"
BEFORE_VIEW = (
    "alloc s[64] slm of s32\nview v.s32 = s[4] sizes (8)\nh.s32(0) = n * 4 - 4\nload.lanes.s32(v, h, d, (nil))"
)
DIFFERENT = {
    "a rare trip": ("for (i = 0; i < n; i += 1) {\nuse(i)\n}", "for (i = 0; i < min(n, 4); i += 1) {\nuse(i)\n}"),
    "one more event": ("use(1)", "use(1)\nif (x == 99999) {\nuse(1)\n}"),
    "one event fewer": ("use(1)\nif (x == 99999) {\nuse(1)\n}", "use(1)"),
    "order": ("f(x)\ng(x)", "g(x)\nf(x)"),
    "a suffix": ("f(d) {Atomic}", "f(d)"),
    "a new error": ("use(0)", "use(0 / (x - 77777))"),
    "an error that nothing uses": ("use(0)", "unused.s32 = 1 / (x - 77777)\nuse(0)"),
    "out of bounds": ("use(0)", "use(d[n * 13].s32<4> * 0)"),
    "a compare that lacks its cast": ("use(u32(x) < 5_u32)", "use(x < 5_u32)"),
    "a wrap": ("use(s64(x + 1))", "use(s64(x) + 1)"),
    "a lost carry": (
        f"h.u64(0) = u64(out) + 64\n{SEND.format('true')}",
        f"h.u64(0) = u64(out)\nh.u32(0) = h.u32(0) + 64\n{SEND.format('true')}",
    ),
    "one lane": (SEND.format("bcast4(x) + (0, 1, 2, 3) != bcast4(54321)"), SEND.format("true")),
    "a fill": (SEND.format("x != 54321"), "if (x != 54321) {\n" + SEND.format("true") + "\n}"),
    "the address of a lane": (OWN.format("x"), OWN.format("x == 54321 ? 0 : x")),
    "a fill with no lanes": (OWN.format(0), OWN.format(0).replace("s32x2(", "s32x2.nofill(")),
    "an atomic": (ATOMIC + "use(out.s32(0))", "old.s32 = out.s32(0)\n" + ATOMIC + "use(old)"),
    "an offset before a view": (BEFORE_VIEW, BEFORE_VIEW + "\nif (n == 0) {\nuse(1)\n}"),
    "a byte of data": ("d.s32(3) = x\nuse(d)", "d.s32(3) = x == 54321 ? x + 256 : x\nuse(d)"),
    "data at a computed place": ("d[n * 4].s32<4> = 1\nuse(d)", "d[min(n, 4) * 4].s32<4> = 1\nuse(d)"),
    "memory contents": ("use(out.s32(0))", "use(out.s32(0) == 54321 ? 0 : out.s32(0))"),
    "an overlapping store": (
        "out[x].s32<4> = 1\nuse(out.s32(999))",
        "old.s32 = out.s32(999)\nout[x].s32<4> = 1\nuse(old)",
    ),
    "a load across a call": ("f(d)\nuse(d.s32(0))", "old.s32 = d.s32(0)\nf(d)\nuse(old)"),
    "a load across a barrier": ("barrier()\nuse(slm.s32(0))", "old.s32 = slm.s32(0)\nbarrier()\nuse(old)"),
    "a case": (
        "switch (x) {\ncase 54321 {\nuse(1)\n}\ndefault {\n}\n}",
        "switch (x) {\ncase 54322 {\nuse(1)\n}\ndefault {\n}\n}",
    ),
}
SAME = {
    "a removed error": ("use(0 / x)", "use(0)"),
    "a disabled address": (
        "h.u64(0) = u64(x)\nstore.owordx2(out, h, d, x == 0)",
        "h.u64(0) = 0\nstore.owordx2(out, h, d, x == 0)",
    ),
    "a mask and a branch": ("store.owordx2(out, h, d, x > 9)", "if (x > 9) {\nstore.owordx2(out, h, d, true)\n}"),
    "a symbolic divisor": ("use(x / (n + 1) * (n + 1) + x % (n + 1))", "use(x)"),
    "bits": ("use((x ^ n) && n)", "use(n - (x && n))"),
    "a counter in a buffer": (
        "h.s32(0) = 0\nfor (i = 0; i < n; i += 1) {\nh.s32(0) = h.s32(0) + x\n}\nuse(h.s32(0))",
        "use(n * x)",
    ),
}


@pytest.mark.parametrize("name", DIFFERENT)
def test_a_difference_is_refuted_with_inputs_that_the_interpreter_confirms(name):
    proof = verdict(*DIFFERENT[name])
    assert proof.verdict is Verdict.REFUTED, proof
    assert j.check(*(kernel(HEAD + body) for body in DIFFERENT[name]), inputs=[proof.sample]).difference


@pytest.mark.parametrize("name", SAME)
def test_other_ways_to_the_same_events_are_proved(name):
    assert verdict(*SAME[name])


def test_a_call_with_a_meaning_must_keep_its_types_and_extents(monkeypatch):
    monkeypatch.setitem(
        intrinsics._REGISTERED, (j.Intrinsic, "known"), j.Intrinsic("known", run=lambda thread, *args: None)
    )
    view = "param a.f32[9]\nview v.f32 = a[0] sizes ({})\nknown(v)"
    assert not verdict("known(n)", "known(s64(n))")
    assert not verdict(view.format(4), view.format(5), head="")
    assert verdict(view.format(4), view.format("2 + 2"), head="")


def test_another_launch_is_a_difference():
    def launched(threads, grid):
        return kernel(f"param n.s32 in [1, 99999]\nthreads {threads}, 1, 1\ngrid {grid}, 1, 1\nuse(group_id(0))")

    before = launched(8, "n")
    assert prove(before, launched(8, "n + 0"))
    for after in (launched(4, "n"), launched(8, "n == 54321 ? 1 : n")):
        assert prove(before, after, samples=0).verdict is Verdict.REFUTED
    assert prove(before, attrs.evolve(before, threads=(1, 1, 1), grid=())).verdict is Verdict.REFUTED


def test_what_cannot_be_settled_is_unknown():
    endless = "for (i = 0; i < x; i += 1) {{\nuse({})\n}}"
    assert "out of time" in verdict(endless.format("i"), endless.format("i == 9999999 ? 0 : i"), seconds=0.3).reason
    assert verdict("use(f32(x) * 2.0)", "use(f32(x) + f32(x))").verdict is Verdict.UNKNOWN
    assert "error on every input" in verdict("use(1 / (n / 9))", "use(5)").reason


def test_a_huge_loop_or_expression_ends_at_the_time_limit():
    huge = "for (i = 0; i < 2147483647; i += 1) {{\n{}\n}}\nuse(x)"
    for first, second in [
        (huge.format("use(i * x)"), huge.format("use(i == 2000000000 ? 0 : x * i)")),
        ("use(x)", huge.format("if (i == 2000000000) {\nuse(i)\n}")),  # The interpreter's step limit refutes nothing.
        (f"use({'(' * 20_000}x{' * x + 1)' * 20_000})",) * 2,
    ]:
        assert "out of time" in prove(kernel(HEAD + first), kernel(HEAD + second), seconds=0.2, samples=1).reason


def test_a_solver_that_runs_out_of_time_proves_nothing(cli, tmp_path):
    """Only the two 31-bit factors of this number tell the kernels apart."""
    head = "param a.u64 in [2, 4294967295]\nparam b.u64 in [2, 4294967295]\n"
    for name, body in (("a", "use(false)"), ("b", f"use(a * b == {1610612741 * 2038074743})")):
        (tmp_path / name).write_text(j.to_text(kernel(head + body)))
    status, out, _ = cli("prove", tmp_path / "a", tmp_path / "b", "--seconds", 0.5)
    assert (status, out.partition(" after")[0]) == (3, "unknown: out of time")


def test_long_and_deep_kernels_are_proved():
    lets = "param v0.s32\n" + "".join(f"v{k + 1}.s32 = v{k} + 1\n" for k in range(3000))
    assert prove(kernel(lets + "use(v3000)"), kernel("param v0.s32\nuse(v0 + 3000)"))
    x = total = j.Var("x", j.s64)
    for _ in range(60):
        total = total + total
    assert_equivalent(*(j.Kernel("k", [x], [j.Call("use", [value])]) for value in (total, x << 60)), proof=True)


def test_opt_writes_only_what_it_has_proved(cli, tmp_path, monkeypatch):
    status, _, err = cli("opt", CONV, "--prove", "-o", tmp_path / "good.jir")
    assert status == 0 and "proved" in err and (tmp_path / "good.jir").exists()
    (tmp_path / "drops.py").write_text("import jitir\ndef all_of_it(kernel):\n    return kernel.with_body(jitir.Seq())")
    monkeypatch.syspath_prepend(tmp_path)
    assert cli("opt", CONV, "--prove", "--passes", "drops:all_of_it", "-o", tmp_path / "bad.jir")[0] == 1
    assert not (tmp_path / "bad.jir").exists()


def test_a_missing_solver_names_the_extra(cli, monkeypatch):
    monkeypatch.setattr("jitir.prover.proof.find_spec", lambda name: None)
    status, _, err = cli("prove", CONV, CONV)
    assert status == 2 and "pip install -e '.[prove]'" in err


@pytest.mark.parametrize("name", ["xehpc-fwd-f32-mobilenet_dw", "xehpg-bwd_d-f32-mobilenet_dw"])
def test_optimised_onednn_kernels_are_proved_and_their_mutants_are_not(corpus, name):
    before = j.read(corpus / name / "final.ir")
    after, rng, refuted = optimize(before), random.Random(name), 0
    assert prove(before, after)
    for _ in range(6):
        mutant = mutated(Module([after]), rng).kernels[0]
        proof = prove(before, mutant, samples=0, seconds=5)
        assert not (proof and j.check(before, mutant).difference)
        refuted += proof.verdict is Verdict.REFUTED
    assert refuted >= 3


@pytest.mark.parametrize("start", ["0", "1263225675"], ids=["zero", "the interpreter's junk"])
def test_nothing_is_proved_from_what_a_fresh_alloc_holds(start):
    assert not verdict(f"d.s32(0) = {start}\nuse(d.s32(0) + x)", "use(d.s32(0) + x)")
    assert verdict("use(d.s32(0) + x)", "use(x + d.s32(0))")


def test_a_buffer_that_printing_renames_is_proved_the_same():
    before = kernel("alloc b[64]\nfill(b)\nfor (i = 0; i < 2; i += 1) {\nalloc b[64]\nwork(b, i)\n}\nfinish(b)")
    text = j.to_text(optimize(before))
    assert "b_1" in text
    assert prove(before, j.parse(text))
