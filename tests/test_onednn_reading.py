"""What oneDNN's text means where it differs from jitir's, and the files of its other releases and machines."""

import lzma
import subprocess
import sys

import numpy as np
import pytest

import jitir as j

CONFIG = "Exec config: Xe2, SIMD: 16, regs: 128\n"


def used(text, *inputs):
    """The values that the calls in a kernel of oneDNN's get. It must have them after printing, in both styles."""
    first = j.parse(CONFIG + text)
    forms = [first, *(j.parse(j.to_text(first, style)) for style in ("jitir", "onednn"))]
    runs = [[lanes for _, details, _ in j.run(form, *inputs) for lanes in details] for form in forms]
    assert runs[0] == runs[1] == runs[2]
    return [lanes[0] if len(lanes) == 1 else list(lanes) for lanes in runs[0]]


@pytest.mark.parametrize(
    ("text", "inputs", "expected"),
    [
        ("x.s32 = (nil)\nuse((x >> 28))", [-1], [15]),
        ("x.s16 = (nil)\nuse((x >> 12), (x << 17))", [-1], [15, 0]),
        ("w.s64 = (nil)\nx.s32 = (w / 4)\nuse(x)", [44], [11]),
        ("l.u16 = (nil)\nx.u16 = (15 && l)\nuse(x)", [0x1234], [4]),
        ("t.s32 = (nil)\nu.u32 = (nil)\nx.s32 = (t && u)\nuse(x)", [-1, 2**32 - 2], [-2]),
        ("x.s32 = (nil)\nu.u32 = (nil)\nuse(min(x, u))", [-1, 5], [2**32 - 1]),
        ("v.s16x2 = (nil)\nalloc b[4]\nb.s16x2(0) = (v * v)\nuse(b.s16x2(0))", [[256, 3]], [[0, 9]]),
        ("x.s32 = (nil)\nuse(-s32((x < 3)), -s32((x > 3)))", [1], [-1, 0]),
        ("x.s32 = (nil)\nuse(u32((x < 3)))", [1], [0xFFFF]),
        ("n.u16 = (nil)\nuse(s32x4(bcast4(bool(n))), u16(bool(n)))", [5], [[1, 0, 1, 0], 5]),
        ("alloc b[64]\nb.s32(0) = 1\nx.s32 = b.s32(0)\nb.s32(0) = 2\nuse(x)", [], [2]),
        ("v.s32x2 = (nil)\nuse(s8x2.sat(v), u8x2.sat(v))", [[300, -300]], [[127, -128], [255, 0]]),
        ("alloc b[8]\nb.u8(0) = 249\nuse(s32x2(b.s4x2(0)), s32x2(b.u4x2(0)))", [], [[-7, -1], [9, 15]]),
    ],
)
def test_it_is_read_as_onednn_means_it(text, inputs, expected):
    assert used(text, *inputs) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(x prelu 0.5)", -1.25),
        ("f32((x >= -3))", 1.0),
        ("min(x, -inf)", -np.inf),
        ("f32(hf8((x * 1.1)))", -2.75),
        ("f32(bf8((x * 1.1)))", -3.0),
        ("f32(tf32((x + 0.0001)))", -2.5),
    ],
)
def test_post_ops_and_narrow_floats(text, expected):
    assert used(f"x.f32 = (nil)\nuse({text})", -2.5) == [float(expected).hex()]
    assert text in j.to_text(j.parse(f"x.f32 = (nil)\nuse({text})"), "onednn")


def test_a_scalar_mask_of_a_wide_send_has_16_bits_below_simd32():
    text = "x.s32 = (nil)\nalloc p[0]\nalloc d[128]\nload.dwordx32(p, bcast32(0), d, (x < 1))"
    lanes = [j.run(j.parse(CONFIG.replace("16", simd) + text), 0, np.zeros(1))[0][1][1] for simd in ("16", "32")]
    assert lanes == ["lanes " + "1" * 16 + "0" * 16, "all lanes"]


@pytest.mark.parametrize("line", ["use(idiv(x, 3, 4))", "use(imod(x, 3, 4))", "y.s32.mut = 1", "use(v[0:2])"])
def test_the_forms_of_newer_generators_are_refused_as_such(line):
    with pytest.raises(j.ParseError, match=r":3: jitir does not support"):
        j.parse(f"x.s32 = (nil)\nv.s32x4 = (nil)\n{line}")


def test_nzo_means_nofill():
    assert not j.message_named("load.dwordx8.nzo").fills


def test_a_let_that_hides_another_is_refused_if_lanes_show_a_clash_and_else_warned_of():
    text = "x.s32 = (nil)\nt.s32x2 = (0, 1)\ng {\nt.s32 = (x * 2)\nuse((bcast2(t) + %s))\n}"
    with pytest.raises(j.ParseError, match=":5: oneDNN printed two variables as t"):
        j.parse(text % "t")
    with pytest.warns(j.JitirWarning, match=":4: t hides an outer variable"):
        j.parse(text % "(0, 1)")


