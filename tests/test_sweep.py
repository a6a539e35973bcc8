"""`jitir sweep`, and the executors that it runs on."""

import csv
import itertools
import os
import runpy
import signal
import subprocess
import sys
import time

import pytest
from helpers import CONV, ROOT

import jitir as j
from jitir.passes import optimize
from jitir.tools.parallel import as_finished, open_executor
from jitir.tools.report import plot, sweep

STALLS_FROM_64 = """
import pathlib, time

def stall(kernel):
    if kernel.target.regs >= 64:
        pathlib.Path(f"stalled-{kernel.target.regs}").touch()
        time.sleep(600)
    return kernel
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_each_row_has_the_figures_of_optimize():
    result = sweep(CONV, [64, 21], ["default", "hoist-exprs"])
    assert [(row.pipeline, row.regs) for row in result.rows] == list(
        itertools.product(["default", "hoist-exprs"], [21, 64])
    )
    for row in result.rows:
        after = optimize(j.read(CONV), row.pipeline, regs=row.regs)
        assert (row.status, row.peak_bytes, row.overhead) == ("ok", j.peak_bytes(after), j.overhead(after))
    first, second = result.rows[:2]
    assert f"{second.overhead - first.overhead:+.0f}" in str(result).splitlines()[4].split()


def test_passes_learn_from_the_host_as_they_do_in_optimize():
    module, passes = runpy.run_path(str(ROOT / "examples" / "fused_gemm.py"))["plain_module"](), "propagate-shapes,cse"
    with_host, alone = optimize(module, passes).kernels[0], optimize(module.kernels[0], passes)
    assert sweep(module, [128], passes).rows[0].overhead == j.overhead(with_host) != j.overhead(alone)


def test_an_option_is_varied_for_the_pipelines_that_take_it(cli):
    assert (
        cli("sweep", CONV, "--vary", "growth=1:2,4.5", "--passes", "plan", "--passes", "cse", "--csv", "a.csv")[0] == 0
    )
    rows = rows_of("a.csv")
    assert [(row["pipeline"], row["setting"], row["regs"]) for row in rows] == [
        *(("plan", f"growth={growth}", "128") for growth in (1, 2, 4.5)),
        ("cse", "", "128"),
    ]
    costs = [j.overhead(optimize(j.read(CONV), "plan", growth=growth)) for growth in (1, 2, 4.5)]
    assert [float(row["overhead"]) for row in rows[:3]] == pytest.approx(costs)
    assert costs[0] > costs[2]


def test_the_plot_of_settings_has_registers_against_cost():
    pytest.importorskip("matplotlib")
    result = sweep(CONV, vary={"growth": [1, 4]})
    trade, _ = plot(result).axes
    assert trade.lines[1].get_xydata().tolist() == [[row.regs_needed, row.overhead] for row in result.rows]
    assert [text.get_text() for text in trade.texts] == ["growth=1", "growth=4"]


def test_a_budget_that_cannot_be_met_is_marked(cli):
    status, out, _ = cli("sweep", CONV, "--regs", "8,20:21:1", "--passes", "none", "--csv", "a.csv")
    assert status == 0
    assert [(row["regs"], row["status"]) for row in rows_of("a.csv")] == [
        ("8", "over budget"),
        ("20", "over budget"),
        ("21", "ok"),
    ]
    assert "over budget: 48 B too many" in out


def test_bad_files_do_not_lose_the_others(tmp_path, cli):
    (tmp_path / "=bad.jir").write_text("jitir 1\nkernel k {\n  f(y)\n}\n")
    status, out, err = cli("sweep", "=bad.jir", CONV, "absent.jir", "--regs", "64", "--csv", "a.csv")
    assert status == 2
    assert [(row["file"], row["status"]) for row in rows_of("a.csv")] == [
        ("'=bad.jir", "error"),  # Not a formula.
        (str(CONV), "ok"),
        ("absent.jir", "error"),
    ]
    assert "conv on Xe2" in out
    assert "=bad.jir:3" in err
    assert "absent.jir" in err


def test_a_pass_that_fails_costs_only_its_row():
    def fragile(kernel):
        return kernel if 1 / (kernel.target.regs - 32) else None

    rows = sweep(j.read(CONV), [32, 48], [[fragile]]).rows
    assert [(row.status, row.note) for row in rows] == [("error", "ZeroDivisionError: division by zero"), ("ok", "")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--regs", "256:64:16"], "rising"),
        (["--regs", "64:256:0"], "rising"),
        (["--jobs", "0"], "at least 1"),
        (["--plot", "a.txt"], "ends in .png"),
        (["--passes", "nothing"], "nothing"),
        (["--option", "executor=1"], "none of these passes has an option executor"),
        (["--vary", "executor=1,2"], "none of these passes has an option executor"),
        (["--vary", "growth"], "--vary takes"),
        (["--vary", "growth=4:1"], "--vary takes"),
        (["--vary", "growth=1,2", "--option", "growth=3"], "both fixed and varied"),
        (["--target", "Xe9"], "unknown target"),
        ([], "absent.jir"),
    ],
)
def test_a_sweep_with_no_result_keeps_the_old_file(words, cause, tmp_path, cli):
    (tmp_path / "a.csv").write_text("old")
    status, _, err = cli("sweep", "absent.jir", "--csv", "a.csv", *words)
    assert (status, (tmp_path / "a.csv").read_text()) == (2, "old")
    assert cause in err


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [("matplotlib.figure", ["--plot", "a.png"], "plot"), ("distributed", ["--scheduler", "127.0.0.1:0"], "dask")],
)
def test_a_missing_extra_is_named_before_the_work(module, words, extra, monkeypatch, cli):
    monkeypatch.setitem(sys.modules, module, None)
    status, out, err = cli("sweep", CONV, *words)
    assert (status, out) == (2, "")
    assert f"[{extra}]" in err


def test_the_plot_joins_budgets_that_fit_and_crosses_the_others(tmp_path, cli):
    pytest.importorskip("matplotlib")
    overhead, peak = plot(sweep(CONV, [20, 21], "none")).axes
    crosses, line = overhead.lines
    assert crosses.get_marker() == "x"
    assert crosses.get_ydata()[0] == line.get_ydata()[1] == j.overhead(j.read(CONV))
    assert peak.lines[1].get_ydata()[1] == 21
    (tmp_path / "$a^$.jir").write_text(CONV.read_text())
    assert cli("sweep", CONV, "$a^$.jir", "--regs", "20,64", "--plot", "a.png")[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def csv_of(cli, *words):
    status, out, _ = cli("sweep", *words, "--csv", "-")
    assert status == 0
    return out


def test_two_jobs_give_the_same_csv_as_one(cli):
    words = (CONV, "--regs", "19:24:1", "--passes", "default", "--passes", "cse,hoist-exprs")
    assert csv_of(cli, *words, "--jobs", 2) == csv_of(cli, *words)


def test_a_dask_cluster_gives_the_same_csv_and_outlives_the_sweep(scheduler, cli):
    words = (CONV, "--regs", "19:24:1")
    assert [csv_of(cli, *words, "--scheduler", scheduler) for _ in range(2)] == [csv_of(cli, *words)] * 2


def test_the_whole_corpus_gives_one_csv_however_it_is_run(corpus, scheduler, cli):
    files = sorted(corpus.glob("*/lowered.ir"))
    words = (*files, "--regs", os.environ.get("JITIR_SWEEP_REGS", "256"))
    alone = csv_of(cli, *words)
    assert {row["file"] for row in csv.DictReader(alone.splitlines())} == set(map(str, files))
    assert csv_of(cli, *words, "--jobs", 2) == alone
    assert csv_of(cli, *words, "--scheduler", scheduler) == alone


@pytest.mark.skipif(os.name != "posix", reason="it sends Ctrl-C to a process group")
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_keeps_the_finished_rows(jobs, tmp_path):
    (tmp_path / "slow.py").write_text(STALLS_FROM_64)
    words = [CONV, "--regs", "32:128:16", "--passes", "slow:stall", "--csv", "a.csv", "--jobs", str(jobs)]
    with subprocess.Popen(
        [sys.executable, "-m", "jitir", "sweep", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
    ) as process:
        try:
            while len(list(tmp_path.glob("stalled-*"))) < jobs and process.poll() is None:
                time.sleep(0.05)
            time.sleep(0.5)  # For the last rows to reach the parent.
            os.killpg(process.pid, signal.SIGINT)
            out, err = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, err) == (130, "jitir: interrupted\n")
    assert [row["regs"] for row in rows_of("a.csv")] == ["32", "48"]
    assert out.count("slow:stall") == 2


def test_the_progress_bar_shows_only_on_a_terminal(cli, monkeypatch):
    assert cli("sweep", CONV, "--regs", "32,64")[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/2" in cli("sweep", CONV, "--regs", "32,64")[2]


def test_endless_work_is_drawn_only_as_it_is_needed():
    numbers = itertools.count()
    with open_executor() as executor:
        first = itertools.islice(as_finished(executor, str, numbers), 3)
        assert [future.result() for _, future in first] == ["0", "1", "2"]
    assert next(numbers) == 3
