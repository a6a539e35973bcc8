"""`jitir pressure`, and the exact liveness behind it."""

import json
import runpy
from html.parser import HTMLParser

import pytest
from helpers import CONV, kernel
from hypothesis import given
from test_logs import LOG
from test_scale import doubled, nested_lets

import jitir as j
from jitir.fitting.vendor import vendor_figures
from jitir.passes import optimize
from jitir.testing import kernels
from jitir.tools.report import explain, pressure, pressure_by_stage, sweep, to_html


def timeline(body, name):
    """A character for each statement: # where the value is live, - where it is only held."""
    report = pressure(kernel(f"param A.ptr\nparam n.s32\n{body}"))
    (value,) = (value for value in report.values if value.name == name)
    return "".join("#" if value.is_live(at) else "-" if at in value.held else "." for at in range(len(report.held)))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        pytest.param(["b.s32 = n", "y.s32 = n", "f(b)", "f(y)", "f()"], "###-.", id="held open by a later let"),
        pytest.param(["alloc b[8]", "f()", "f(b)", "f()"], "--#.", id="not before its first use"),
        pytest.param(["b.s32 = n", "for (i = 0; i < 4; i += 1) {", "f(b)", "f()", "}"], "####", id="the next trip"),
        pytest.param(["b.s32 = n", "if (n > 0) {", "f()", "} else {", "f(b)", "f()", "}"], "##-#-", id="one branch"),
        pytest.param(["alloc b[4]", "f(b)", "f()", "b.s32(0) = 1", "f(b)"], "-#-##", id="overwritten"),
        pytest.param(["alloc b[8]", "f(b)", "f()", "b.s32(0) = 1", "f(b)"], "-####", id="partly overwritten"),
        pytest.param(["alloc b[8]", "f(b)", "f()", "b.s32(0) = 1", "f(b.s32(0))"], "-#-##", id="partly read"),
        pytest.param(["alloc b[4]", "f(b)", "f()", "b.s32(0) = 1, mask = n > 0", "f(b)"], "-####", id="masked store"),
        pytest.param(["alloc b[8]", "f(b)", "f()", "b[n].s32<4> = 1", "f(b.s32(0))"], "-####", id="unknown offset"),
        pytest.param(
            ["alloc b[4]", "f(b)", "for (i = 0; i < n; i += 1) {", "b.s32(0) = 1", "}", "f(b)"],
            "-####",
            id="overwritten in a loop that may not run",
        ),
        pytest.param(
            ["alloc b[4]", "f(b)", "for (i = 0; i < 2; i += 1) {", "b.s32(0) = 1", "}", "f(b)"],
            "-#-##",
            id="overwritten in a loop that runs",
        ),
        pytest.param(
            ["alloc b[32]", "for (i = 0; i < 4; i += 1) {", "f()", "load.hwordx1(A, 0, b, (nil))", "f(b)", "f()", "}"],
            "---##-",
            id="loaded afresh on each trip",
        ),
        pytest.param(
            ["alloc b[32]", "for (i = 0; i < 4; i += 1) {", "f()", "f(b)", "f()", "}"],
            "-####",
            id="an opaque call keeps its contents",
        ),
    ],
)
def test_where_a_value_is_live(lines, expected):
    assert timeline("\n".join(lines), "b") == expected


@given(kernels())
def test_the_figures_of_a_report_agree(before):
    for each in before, optimize(before):
        report = pressure(each)
        assert j.peak_bytes(each) <= report.peak_bytes == sum(value.bytes for value in report.holders)
        assert report.peak_bytes == j.peak_bytes(each) or "temporaries" in {value.kind for value in report.holders}
        assert all(live <= held for live, held in zip(report.live, report.held, strict=True))
        assert report.overhead == pytest.approx(j.overhead(each))
        assert report.overhead == pytest.approx(sum(report.by_kind.values()))
        assert report.overhead == pytest.approx(
            report.outside_loops + sum(loop.own_overhead for loop in report.by_loop)
        )
        assert len([stmt for _, stmt in report.lines if stmt is not None]) == len(report.held)


def test_json_says_where_the_peak_is_and_what_holds_it(cli):
    status, out, _ = cli("pressure", CONV, "--json", "--regs", 64)
    found = json.loads(out)
    assert status == 0
    assert (found["peak_bytes"], found["live_peak_bytes"], found["budget_bytes"]) == (304, 268, 48 * 64)
    assert (found["overhead"], found["regs_needed"]) == (j.overhead(j.read(CONV)), 21)
    assert found["peak_at"]["line"] == 26
    assert [each["bytes"] for each in found["holders"]] == [64, 64, 64, 64, 32, 4, 4, 4, 4]
    assert [each["name"] for each in found["holders"] if not each["live"]] == ["weights"]
    assert [(loop["counter"], loop["trips"]) for loop in found["by_loop"]] == [("ic", 16), ("kh", 3), ("kw", 3)]
    assert list(found["by_kind"]) == ["header stores", "lets", "loop control", "masks"]


def test_text_marks_a_peak_over_the_budget_and_sums_what_it_does_not_list(cli):
    status, out, _ = cli("pressure", CONV, "--regs", 20, "--top", 4)
    assert status == 0
    assert "OVER by 48 B, needs 21 registers" in out
    assert ["5", "more", "48"] in map(str.split, out.splitlines())


