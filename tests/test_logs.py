import pytest

import jitir as j

SOURCE = "[TRACE][src/trace.cpp:55]\n"


def stage(name, value):
    code = [f"=== After {name}", "x.s32 = (nil)", f"f((x + {value}))", ""]
    relations = ["relations:", "\tx: (x >= 0), (x <= 7)", "modulus_info: (empty)", ""]
    return "".join(SOURCE + "".join(f"[TRACE]  {line}\n" for line in part) for part in (code, relations))


LOG = (
    "onednn_verbose,v1,info,oneDNN\n[TRACE]  === List of configs\n[TRACE]  | a | b |\n"
    + stage("inject_external_var_let", 1)
    + stage("simplify_pass", 2)
    + "[DEBUG][src/a.cpp:1]\n[DEBUG]  kernel {\n[DEBUG]  }\n"
    + "[ INFO]    Exec config:   XeHPG, stepping: 8, EUs: 512, SIMD: 8, regs: 256\n"
    + "[ INFO]    Exec config:   Xe2, stepping: 4, EUs: 160, SIMD: 16, regs: 128\n"
    + stage("inject_external_var_let", 3)
    + stage("simplify_pass", 4)
    + "[TRACE][src/cse.cpp:75] cse_pass: add expression: (x + 1)\n"
    + stage("simplify_pass", 5)
)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "run.log").write_text(LOG)
    return tmp_path / "run.log"


def added(kernel):
    return kernel.body.stmts[0].args[0].b.value


@pytest.mark.parametrize(
    ("number", "after", "value", "target"),
    [
        (None, None, 5, "Xe2"),
        (1, None, 2, "XeHPG"),
        (2, "simplify_pass", 4, "Xe2"),
        (2, "simplify_pass:2", 5, "Xe2"),
    ],
)
def test_picking_a_stage(log, number, after, value, target):
    kernel = j.read(log, number, after)
    assert (added(kernel), kernel.target.name, kernel.params[0].range) == (value, target, (0, 7))


def test_a_wrong_pick_lists_the_choices(log):
    with pytest.raises(j.ParseError, match="it has inject_external_var_let, simplify_pass, simplify_pass:2"):
        j.read(log, after="hoist")
    with pytest.raises(j.ParseError, match="from 1 to 2"):
        j.read(log, 3)


def test_a_log_cut_anywhere_gives_a_whole_stage_or_the_cause(log):
    for length in range(LOG.index("=== After"), len(LOG)):
        log.write_text(LOG[:length])
        try:
            kernel = j.read(log)
        except j.ParseError as error:
            assert "cut off" in str(error) or "holds no kernel" in str(error)
        else:
            assert len(kernel.body.stmts) == 1
            assert kernel.params[0].range == (0, 7)


def test_other_output_is_skipped(log):
    log.write_bytes(LOG.replace("[TRACE]  f(", "step 3 \xff\nworking...[TRACE]  f(").encode("latin-1"))
    assert added(j.read(log)) == 5


def test_stages_command(log, cli):
    status, out, _ = cli("stages", log)
    assert status == 0
    assert "kernel 1: XeHPG, 256 registers" in out
    assert "simplify_pass:2" in out


@pytest.mark.parametrize(("name", "counts"), [("xehpg-pooling.log", [9]), ("xe2-conv-with-reorder.log", [9, 28])])
def test_every_stage_of_a_real_log_is_read(corpus, name, counts):
    kernels = j.stages(corpus.parent / "logs" / name)
    assert [len(stages) for stages in kernels] == counts
    for each in (each for stages in kernels for each in stages):
        kernel = each.parse()
        assert j.same(kernel, j.parse(j.to_text(kernel)))
        assert j.check(kernel, j.passes.optimize(kernel), count=3)
