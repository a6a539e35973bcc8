"""The benchmarks that need a process of their own: start-up, and the interpreter against an outside referee."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import jitir
from jitir.errors import JitirError, Location
from jitir.tools.bench.jobs import Comparison, timed

_STARTS = {
    "import jitir": (("-c", "import jitir"), 1 / 3),
    "jitir --help": (("-m", "jitir", "--help"), 1 / 3),
    "load the nodes": (("-c", "from jitir import Kernel"), None),  # What `import jitir` leaves for the first use.
}
_STARTS_PER_REPEAT = 4

# It runs as many threads of each kernel as `check` samples. Reading the kernel is not timed on either side.
_TIME_REFEREE = """
import runpy, sys, time
referee = runpy.run_path(sys.argv[1])
kernel = referee["parse"](open(sys.argv[2], encoding="utf-8").read())
start = time.process_time()
referee["difference"](referee["score"](kernel), referee["score"](kernel))
print(time.process_time() - start)
"""


def _python(*words: str | Path) -> str:
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=False)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise JitirError(f"a benchmark's process failed: {last_line}")
    return done.stdout


def _milliseconds(*words: str) -> float:
    start = time.perf_counter()
    _python(*words)
    return (time.perf_counter() - start) * 1e3


def start_up(repeats: int) -> Iterator[Comparison]:
    """The time of an empty Python is taken off each."""
    commands = [("-c", "pass"), ("-c", "import attrs"), *(words for words, _ in _STARTS.values())]
    rounds = [[_milliseconds(*words) for words in commands] for _ in range(repeats * _STARTS_PER_REPEAT)]
    empty, attrs_alone, *own = map(min, zip(*rounds))
    for (job, (_, target)), milliseconds in zip(_STARTS.items(), own):
        yield Comparison(job, None, "import attrs", "ms", milliseconds - empty, attrs_alone - empty, target)


def interpreter(referee: Path, corpus: Path) -> Iterator[Comparison]:
    """Geometric means over the corpus, of the time to compare each kernel with itself."""
    files = sorted(corpus.glob("*/final.ir"))
    if not files:
        raise JitirError("it has no */final.ir", Location(str(corpus), 0))
    own, other = [], []
    for file in files:
        kernel = jitir.read(file)
        seconds, result = timed(jitir.check, kernel, kernel)
        if not result:
            raise JitirError(str(result), Location(str(file), 0))
        own.append(seconds * 1e3)
        other.append(float(_python("-c", _TIME_REFEREE, referee, file)) * 1e3)
    own_mean, other_mean = map(statistics.geometric_mean, (own, other))
    yield Comparison("interpreter", len(files), "referee", "ms/kernel", own_mean, other_mean, 2)
