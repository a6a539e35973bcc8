import os
import subprocess
import sys

import pytest
from helpers import CONV, ROOT

import jitir as j
from jitir.passes import PASSES

JITIR = [sys.executable, "-m", "jitir"]


def test_opt_prints_the_kernel_and_a_summary(cli):
    status, out, err = cli("opt", CONV, "--check")
    assert status == 0
    assert j.overhead(j.parse(out)) < j.overhead(j.read(CONV)) / 2
    assert all(word in err for word in ("overhead", "peak", "budget 7168", "sampled"))


def test_overrides_reach_the_output(cli):
    _, out, _ = cli("opt", CONV, "--passes", "none", "--target", "xehpg", "--regs", 64, "--reserved", 4)
    assert j.parse(out).target == j.Target("XeHPG", 32, 64, 4, native_int64=False)


def test_every_kernel_of_a_file_is_kept(cli):
    status, out, _ = cli("opt", ROOT / "tests" / "formats" / "version1.jir")
    assert status == 0
    assert j.parse_all(out).host.name == "main"


def test_print_after_all_and_time_passes(cli):
    _, _, err = cli("opt", CONV, "--passes", "hoist-exprs,rematerialize", "--print-after-all", "--time-passes")
    assert "// After hoist-exprs\njitir 2" in err
    assert "// After rematerialize: no change" in err
    assert "ms  hoist-exprs" in err


def test_check_exits_0_or_1(cli, tmp_path):
    other = tmp_path / "other.jir"
    cli("opt", CONV, "-o", other)
    assert cli("check", CONV, other)[0] == 0
    other.write_text(CONV.read_text().replace("x < 30", "x < 31"))
    status, out, _ = cli("check", CONV, other)
    assert status == 1
    assert "other.jir:26" in out


def test_passes_lists_every_pass(cli):
    out = cli("passes")[1]
    assert all(f"\n{name} " in f"\n{out}" for name in PASSES)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.jir"], "missing.jir: cannot read it"),
        (["."], ".: cannot read it"),
        (["bad.jir"], "bad.jir:2: y is not defined"),
        (["binary"], "binary:1: it is not UTF-8 text"),
        ([CONV, "--passes", "hoist"], "unknown pass 'hoist'"),
        ([CONV, "--passes", "nowhere:f"], "cannot load the pass"),
        ([CONV, "--target", "Xe9"], "unknown target"),
        ([CONV, "--regs", "8"], "cannot reserve 16 of 8"),
        ([CONV, "--regs", "17", "--strict"], "the budget is 64"),
        ([CONV, "--option", "speed=9"], "has an option speed"),
        ([CONV, "--option", "growth=lots"], "bad value for option growth"),
        ([CONV, "--kernel", "2"], "no kernel 2"),
    ],
)
def test_bad_input_exits_2_and_spares_the_output(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.jir").write_text("x.s32 = 1\nf(y)\n")
    (tmp_path / "binary").write_bytes(b"\x7fELF\0\0\xff")
    (tmp_path / "out").write_text("precious")
    status, out, err = cli("opt", *words, "-o", "out")
    assert (status, out) == (2, "")
    assert cause in err
    assert (tmp_path / "out").read_text() == "precious"


def test_a_wrong_pass_fails_the_check_and_writes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "unmasking.py").write_text(
        "import attrs, jitir\nclass Unmask(jitir.Mutator):\n"
        "    def visit_send(self, send):\n        return attrs.evolve(send, mask=None)\n"
    )
    status, _, err = cli("opt", CONV, "--passes", "unmasking:Unmask", "--check", "-o", "out")
    assert status == 1
    assert "different" in err
    assert not (tmp_path / "out").exists()


