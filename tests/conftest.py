import os
from pathlib import Path

import pytest
from helpers import ROOT
from hypothesis import HealthCheck, settings

settings.register_profile(
    "ci",
    max_examples=60,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("ci"), max_examples=3000, derandomize=False)
settings.load_profile(os.environ.get("JITIR_PROFILE", "ci"))


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected text in tests/golden")


@pytest.fixture(scope="session")
def corpus():
    """The folder of oneDNN's kernels. Its logs and overflow cases lie beside it."""
    folder = Path(os.environ.get("JITIR_CORPUS", ROOT.parent / "shared" / "corpus"))
    if not (folder / "index.json").exists():
        pytest.skip("oneDNN's kernels are not here; set JITIR_CORPUS to their folder")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled kernels stay out of the user's own cache."""
    os.environ["JITIR_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and returns its status, output and errors."""
    from jitir.tools.cli import main

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
