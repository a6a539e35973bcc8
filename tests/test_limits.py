"""Input that is far larger or longer than any real kernel, and long-running processes."""

import gc
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import kernel

import jitir as j
from jitir.passes import optimize
from jitir.testing import KernelMaker

MEMORY, CPU_SECONDS = 3 << 30, 60


def capped(tmp_path, body, command):
    """Runs a command in a process that is killed if it hangs or swells."""
    resource = pytest.importorskip("resource")

    def set_caps():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    (tmp_path / "in.jir").write_text(f"jitir 1\nkernel k {{\nparam A.ptr\nparam x.s32\n{body}\n}}\n")
    words = [sys.executable, "-m", "jitir", *command.split()]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(words, cwd=tmp_path, env=one_thread, preexec_fn=set_caps, capture_output=True, text=True)


REFUSED = {
    "blocks nest more than 100 deep": "if (x < 1) {\n" * 5000 + "}\n" * 5000,
    "the limit for a vector is 4096": "use(bcast999999999(x))",
    "the limit is 67108864": "alloc b[99999999999]",
    "does not fit 64 bits": f"use({'9' * 1_000_000})",
    "expected a loop": "for (i = 0" + " " * 1_000_000 + "; i < " * 100_000 + ") {\n}",
    "cannot read this line": "view v.f32 = A[0]" + " sizes (" * 200_000,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_input_past_a_limit_is_refused(tmp_path, cause):
    done = capped(tmp_path, REFUSED[cause], "opt in.jir")
    assert done.returncode == 2
    assert done.stderr.startswith("jitir: error: in.jir:") and cause in done.stderr


def test_an_endless_file_is_refused(tmp_path):
    done = capped(tmp_path, "", "opt /dev/zero")
    assert done.returncode == 2 and "not UTF-8 text" in done.stderr


ENDLESS = "for (i = 0; i < 2147483647; i += 1) {\nA.s32(0) = (1 << 2000000000) + (x << 2000000000) * i\n}"


@pytest.mark.parametrize(
    "command",
    ["opt in.jir --check", "pressure in.jir --html out.html", "explain in.jir", "sweep in.jir", "emit in.jir"],
)
def test_a_huge_shift_in_an_endless_loop_hangs_no_command(tmp_path, command):
    done = capped(tmp_path, ENDLESS, command)
    assert done.returncode == 3 * ("--check" in command), done.stderr


def test_the_interpreter_refuses_an_endless_loop_before_its_first_trip():
    array = np.zeros(1, np.int32)
    with pytest.raises(j.RunError, match="does not finish within 20000000 steps"):
        j.run(kernel(f"param A.ptr\nparam x.s32\n{ENDLESS}"), array, 1)
    assert array[0] == 0


def random_kernel(seed):
    return KernelMaker(random.Random(seed).randrange, 4).kernel()


def test_threads_rewrite_as_one_thread_does():
    kernels = [random_kernel(seed) for seed in range(30)]
    expected = [j.to_text(optimize(each)) for each in kernels]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(optimize, [each for each in kernels for _ in range(2)]))
    finally:
        sys.setswitchinterval(interval)
    assert [j.to_text(pickle.loads(pickle.dumps(each))) for each in results[::2]] == expected
    assert [j.to_text(each) for each in results[1::2]] == expected
    assert gc.isenabled()


def test_dropped_kernels_leave_no_memory_behind():
    def blocks_after(seeds):
        for seed in seeds:
            optimize(random_kernel(seed))
        gc.collect()
        return sys.getallocatedblocks()

    first = blocks_after(range(100))
    assert blocks_after(range(100, 1000)) - first < 900 * 10  # A kernel and its result are thousands of blocks.