def test_output_goes_through_a_link_and_keeps_its_mode(cli, tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    cli("opt", CONV, "-o", link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert j.read(real).name == "conv"


def test_a_full_disk_leaves_the_old_file(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "out").write_text("precious")
    done = subprocess.run(
        [*JITIR, "opt", CONV, "-o", tmp_path / "out"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "cannot write it" in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "precious")]


def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*JITIR, "passes"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_ends_cleanly(cli, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("jitir.tools.commands.opt.optimize", interrupt)
    assert cli("opt", CONV) == (130, "", "jitir: interrupted\n")


def test_help_and_import_load_no_heavy_library():
    script = (
        "import sys, jitir.tools.cli as cli\ntry: cli.main(['--help'])\nexcept SystemExit: pass\n"
        "assert not {'sympy', 'numpy', 'hypothesis'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_output_is_the_same_under_any_hash_seed():
    script = (
        "import random, sys, jitir\nfrom jitir.generate.random_kernels import KernelMaker\n"
        "[jitir.Var('skew') for _ in range(int(sys.argv[1]))]\n"
        "for seed in range(25):\n"
        "    kernel = KernelMaker(random.Random(seed).randrange, 10).kernel()\n"
        "    for each in jitir.passes.PASSES.values():\n"
        "        try: print(each(kernel))\n"
        "        except jitir.JitirError as refusal: print(refusal)"
    )
    outputs = {
        subprocess.run(
            [sys.executable, "-c", script, seed],
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in ("1", "22")
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("words", [("--import", "broken"), ("--passes", "broken:run")])
@pytest.mark.parametrize(("code", "place"), [("x = 1\ndef (", "broken.py, line 2"), ("x = 1\n1 / 0", "broken.py:2")])
def test_a_fault_in_the_users_module_is_reported_with_its_line(cli, tmp_path, monkeypatch, words, code, place):
    (tmp_path / "broken.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    status, _, err = cli("opt", CONV, *words)
    assert status == 2 and place in err


def test_emit_does_not_replace_its_input(cli, tmp_path):
    path, text = tmp_path / "conv.jir", j.to_text(j.read(CONV))
    path.write_text(text)
    status, _, err = cli("emit", path, "-o", path)
    assert status == 2 and "it is an input" in err
    assert path.read_text() == text


@pytest.mark.parametrize("words", [["opt"], ["explain"], ["emit"], ["reduce", "--test", "true"]])
def test_a_missing_folder_is_reported_before_the_work(cli, tmp_path, words):
    path = tmp_path / "missing" / "out"
    assert cli(*words, CONV, "-o", path) == (
        2,
        "",
        f"jitir: error: {path}: cannot write it: its folder does not exist\n",
    )


def test_a_pass_that_raises_is_not_taken_for_a_difference(cli, tmp_path, monkeypatch):
    (tmp_path / "raising.py").write_text("def rewrite(kernel):\n    return kernel.bdy\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, err = cli("opt", CONV, "--passes", "raising:rewrite", "--check")
    assert (status, out) == (4, "")
    assert 'raising.py", line 2' in err and "AttributeError" in err


@pytest.mark.parametrize("command", ["opt", "explain", "sweep", "pressure --html -"])
def test_an_option_for_one_pass_reaches_that_pass_alone(cli, command):
    def output(option):
        status, out, _ = cli(*command.split(), CONV, "--regs", 64, "--passes", "unroll", "--option", option)
        return status, out

    assert output("unroll.growth=8") == output("growth=8") != output("growth=1")
    assert output("plan.growth=8")[0] == 2


@pytest.mark.parametrize("words", [["opt"], ["explain"], ["reduce", "--test", "true"]])
def test_a_file_is_not_replaced_by_one_of_its_kernels(cli, tmp_path, words):
    path, text = tmp_path / "kernel.ir", "x.s32 = (nil)\nuse(x)\n"
    path.write_text(text)
    status, _, err = cli(*words, path, "-o", path)
    assert (status, path.read_text()) == (2, text) and "it is an input" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("opt --inputs mine.npz", "need --check"),
        ("opt --check --samples 0", "--samples must be more than 0"),
        ("sweep --jobs 99999999999", "at most 4096"),
        ("sweep --csv a.png --plot ./a.png", "name one file"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_work(cli, words, cause):
    if "--plot" in words:
        pytest.importorskip("matplotlib")
    status, out, err = cli(*words.split(), CONV)
    assert (status, out) == (2, "") and cause in err and "overhead" not in err


def test_stages_knows_the_users_targets_and_the_kernels_of_its_log(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("jitir.ir.target.TARGETS", dict(j.ir.target.TARGETS))
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_target.py").write_text("import jitir\njitir.register_target(jitir.Target('Own', 32))")
    (log := tmp_path / "run.log").write_text("[TRACE]  === After simplify_pass\n[TRACE]  use(1)\n[TRACE]  \n")
    assert "kernel 1: Own" in cli("stages", log, "--import", "own_target", "--target", "own")[1]
    assert "there is no kernel 2" in cli("stages", log, "--kernel", 2)[2]


def test_a_function_that_the_module_of_a_pass_registers_is_known_everywhere(tmp_path):
    (tmp_path / "twice.py").write_text(
        "import jitir\njitir.register(jitir.defined_function('twice', lambda args, _: args[0] + args[0], 1))\n"
        "class Drop(jitir.Mutator):\n    def visit_call(self, call):\n"
        "        return jitir.Seq() if '@twice' in str(call) else call\n"
    )
    (tmp_path / "k.jir").write_text("jitir 2\nkernel k {\nparam x.s32\nuse(@twice(x))\n}\n")

    def run(*words):
        return subprocess.run([*JITIR, *words, "--passes", "twice:Drop"], cwd=tmp_path, capture_output=True, text=True)

    assert run("sweep", "k.jir", "--regs", "64", "--jobs", "2").returncode == 0
    assert run("fuzz", "--mutate", "k.jir", "--cases", "16", "--jobs", "2").returncode == 1
    assert run("fuzz", "--replay", next((tmp_path / "findings").iterdir())).stdout.startswith("behaviour in twice:Drop")
