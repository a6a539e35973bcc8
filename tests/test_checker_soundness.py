"""Pairs of kernels that look alike to a checker which confuses two buffers, or samples too few values."""

import numpy as np
import pytest
from helpers import kernel

import jitir as j
from jitir.errors import JitirError, UsageError
from jitir.ir.walk import Substituter
from jitir.prover import prove

COMPARES = ["events", "results"]
PAIR = "param A.s32[2]|threads 2, 1, 1|"
TWO = "param A.s32[64]|param B.s32[64]|"
MINE, OTHER = "s32(thread_id(0))", "s32(1 - thread_id(0))"


def lines(text):
    return kernel(text.replace("|", "\n"))


def pair(text, first, second):
    return lines(text.replace("$", first)), lines(text.replace("$", second))


def two_slm(other, size=8):
    return f"{PAIR}alloc s[{size}] slm|alloc {other}[{size}] slm|s.{MINE} = 1|{other}.{MINE} = 2|barrier()|"


NAMESAKES = f"{two_slm('s_slm')}$.{MINE} = 5|barrier()|A.{MINE} = s.{OTHER}"
OPAQUE = "@opaque[f, s32, 1](x)"

# A text, and what stands for its `$` in each kernel.
DIFFERENT = {
    "two buffers of a call": ("alloc r[64]|alloc q[64]|f(r, q)|use($.s32(0))", "r", "q"),
    "two large buffers of a call": ("alloc r[99999] slm|alloc q[99999] slm|f(r, q)|use($.s32(0))", "r", "q"),
    "two large buffers of crossed calls": (
        "alloc r[99999] slm|alloc q[99999] slm|f(r)|f(q)|f(q)|f(r)|use($.s32(0))",
        "r",
        "q",
    ),
    "two buffers at a barrier": (f"{two_slm('t')}A.{MINE} = $.{OTHER}", "s", "t"),
    "two large buffers at a barrier": (f"{two_slm('t', 99999)}A.{MINE} = $.{OTHER}", "s", "t"),
    "a store to s or s_slm": (NAMESAKES, "s", "s_slm"),
    "a load from s or s_slm": (f"{two_slm('s_slm')}A.{MINE} = $.{OTHER}", "s", "s_slm"),
    "a store to s beside s_slm": (two_slm("s_slm").replace("= 1", "= $"), "1", "9"),
    "a store to A beside A_slm": (f"{PAIR}alloc A_slm[8]|A.{MINE} = $|A_slm.{MINE} = 2|barrier()", "1", "9"),
    "a large opaque value": ("param x.s32|use($)", OPAQUE, f"min({OPAQUE}, 63)"),
    "a negative opaque value": ("param x.s32|use($)", OPAQUE, f"max({OPAQUE}, 0)"),
    "the least opaque value": ("param x.s32|use($)", OPAQUE, f"max({OPAQUE}, -2147483647)"),
    "an opaque fraction": ("param x.s32|y.f32 = @opaque[f, f32, 1](x)|use($)", "y", "f32(s32(y))"),
    "an opaque value of no input": ("y.s32 = $|use(y + 1)", "@opaque[f, s32, 1](0)", "min(@opaque[f, s32, 1](0), 63)"),
    "restrict": ("param p.ptr|param q.ptr$|use(p, q)", "", " restrict"),
    "stores that may overlap": (TWO + "$", "A.s32(0) = 1|B.s32(0) = 2", "B.s32(0) = 2|A.s32(0) = 1"),
    "a large scalar beside unused SLM": (
        "param x.s32|param A.s32[1]|$",
        "alloc s[64] slm|A.s32(0) = x",
        "A.s32(0) = min(x, 1000)",
    ),
    "memory at a call beside unused SLM": (TWO + "$f(0)|A.s32(0) = 2", "alloc s[64] slm|A.s32(0) = 1|", ""),
    "a negative zero": ("param y.f32|use($)", "y + 0.0", "y"),
    "an array that is written under another name": (
        f"{PAIR}param B.s32[2]|param C.s32[2]|t.s32 = A.{OTHER}|barrier()|B.{MINE} = 7|barrier()|C.{MINE} = $",
        f"A.{OTHER}",
        "t",
    ),
}


@pytest.mark.parametrize("compare", COMPARES)
@pytest.mark.parametrize("name", DIFFERENT)
def test_check_sees_the_difference(name, compare):
    before, after = pair(*DIFFERENT[name])
    assert j.check(before, after, compare=compare).difference
    assert j.check(before, pair(*DIFFERENT[name])[0], compare=compare)


@pytest.mark.parametrize("name", DIFFERENT)
def test_the_difference_is_not_proved_away(name):
    pytest.importorskip("z3")
    assert not prove(*pair(*DIFFERENT[name]), seconds=2, samples=0)


class _OneName(Substituter):
    def visit_alloc(self, alloc):
        new = j.Buffer("s", alloc.buffer.size, j.Space.SLM)
        self.replace(alloc.buffer, new)
        return j.Alloc(new)


def test_slm_buffers_of_one_name_are_told_apart():
    before, after = (_OneName().mutate(each) for each in pair(NAMESAKES, "s", "s_slm"))
    assert j.check(before, after).difference
    assert j.check(before, j.parse(j.to_text(before)))


def test_namesakes_survive_printing_in_onednn_style():
    before = lines("alloc s[64] slm|alloc s_slm[64] slm|f(s, s_slm)|barrier()|f(s_slm, s)")
    after = j.parse(j.to_text(before, "onednn"))
    assert j.check(before, after)
    pytest.importorskip("z3")
    assert prove(before, after)


