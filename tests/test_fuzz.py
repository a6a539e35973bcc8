"""jitir fuzz and jitir reduce, as a user runs them."""

import re
import shlex
import shutil

import attrs
import pytest
from helpers import CONV, ROOT, kernel

import jitir as j
from jitir.generate import extensions
from jitir.passes import Pass
from jitir.testing import check_pass, extend
from jitir.tools.fuzz.campaign import Campaign
from jitir.tools.fuzz.cases import Case, read_case, steps_of
from jitir.tools.fuzz.reducer import Reducer

USER_CODE = """
import attrs
import jitir

class DropMasks(jitir.Mutator):
    def visit_send(self, send):
        return attrs.evolve(send, mask=None)

class Shift(jitir.Mutator):
    def visit_binary(self, node):
        node = self.generic_visit(node)
        return node.a << 2 if node.op is jitir.Op.MUL and node.b is jitir.Imm(4) and node.type is node.a.type else node

def crashes_on_mad(kernel):
    assert "mad(" not in str(kernel)
    return kernel

def returns_nothing(kernel):
    pass

def forgets_the_launch(kernel):
    return jitir.Kernel(kernel.name, kernel.params, kernel.body, kernel.target)

def rarely_wrong(kernel):
    wrong = [jitir.If(x.eq(123456789), jitir.Call("oops")) for x in kernel.scalars if x.type is jitir.s32]
    return kernel.with_body(jitir.Seq([kernel.body, *wrong]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(USER_CODE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.fixture
def own_extensions(monkeypatch):
    monkeypatch.setattr(extensions, "_EXTENSIONS", {})


def test_a_finding_is_shrunk_saved_once_and_replays(cli, folder):
    status, out, _ = cli("fuzz", "--passes", "mine:DropMasks", "--cases", 12, "--out", "a folder")
    (saved,) = (folder / "a folder").iterdir()
    assert status == 1 and "1 distinct finding" in out
    assert len(list(j.statements(j.read(saved)))) <= 5
    command = re.search(r"To replay: jitir (.*)", saved.read_text())[1]
    assert command in out
    status, out, _ = cli(*shlex.split(command))
    assert status == 1 and out.startswith("behaviour in mine:DropMasks")
    assert cli("fuzz", "--replay", saved, "--passes", "mine:Shift")[:2] == (0, "no finding\n")
    assert "add --passes mine:DropMasks" in cli("fuzz", "--replay", saved)[2]


def test_a_sound_pass_gives_its_share_of_changes_and_no_files(cli, folder):
    status, out, _ = cli("fuzz", "--passes", "mine:Shift,simplify", "--cases", 20)
    assert status == 0 and re.search(r"mine:Shift +\d+ +[1-9]\d* +\d+%", out) and "20 kernels" in out
    assert not (folder / "findings").exists()


@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("crashes_on_mad", "AssertionError: \n  at mine.py:"),
        ("returns_nothing", "must return a Kernel, got NoneType"),
        ("forgets_the_launch", "has lost its threads or its grid"),
    ],
)
def test_other_faults_are_findings(cli, folder, name, report):
    status, out, _ = cli("fuzz", "--passes", f"mine:{name}", "--cases", 30)
    assert status == 1 and report in out


def test_the_prover_finds_what_samples_miss(cli, folder):
    pytest.importorskip("z3", reason="the prover needs the extra `prove`")
    words = "fuzz", "--passes", "mine:rarely_wrong", "--cases", 30, "--size", 1, "--features", ""
    assert cli(*words)[0] == 0
    status, out, _ = cli(*words, "--prove")
    assert status == 1 and "=123456789" in out
    assert cli("fuzz", "--replay", *(folder / "findings").iterdir(), "--passes", "mine:rarely_wrong")[0] == 1


def test_several_jobs_run_the_same_cases(cli, folder):
    alone, together = (cli("fuzz", "--passes", "mine:Shift", "--cases", 45, "--jobs", jobs)[1] for jobs in (1, 2))
    assert alone.splitlines()[:2] == together.splitlines()[:2] and "45 kernels" in together


def test_a_dask_cluster_runs_the_same_cases(cli, folder):
    distributed = pytest.importorskip("distributed", reason="it needs the extra `dask`")
    words = "fuzz", "--passes", "mine:DropMasks", "--cases", 25
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        status, out, _ = cli(*words, "--scheduler", cluster.scheduler_address)
    assert status == 1 and out.splitlines()[-3] == cli(*words)[1].splitlines()[-3]


def test_kernels_of_a_folder_are_mutated(cli, folder):
    shutil.copy(CONV, folder)
    (folder / "broken.jir").write_text("jitir 1\nnonsense")
    status, _, err = cli("fuzz", "--passes", "mine:DropMasks", "--mutate", ".", "--cases", 8)
    assert status == 1 and "skipped: broken.jir:2" in err
    assert j.read(next((folder / "findings").iterdir())).name == "conv"


def test_the_parser_survives_mutated_text(cli, folder):
    for words in ((), ("--mutate", ROOT / "tests" / "formats")):
        status, out, _ = cli("fuzz", "--parser", "--cases", 150, "--size", 3, *words)
        assert status == 0 and re.search(r"parser +150 +[1-9]", out), out


def test_a_fault_in_the_parser_is_found(cli, folder, monkeypatch):
    monkeypatch.setattr("jitir.tools.fuzz.texts.parse_all", lambda text: 1 / ("for" not in text) and j.parse_all(text))
    status, out, _ = cli("fuzz", "--parser", "--cases", 10)
    (saved,) = (folder / "findings").iterdir()
    assert status == 1 and "ZeroDivisionError" in out and len(saved.read_text().splitlines()) == 1
    assert cli("fuzz", "--parser", "--replay", saved)[0] == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fuzz --passes nonesuch", "unknown pass"),
        ("fuzz --passes none", "names no pass"),
        ("fuzz --seconds nan", "--seconds must be"),
        ("fuzz --cases 0", "--cases must be"),
        ("fuzz --features wings", "unknown feature 'wings'"),
        ("fuzz --option growth=0", "growth must be"),
        ("fuzz --passes cse --option growth=2", "none of these passes has an option growth"),
        ("fuzz --out mine.py/below", "cannot be saved"),
        ("fuzz --mutate nowhere", "holds no .jir"),
        ("fuzz --jobs 0", "--jobs must be"),
        (f"fuzz --replay {CONV}", "no saved case"),
        (f"reduce {CONV}", "nothing to reduce"),
        (f"reduce {CONV} --test false", "it exits 1"),
        (f"reduce {CONV} --test 'sleep 60;:' --hang 0.1", "more than 0.1 s"),
    ],
)
def test_bad_options_are_errors_and_not_findings(cli, folder, words, cause):
    status, _, err = cli(*shlex.split(words))
    assert status == 2 and cause in err


def test_a_case_of_version_1_opens(cli, folder):
    path = ROOT / "tests" / "formats" / "case1.jir"
    case = read_case(str(path), j.read_module(path), None)
    assert (case.passes, case.options, case.seed) == ("unroll,simplify", {"growth": "8"}, 41)
    assert case.inputs == {"x": -3, "out": 1099511627712, "out[4]": 7}
    assert cli("fuzz", "--replay", path)[:2] == (0, "no finding\n")
    assert "x=-3" in cli("fuzz", "--replay", path, "--passes", "mine:DropMasks")[1]
    for old, new, cause in (
        ("case 1", "case 2", "c.jir:1: this is a case of version 2"),
        ("41", "[]", "c.jir:4: seed"),
    ):
        (folder / "c.jir").write_text(path.read_text().replace(old, new))
        assert cause in cli("fuzz", "--replay", "c.jir")[2]


def test_reduce_shrinks_the_kernel_and_the_passes(cli, folder):
    status, _, err = cli("reduce", CONV, "--passes", "cse,mine:Shift,mine:DropMasks,simplify", "-o", "small.jir")
    assert status == 0 and err.endswith("-> mine:DropMasks\n")
    assert len(list(j.statements(j.read("small.jir")))) <= 4
    assert cli("fuzz", "--replay", "small.jir", "--passes", "mine:DropMasks")[0] == 1


def test_reduce_shrinks_a_kernel_of_onednn(cli, folder, corpus):
    assert (
        cli("reduce", corpus / "xehpc-fwd-f32-mobilenet_dw" / "lowered.ir", "--passes", "mine:DropMasks", "-o", "r")[0]
        == 0
    )
    assert len(list(j.statements(j.read("r")))) <= 5


def test_reduce_keeps_a_command_true(cli, folder):
    test = "grep -q 'store.lanes' {} && echo {passes} | grep -q unroll"
    status, out, err = cli("reduce", CONV, "--test", test, "--passes", "cse,unroll,plan")
    assert status == 0 and "store.lanes" in out and err.endswith("-> unroll\n")
    assert len(list(j.statements(j.parse(out)))) <= 3


def test_check_pass_fails_with_a_small_kernel_or_if_nothing_was_tested(folder):
    with pytest.raises(AssertionError, match=r"(?s)behaviour in mine:DropMasks.*kernel random"):
        check_pass("mine:DropMasks")
    with pytest.raises(AssertionError, match="changed none of 5 kernels"):
        check_pass(lambda kernel: kernel, cases=5)


def test_an_intrinsic_of_the_users_joins_the_kernels(own_extensions):
    class DropTally(j.Mutator):
        def visit_call(self, call):
            return j.Seq() if call.name == "tally" else call

    extend(DropTally, statements=[lambda maker: [j.Call("tally", [maker.data, maker.index()])]])
    with pytest.raises(AssertionError, match=r"tally\("):
        check_pass(DropTally)
    assert "tally" not in str([Campaign(steps_of("cse")).case(number).program for number in range(9)])


def test_a_pass_on_modules_names_its_inputs_and_its_comparison(own_extensions):
    def program(maker):
        launch = j.Launch("test", (1, 1, 1), [j.Imm(maker.choose(9))])
        return j.Module([kernel("param n.s32\nuse(n)")], j.Kernel("main", [], [launch]))

    def launches(module):
        return len(module.host.body.stmts) if module.host else 0

    def twice(module, context):
        return attrs.evolve(module, host=module.host and module.host.with_body(j.Seq([module.host.body] * 2)))

    def compare(before, after, seed):
        return None if launches(before) == launches(after) else "it launches more often"

    extend("twice", programs=[program], compare=compare)
    with pytest.raises(AssertionError, match=r"(?s)it launches more often.*host main"):
        check_pass(Pass("twice", twice, on_module=True))


def test_an_option_for_one_pass_is_checked_saved_and_replayed(cli, folder):
    assert "growth must be" in cli("fuzz", "--passes", "unroll", "--option", "unroll.growth=0")[2]
    text = (ROOT / "tests" / "formats" / "case1.jir").read_text()
    (folder / "c.jir").write_text(text.replace('"growth"', '"unroll.growth"'))
    assert read_case("c.jir", j.read_module("c.jir"), None).options == {"unroll.growth": "8"}


def test_reducing_a_loop_at_the_top_of_its_type_never_makes_it_long():
    tried = []

    def keeps_its_loop(case):
        loops = [stmt for stmt in j.statements(case.program.kernels[0]) if isinstance(stmt, j.For)]
        tried.extend(loop.bound.bits - loop.init.bits for loop in loops)
        return case if loops and tried[-1] > 0 else None

    body = "for (i = 2147483641; i < 2147483645; i += 2) {\nuse(i)\n}"
    Reducer(Case(j.Module([kernel(body)]), ()), keeps_its_loop).run()
    assert max(tried) == 4 and min(tried) <= 1


def test_a_replay_that_tests_less_than_its_file_says_is_not_silent(cli, folder):
    text = (ROOT / "tests" / "formats" / "case1.jir").read_text()
    for old, new, expected, words in (
        ("41", "42", 0, ""),
        ('"x": -3', '"x": "three"', 0, "c.jir: its inputs are left out: x must be"),
        ('["unroll", "simplify"]', "[]", 2, "c.jir: it names no pass"),
    ):
        (folder / "c.jir").write_text(text.replace(old, new))
        status, _, err = cli("fuzz", "--replay", "c.jir")
        assert status == expected and words in err and bool(words) == bool(err)
