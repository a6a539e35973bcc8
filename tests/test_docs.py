"""Runs the examples in the README and the docs. Each page gets a folder of its own, with a copy of examples/.

```python        runs, in one namespace per page
```pycon         runs as a doctest
```console       each `$ ` line runs in a shell, and prints what follows it; `...` matches anything
```jir           parses
```LANG file=F   is saved as F
```sh            is shown only: it installs, or needs oneDNN's kernels

A page that says `<!-- needs: module, module -->` is skipped where those are not installed.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

import jitir

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_console(block):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
        done = subprocess.run(
            command,
            shell=True,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if expected:
            assert doctest.OutputChecker().check_output(expected, done.stdout, FLAGS), f"{command}\n{done.stdout}"
        else:
            assert done.returncode == 0, f"{command}\n{done.stdout}"


def forget_modules_in(folder):
    for name, module in list(sys.modules.items()):
        if str(folder) in f"{vars(module).get('__file__')} {vars(module).get('__spec__')}":
            del sys.modules[name]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch, request):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", re.sub(r"(?s)```.*?```|`.*?`", "", text)):
        assert (page.parent / link).exists(), link
    for modules in re.findall(r"<!-- needs: (.*) -->", text):
        for module in modules.split(", "):
            pytest.importorskip(module)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: forget_modules_in(tmp_path))
    names = {"__name__": "__docs__"}
    for language, file, block in re.findall(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if file:
            Path(file).write_text(block)
        elif language == "python":
            exec(compile(block, page.name, "exec"), names)
        elif language == "pycon":
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names = test.globs
        elif language == "console":
            run_console(block)
        elif language == "jir":
            jitir.parse_all(block)
        else:
            assert language in ("sh", "text", "c"), f"a block of {language!r} would not be run"
