"""The verifier and the legaliser of oneDNN's forms."""

import pytest
from helpers import kernel
from hypothesis import assume, given, strategies as st
from onednn_kernels import ONEDNN_FEATURES, for_onednn

import jitir as j
from jitir.onednn import RULES, violations
from jitir.passes import legalize, optimize
from jitir.testing import assert_equivalent, kernels

HEAD = """param p.ptr
param x.s32
param y.s32 in [0, 99]
param u.u32
param w.s64
param z.s64
param n.u16
alloc h[256]
alloc data[64]
v.s32x8 = bcast8(x) + (0, 1, 2, 3, 4, 5, 6, 7)
h.s32x8(0) = v
h.s32x8(1) = v
"""
BROKEN = [
    ("operator", "use(x || y, x ^ y, div_up(x, 8), x < 1 || y > 3)"),
    ("immediate", "use(1 << y, min(3, x), 2 + 3)"),
    ("subtraction", "use(x - 40000)"),
    ("division", "use(x / (y + 1), v % 3, u / 4294967295_u32)"),
    ("dividend", "use(x / 3, (y - 50) % 7, u / 5)"),
    ("mad", "use(mad(1, x, 2), mad(x, y, 100000), mad(w, x, 2))"),
    ("add3", "use(add3(1, x, y), add3(x, y, 100000))"),
    ("select", "use(x < y ? 1 : 2, x < 0 ? y < 3 : y > 7)"),
    ("wide", "use(min(w, z), w && z, w < 1099511627776)"),
    ("product", "use(w * z, n * 1099511627776)"),
    ("emulated", "use(w + n, 5 - w, s32(w))"),
    ("negation", "use(-x * y, -u * 3)"),
    ("narrowing", "use(u16(x), s32x8(u8x8(v)))"),
    ("conversion", "use(x >> y, v >> 3, s16x8(v) * s16x8(v), min(x, u), n << y, w / 3)"),
    ("span", "h.s64x16(0) = bcast16(w) + bcast16(x)\nuse(h.s64(15))"),
    ("region", "use(h[0].s32x3<12>, u64(p[8]))"),
    ("shuffle", "use(shuffle(v + v; 7, 0))"),
    ("mask-cast", "use(boolx8(x), u8x8(v < 3))"),
    ("scalar-mask", "use(u32(x < y))"),
    ("flag-bits", "use(bcast8(bool(n)), u16(bool(n)))"),
    ("packed-bits", "use(u16(v < 3) + 1)"),
    ("mask-and", "use(-(x < 1) && y < 2, v < 2 && x < 9)"),
    ("mask-shuffle", "use((x < 1, y < 1), bcast8(-(x < 1)), true && x < 2)"),
    ("mask-let", "m.boolx8 = v < 3\nuse(m)"),
    ("if", "if (-(x < 1)) {\nuse(x)\n}\nswitch (y) {\ncase 1 {\nuse(1)\n}\ndefault {\nuse(2)\n}\n}"),
    ("loop", "for (i.s64 = 0; i < y; i += 1) {\nuse(i)\n}\nfor (k = 3; k < 3; k += 1) {\nuse(k)\n}"),
    ("header", "h.u64(1) = u64(p)\nload.owordx4(p, h[8], data, (nil))"),
    ("masked-store", "h.s32x8(0) = max(v, bcast8(y)), mask = x < 1\nuse(h.s32x8(0))"),
    ("alias", "old.s32 = h.s32(0)\nh.s32(0) = 7\nuse(old)"),
]


def on(machine, lines):
    return kernel(f"target {machine} simd=16\n{HEAD}{lines}")


def rules_of(program):
    return [violation.rule for violation in violations(program)]


def test_every_rule_has_a_case_and_the_head_breaks_none():
    assert [rule for rule, _ in BROKEN] == list(RULES)
    assert not rules_of(on("XeHPG", "use(v)"))


@pytest.mark.parametrize("machine", ["XeHPG", "Xe2"])
@pytest.mark.parametrize(("rule", "lines"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_a_broken_rule_is_named_and_repaired(rule, lines, machine):
    before = on(machine, lines)
    assert rule in rules_of(before) or (machine == "Xe2" and rule in ("emulated", "span"))
    reread = j.parse(j.to_text(before, "onednn"))
    assert not rules_of(reread) and not reread.excused
    assert_equivalent(before, reread, count=30)


def test_a_form_with_no_legal_one_is_refused_by_its_rule_and_line():
    with pytest.raises(j.EmitError, match=r"<text>:16: .*rule region"):
        j.to_text(on("Xe2", "use(h[2].s32<4>)"), "onednn")


def test_the_printer_does_not_break_the_budget():
    tight = kernel("target Xe2 regs=17\nparam x.s32\nalloc b[64]\nuse(b, 1 << x)")
    with pytest.raises(j.EmitError, match="needs 68 bytes of registers, and the limit is 64"):
        j.to_text(tight, "onednn")


def test_what_an_early_stage_breaks_is_left_to_onednn_also_by_way_of_jitirs_text():
    early = j.parse("Exec config: Xe2, SIMD: 16, regs: 128\nx.s32 = (nil)\nif ((x < 1)) {\nuse(x)\n}")
    assert early.excused == ("if",)
    assert "if ((x < 1))" in j.to_text(j.parse(j.to_text(early)), "onednn")


@given(kernels(features=ONEDNN_FEATURES), st.sampled_from([8, 16, 32]))
def test_optimised_kernels_print_in_legal_forms_with_the_same_events(drawn, simd):
    before = for_onednn(drawn, simd)
    assume({"region", "loop"}.isdisjoint(rules_of(legalize(before))))  # Some of these have no legal form.
    reread = j.parse(j.to_text(optimize(before), "onednn"))
    assert not rules_of(reread) and not reread.excused
    assert not j.check(before, reread, count=4).difference


@pytest.mark.parametrize("packed", ["u16(boolx8(u16(511)))", "u32(boolx16(u32(70000)))", "u16(bool(u16(65535)))"])
def test_a_constant_that_is_unpacked_and_packed_is_still_an_immediate(packed):
    before = on("Xe2", f"use({packed} + 1)")
    assert "immediate" in rules_of(before)
    assert not rules_of(legalize(before)) and j.check(before, j.parse(j.to_text(before, "onednn")))


def test_the_undefined_bits_of_a_packed_mask_do_not_reach_a_float():
    before = on("Xe2", "bits.u16 = u16(v < 3)\nuse(f32(bits))")
    assert rules_of(before) == ["packed-bits"]
    assert "f32((bits && 255))" in j.to_text(before, "onednn")


def test_a_narrow_constant_is_stored_in_64_bits_with_a_fill():
    cell = j.Buffer("cell", 8)
    store = j.Store(cell, 0, j.Imm(7), j.s64, mask=(x := j.Var("x")) < 1, fill=True)
    before = j.Kernel("k", [j.Param(x)], [j.Alloc(cell), store, j.Call("use", [j.Load(j.s64, cell)])], j.Xe2)
    assert j.check(before, j.parse(j.to_text(before, "onednn")))
