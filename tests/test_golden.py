"""Each file in golden/ holds the options of `jitir opt`, a kernel, and the text that it must become."""

import shlex

import pytest
from helpers import ROOT

MARK = "// becomes\n"


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "golden").glob("*.txt")), ids=lambda path: path.stem)
def test_golden(path, cli, tmp_path, request):
    source, _, expected = path.read_text().partition(MARK)
    (tmp_path / "in.jir").write_text(source)
    options = shlex.split(source.partition("\n")[0].removeprefix("// opt"))
    status, out, err = cli("opt", tmp_path / "in.jir", *options)
    assert status == 0, err
    assert out != cli("opt", tmp_path / "in.jir", "--passes", "none")[1], "the pass did not fire"
    if request.config.getoption("--update-golden"):
        path.write_text(source + MARK + out)
    else:
        assert out == expected