def shares_of_a_sum(count=40):
    """Every value is needed before the sum and after it, so no order holds fewer."""
    names = [f"v{at}" for at in range(count)]
    loads = [f"{name}.f32 = x.f32(thread_id(0) + {128 * at})" for at, name in enumerate(names)]
    stores = [f"y.f32(thread_id(0) + {128 * at}) = {name} * total" for at, name in enumerate(names)]
    head = ["param x.f32[?]", "param y.f32[?]", "threads 128, 1, 1"]
    return kernel("\n".join([*head, *loads, f"total.f32 = {' + '.join(names)}", *stores]))


def test_under_a_vendors_compiler_the_unit_is_registers_and_spills_are_named():
    tight, roomy = (pressure(shares_of_a_sum(), target="sm_90", regs=regs) for regs in (32, 64))
    found = tight.to_dict()
    assert not found["fits"] and found["spill_bytes"] > 0 and found["occupancy"] == 1
    assert f"needs {found['regs_needed']} registers" in str(tight) and 41 <= found["regs_needed"] <= 64
    assert found["spilled"][0]["name"] in str(tight).partition("Likely to be spilled")[2]
    assert (roomy.to_dict()["spilled"], roomy.figures()["spills"]) == ([], "none expected")
    assert "regs held" in to_html(tight.kernel, "none")


def test_all_reports_show_the_compilers_own_figures():
    pytest.importorskip("cuda.bindings")
    tight = shares_of_a_sum().with_target("sm_90", 32)
    real = vendor_figures(tight)
    assert real.spills > 0
    for report in pressure(tight, vendor=True), explain(tight, "none", vendor=True):
        assert f"{real.registers} registers, {real.spills} B of spill stores and loads" in str(report)
    (row,) = sweep(tight, [32], "none", vendor=True).rows
    assert (row.vendor_regs, row.vendor_spill_bytes, row.status) == (real.registers, real.spills, "over budget")


def test_the_page_names_its_kernel_stage_and_passes(tmp_path, cli):
    (tmp_path / "run.log").write_text(LOG)
    words = ("--kernel", 2, "--after", "simplify_pass", "--passes", "none", "--html", "-")
    title = cli("pressure", tmp_path / "run.log", *words)[1].partition("</title>")[0]
    assert title.endswith("run.log, kernel 2, after simplify_pass, with no passes")


def test_a_kernel_that_holds_nothing():
    report = pressure(kernel(""))
    assert (report.peak_bytes, report.peak_at, report.holders) == (0, None, [])
    assert "0 B by scopes" in str(report)
    assert "0 B" in to_html(kernel(""))


def test_long_and_deep_kernels():
    assert "80000 B" in str(pressure(nested_lets(20_000, lambda value: value + 1)))
    assert "by scopes" in str(pressure(doubled(60)))
    assert len(to_html(doubled(60, lambda e: (e ^ 1) * e))) < 500_000


def test_all_stages_goes_on_past_a_stage_that_cannot_be_read(tmp_path, cli):
    log = tmp_path / "run.log"
    log.write_text(LOG.replace("f((x + 4))", "f((x + "))
    status, out, err = cli("pressure", log, "--all-stages", "--json", "--kernel", 2)
    assert status == 2
    assert [(each["stage"], "peak_bytes" in each) for each in json.loads(out)] == [
        ("inject_external_var_let", True),
        ("simplify_pass", False),
        ("simplify_pass:2", True),
    ]
    assert err.startswith(f"jitir: error: {log}:")
    assert "kernel 1" in cli("pressure", log, "--all-stages")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--all-stages"], "has no stages"),
        (["--all-stages", "--html", "a.html"], "cannot go with"),
        (["--passes", "cse"], "only shape --html"),
        (["--vendor"], "no vendor's compiler"),
        (["--top", "-1"], "negative"),
        (["--html", "missing/a.html"], "folder does not exist"),
        (["--html", "conv.jir"], "it is an input"),
        (["--html", "a.html", "--option", "kernel=1"], "none of these passes has an option kernel"),
    ],
)
def test_bad_options(words, cause, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conv.jir").write_text(CONV.read_text())
    status, out, err = cli("pressure", "conv.jir", *words)
    assert (status, out) == (2, "")
    assert cause in err
    assert [path.read_text() for path in tmp_path.iterdir()] == [CONV.read_text()]


def test_the_page_keeps_a_file_name_as_text():
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attrs):
            seen.append(tag)

    seen = []
    located = j.Call("f", [], loc=j.Location("</title><img src=x>$style.jir", 1))
    Tags().feed(page := to_html(j.Kernel("k", [], [located])))
    assert "img" not in seen
    assert "&lt;img src=x&gt;$style.jir" in page


def test_the_peak_equals_the_referees_on_every_finished_kernel(corpus, cli):
    script = corpus.parent / "tools" / "referee.py"
    if not script.exists():
        pytest.skip("the referee does not lie beside the corpus")
    referee = runpy.run_path(str(script))
    for case in json.loads((corpus / "index.json").read_text()):
        path = corpus / case["name"] / "final.ir"
        theirs = referee["parse"](path.read_text())
        ours = json.loads(cli("pressure", path, "--json")[1])
        assert ours["peak_bytes"] == referee["peak_bytes"](theirs.body, theirs.grf)[0], path
        assert 0 < ours["live_peak_bytes"] <= ours["peak_bytes"], path


def test_every_stage_of_a_real_log_has_both_peaks(corpus):
    log = corpus.parent / "logs" / "xe2-conv-with-reorder.log"
    stages = pressure_by_stage(log, 2)
    assert len(stages) == 28
    assert all(0 < stage.report.live_peak_bytes <= stage.report.peak_bytes for stage in stages)
    assert stages[-1].report.peak_bytes == j.peak_bytes(j.read(log))
