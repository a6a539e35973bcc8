"""Barriers in nests of loops, on the back ends."""

import numpy as np
import pytest
from helpers import kernel
from runners import EVERYWHERE, runner

import jitir as j
from jitir.passes import distribute_loops

HEAD = "param A.s32[3, 3, 2]\nparam n.s32 in [0, 3]\nthreads 2, 1, 1\n"
SWAP = """
    alloc tile[8] slm of s32
    tile.s32(thread_id(0)) = i * 100 + j * 10 + thread_id(0)
    barrier()
    A.s32(i * 6 + j * 2 + thread_id(0)) = tile.s32(1 - thread_id(0))
    barrier()
"""


def loop(name, bound, body):
    return f"parallel {{\nfor ({name} = 0; {name} < {bound}; {name} += 1) {{\n{body}}}\n}}\n"


@pytest.mark.parametrize("backend", EVERYWHERE)
def test_a_distributed_nest_with_barriers_runs(backend):
    """Without a barrier after each inner loop, PoCL 3.1 aborts on this."""
    tiled = distribute_loops(kernel(HEAD + loop("i", 3, loop("j", "n", SWAP))), tiles=(1, 1))
    array, (rows, columns, threads) = np.zeros((3, 3, 2), np.int32), np.indices((3, 3, 2))
    runner(tiled, backend)(array, 3)
    np.testing.assert_array_equal(array, rows * 100 + columns * 10 + 1 - threads)


@pytest.mark.parametrize(
    ("inner", "added"),
    [
        (loop("j", "n + group_id(0)", SWAP), 1),
        (loop("j", "n", "A.s32(j) = 1\n"), 0),
        ("t.s32 = thread_id(0) + 1\n" + loop("j", "t", SWAP), 0),
        ("view v.s32 = A[0] sizes (A.s32(0))\n" + loop("j", "size(v, 0)", SWAP), 0),
        (f"if (thread_id(0) == 1) {{\n{loop('j', 'n', SWAP)}}}\n", 0),
        (loop("j", "n", f"if (thread_id(0) > n) {{\n{SWAP}}}\n"), 0),
    ],
    ids=["together", "no barrier", "let", "view", "branch around", "branch inside"],
)
def test_opencl_gets_a_barrier_only_where_every_thread_reaches_it(inner, added):
    program, written = kernel(HEAD + loop("i", 3, inner)), inner.count("barrier")
    assert j.emit(program, "opencl").count("barrier(") == written + added
    assert j.emit(program, "cuda").count("__syncthreads") == written