def test_slm_in_a_branch_that_is_removed_does_not_rename_its_namesake():
    arm = "alloc s[8] slm|s.s32(0) = 1|barrier()|use(s.s32(1))"
    assert j.check(lines(f"if (false) {{|{arm}|}}|{arm}"), lines(arm))


@pytest.mark.parametrize(("first", "second"), [(" restrict", ""), (" restrict", " restrict")])
def test_restrict_may_stay_or_go(first, second):
    assert j.check(*pair("param p.ptr|param q.ptr$|use(p, q)", first, second))


@pytest.mark.parametrize("type_", ["bool", "s4x2", "u4x2", "u8", "s64x4", "hf8", "bf16x2", "tf32", "f16", "f64"])
def test_an_opaque_value_of_any_type_is_the_same_in_both_kernels(type_):
    value = f"@opaque[f, {type_}, 1]"
    assert j.check(lines(f"x.s32 = 3|use({value}(x))"), lines(f"use({value}(3))")).compared == 12


def test_an_opaque_value_may_be_an_index_or_a_bound():
    text = f"param x.s32|param A.s32[64]|for (i = 0; i < {OPAQUE}; i += 1) {{|A.s32(i) = A.s32({OPAQUE}) + $|}}"
    assert j.check(*pair(text, "1", "1")).compared == 12
    assert j.check(*pair(text, "1", "2")).difference


def test_whole_programs_get_large_opaque_values():
    text = "param x.s32|param A.s32[1]|A.s32(0) = $"
    before, after = (j.Module([each]) for each in pair(text, OPAQUE, f"min({OPAQUE}, 63)"))
    assert j.check(before, after).difference


MOVED_LOAD = TWO + "t.s32 = B.s32(0)|A.s32(0) = 1|use($)", "B.s32(0)", "t"


@pytest.mark.parametrize("whole", [False, True])
def test_one_array_given_twice_is_one_memory(whole):
    before, after = (j.Module([each]) if whole else each for each in pair(*MOVED_LOAD))
    array = np.zeros(64, np.int32)
    assert j.check(before, after, fixed={"A": array, "B": array}).difference
    assert j.check(before, after, fixed={"A": array, "B": array.copy()})
    assert not array.any()


def test_any_other_overlap_with_a_written_array_is_refused():
    array = np.zeros(65, np.int32)
    shifted = {"A": array[1:], "B": array[:-1]}
    with pytest.raises(UsageError, match="A and B share memory"):
        j.check(*pair(*MOVED_LOAD), fixed=shifted)
    promised = lines("param A.s32[64] restrict|param B.s32[64]|A.s32(0) = B.s32(1)")
    with pytest.raises(UsageError, match="A and B share memory"):
        j.check(promised, promised, fixed=dict.fromkeys("AB", array[1:]))
    assert j.check(*pair(TWO + "use($)", "A.s32(0) + B.s32(0)", "B.s32(0) + A.s32(0)"), fixed=shifted)


def test_a_header_is_only_the_address_of_a_send():
    with pytest.raises(JitirError, match="header only as its address") as raised:
        lines("param A.ptr|alloc r[64]|load.owordx4(A, r, r, (nil), @header[h](u64(A)))")
    assert raised.value.loc


@pytest.mark.parametrize("compare", COMPARES)
@pytest.mark.parametrize(("read", "written"), [(0, 1), (1, 0), (3, 0), (0, 16)])
def test_buffers_may_overlap_in_part(read, written, compare):
    load, store = f"x.s32 = A.s32({read})", f"B.s32({written}) = 77"
    first, second = lines(f"{TWO}{load}|{store}|use(x)"), lines(f"{TWO}{store}|{load}|use(x)")
    outcome = j.check(first, second, compare=compare)
    assert outcome.sample["A"] + 4 * read == outcome.sample["B"] + 4 * written
    assert j.check(first, second, compare=compare, inputs=[outcome.sample]).difference == outcome.difference


def test_restrict_buffers_never_overlap_in_a_sample_or_a_counterexample():
    head, load, store = TWO.replace("]", "] restrict"), "x.s32 = A.s32(0)", "B.s32(0) = 77"
    first, second = lines(f"{head}{load}|{store}|use(x)"), lines(f"{head}{store}|{load}|use(x)")
    assert j.check(first, second)
    pytest.importorskip("z3")
    assert prove(first, second).verdict.value == "unknown"


@pytest.mark.parametrize("compare", COMPARES)
def test_an_unused_buffer_may_be_dropped(compare):
    body = "param B.ptr|B.s32(1) = B.s32(0)|barrier()|use(B.s32(2))"
    assert j.check(lines(f"param A.ptr|{body}"), lines(body), compare=compare)


# A load goes from after so many of two barriers to after so many. After both, the other thread may be writing.
MOVES = {(0, 1): True, (1, 0): True, (2, 0): True, (0, 2): False, (1, 2): False}


@pytest.mark.parametrize("written", ["A", "B"])
def test_a_load_may_pass_a_barrier_only_away_from_what_other_threads_write(written):
    def placed(at):
        stmts = ["barrier()", "barrier()"]
        stmts.insert(at, f"x.s32 = A.{OTHER}")
        return lines(f"{TWO}threads 2, 1, 1|{'|'.join(stmts)}|{written}.s32(thread_id(0)) = x + 1")

    agrees = {(old, new): bool(j.check(placed(old), placed(new), compare="results")) for old, new in MOVES}
    assert agrees == MOVES