@pytest.mark.parametrize(("name", "size"), [("XeLP", 32), ("XeHP", 32), ("Xe3", 64), ("Xe3p", 64), ("xe_hpc", 64)])
def test_other_machines(name, size):
    assert j.parse(f"Exec config: {name}, regs: 128\nuse(1)").target.grf_bytes == size


def traced(kind):
    lines = ["=== After inject_external_var_let", "use(1)", "", "relations:", "modulus_info: (empty)"]
    return "".join(f"[TRACE]  {line}\n" for line in lines) + f"[DEBUG]  {kind} kernel body:\n"


def test_each_kind_of_kernel_gets_its_own_configuration(tmp_path):
    conv, pool = (f"Exec config: XeHPG, EUs: 512, SIMD: {simd}, regs: {regs}\n" for simd, regs in ((8, 256), (32, 192)))
    log = f"[ INFO]  {conv}{traced('Reorder')}{traced('Convolution')}{traced('Pooling')}"
    log += f"[DEBUG]  {pool}{traced('Reorder')}"
    (tmp_path / "run.log").write_text(log)
    targets = [j.read(tmp_path / "run.log", number).target for number in (1, 2, 3, 4)]
    assert [(each.regs, each.simd) for each in targets] == [(128, 16), (256, 8), (192, 32), (128, 16)]
    assert {each.name for each in targets} == {"XeHPG"}


OLD_LOG = """onednn_verbose,v1,info,oneDNN v3.6.0
Configuration:
  Exec config:                XeHPC, stepping: 7, EUs: 512, SIMD: 16, regs: 256
  Problem:                    mb1ic64
=== After inject_external_var_let
alloc b[64] (mem_usage: 64)
use(b, 1)

GRF usage (registers):
  out_buf: 1
=== After simplify_pass
alloc b[64] (mem_usage: 64)

use(b, 2)

cse_pass: add expression: (x + 1)
onednn_verbose,v1,primitive,exec,gpu,convolution
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_log_with_no_prefixes(tmp_path, newline):
    (tmp_path / "old.log").write_text(OLD_LOG, newline=newline)
    (stages,) = j.stages(tmp_path / "old.log")
    assert [repr(stage.parse().body.stmts[-1]) for stage in stages] == ["use(b, 1)", "use(b, 2)"]
    assert stages[0].parse().target.regs == 256


@pytest.mark.parametrize("more", ["", "[ INFO]    Exec config: Xe2, regs: 128\n[DEBUG]  use(1)\n"])
def test_a_log_with_no_kernel_says_what_to_build_and_set(more):
    with pytest.raises(j.ParseError, match=r"DEV_MODE.*debuginfo=200"):
        j.parse("onednn_verbose,v1,info,oneDNN v3.14.0\n" + more)


@pytest.mark.parametrize("command", ["opt", "explain"])
def test_a_log_is_not_replaced_by_one_of_its_kernels(command, cli, tmp_path):
    (log := tmp_path / "run.log").write_text(OLD_LOG)
    status, _, err = cli(command, log, "-o", log)
    assert (status, log.read_text()) == (2, OLD_LOG) and "it is an input" in err


@pytest.mark.parametrize("command", ["check", "prove"])
def test_a_kernel_of_a_log_is_compared_with_a_file_of_one(command, cli, tmp_path):
    if command == "prove":
        pytest.importorskip("z3")
    (log := tmp_path / "run.log").write_text(traced("Reorder") + traced("Reorder").replace("use(1)", "use(2)"))
    assert cli("opt", log, "--kernel", 2, "-o", tmp_path / "out.jir")[0] == 0
    assert [cli(command, log, tmp_path / "out.jir", "--kernel", number)[0] for number in (1, 2)] == [1, 0]


def test_every_log_goes_through_the_commands(corpus, cli, tmp_path):
    for path in sorted((corpus.parent / "logs").iterdir()):
        (log := tmp_path / "run.log").write_bytes(
            lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
        )
        for words in (["stages"], ["opt", "--check", "--samples", 3, "--emit", "onednn"], ["pressure"]):
            status, _, err = cli(words[0], log, *words[1:])
            assert status == 0, f"{path.name}: {err}"


def test_the_first_optimisation_may_come_from_two_threads_at_once():
    program = """
import concurrent.futures, jitir
def work(text):
    return jitir.passes.optimize(jitir.parse("x.s32 = (nil)\\n" + text))
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    print(len(list(pool.map(work, ["use(x + x * 3)", "use(x < 1 || x < 2 && x != 7)"] * 2))))
"""
    for _ in range(3):
        assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "4\n"
