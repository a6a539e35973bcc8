import re

import pytest
from helpers import CONV, ROOT, kernel, value_of
from hypothesis import given

import jitir as j
from jitir.testing import kernels

ONEDNN = """Exec config:   XeHPG, stepping: 8, EUs: 512, SIMD: 8, regs: 256
Problem:       mb1
=== After optimize_peephole
alloc slm[64](mem_usage: 0)
id.u16 = (nil)
alloc src[0](mem_usage: 0)
t.s32 = s32((id / 8))
alloc h[32]
h.u64(0) = ((t * -64) + u64(src))
load.owordx4(src, h, h[16], bool(u16((t < 3))), (nil), (nil), (nil)) {$6}

relations:
\tid: (id >= 0), (id <= 31)
\tt: (t >= 0), (t <= 1)
modulus_info: (empty)
"""


@given(kernels())
def test_jitir_style_round_trips(before):
    text = j.to_text(before)
    assert j.same(before, j.parse(text))
    assert j.to_text(j.parse(text)) == text


@given(kernels())
def test_onednn_style_keeps_the_meaning_or_refuses(before):
    try:
        text = j.to_text(before, "onednn")
    except j.EmitError as error:
        assert re.search("cannot express|knows no other form|bytes of registers|oneDNN needs select", str(error))
    else:
        assert not j.check(before, j.parse(text), count=4).difference


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "formats").glob("version*.jir")), ids=lambda path: path.stem)
def test_each_format_version_opens_whole(path):
    assert j.to_text(j.read_module(path)).splitlines()[1:] == path.read_text().splitlines()[1:]


def test_onednn_text_gives_inputs_target_and_spaces():
    parsed = j.parse(ONEDNN)
    assert [(p.symbol.name, p.range) for p in parsed.params] == [("id", (0, 31)), ("src", None)]
    assert (parsed.target.name, parsed.target.budget) == ("XeHPG", 240 * 32)
    assert parsed.body.stmts[0].buffer.space is j.Space.SLM
    assert j.Ranges.of_kernel(parsed).of(parsed.body.stmts[1].var)[:2] == (0, 3)  # Not what `relations` says.
    assert j.same(parsed, j.parse(j.to_text(parsed, "onednn")))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: "\n\n" + text.replace("\n", "  \n\n"),
        lambda text: text.rstrip(),
        lambda text: "// größe\n" + text,
    ],
)
@pytest.mark.parametrize("clean", [ONEDNN, CONV.read_text()], ids=["onednn", "jitir"])
def test_a_file_as_users_save_it_reads_like_a_clean_one(clean, save, tmp_path):
    (tmp_path / "k").write_bytes(save(clean).encode())
    assert j.same(j.read(tmp_path / "k"), j.parse(clean))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2 + 3 * 4", 14), ("2 - 3 - 4", -5), ("7 -1", 6), ("7 - -1", 8), ("1 << 2 + 1", 8), ("-(1 + 2) * 2", -6),
     ("1 < 2 && 3 < 2 ? 5 : 0 < 1 ? 6 : 7", 6)],
)  # fmt: skip
def test_operators_bind_as_in_c(text, expected):
    assert value_of(text) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y.s32 = z + 1", "z is not defined"),
        ("y.s32 = (x + 1", "is not closed"),
        ("y.s32 = x +", "operand is missing"),
        ("y.s32 = x x", "expected an operator"),
        ("y.s64 = x", "y is s64, but its value is s32"),
        ("y.s32 = 99999999999999999999", "not a value of"),
        ("y.s32 = min(x)", "min takes 2"),
        ("y.s32 = root(x)", "unknown function root"),
        ("y.s32x99999 = x", "limit for a vector"),
        ("x = 1", "cannot assign to x"),
        ("if (x) {", "must be a bool"),
        ("} else {", "closes no block"),
        ("load.owordx4(x)", "takes memory"),
        ("alloc b[99999999999]", "the limit is"),
        ("target Xe9", "unknown target Xe9"),
        ("what is this", "not a statement"),
        ("for (i = 0; i < 9; i += 1) { oops", "must end with"),
    ],
)
def test_bad_text_names_file_line_and_cause(line, cause):
    with pytest.raises(j.ParseError, match=f"^k.jir:4: .*{cause}"):
        j.parse(f"jitir 1\nkernel k {{\nparam x.s32\n{line}\n}}", "k.jir")


def test_whole_files_that_cannot_be_read():
    with pytest.raises(j.ParseError, match="this is format 99"):
        j.parse("jitir 99\nkernel k {\n}")
    with pytest.raises(j.ParseError, match=":2: this block is not closed"):
        j.parse("x.s32 = 1\ng {\nf(x)\n")
    with pytest.raises(j.ParseError, match="no kernel"):
        j.parse("\n// nothing\n")
    with pytest.raises(j.ParseError, match="nest more than 100"):
        j.parse("g {\n" * 5000)


def test_names_are_kept_unless_they_would_capture():
    outer, inner, odd = j.Var("x"), j.Var("x"), j.Var("2 true\n}")
    body = [j.Let(inner, outer + 1), j.Let(odd, inner), j.Call("f", [inner, outer, odd])]
    before = j.Kernel("k", [outer], body)
    assert "x_1.s32 = (x + 1)" in j.to_text(before)
    assert j.same(before, j.parse(j.to_text(before)))
    assert repr(kernel("param x.s32\nx.s32 = x + 1\nf(x)").body) == "x.s32 = (x + 1)\nf(x)"


def test_onednn_style_tells_slm_by_name():
    parsed = j.parse(j.to_text(kernel("alloc tile[64] slm\nalloc a_slm[64] reg\nf(tile, a_slm)"), "onednn"))
    assert [stmt.buffer.space for stmt in parsed.body.stmts[:2]] == [j.Space.SLM, j.Space.REGISTER]


@pytest.mark.parametrize(
    ("line", "what"),
    [("f(p[x].s32)", "not constant"), ("f(size(p, 0))", "size")],
)
def test_onednn_style_refuses_what_it_cannot_say(line, what):
    with pytest.raises(j.EmitError, match=f":5: .*{what}"):
        j.to_text(kernel(f"param x.s32\nparam p.ptr\n{line}"), "onednn")
