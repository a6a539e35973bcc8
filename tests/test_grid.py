"""The interpreter on whole grids."""

import numpy as np
import pytest
from helpers import kernel

import jitir as j

HEAD = "param A.s32[?]\nthreads 2, 1, 1\nalloc s[8] slm of s32\nme.s32 = thread_id(0)\n"
SWAP = "s.s32(me) = me + 10 * group_id(0)\n{}\nA.s32(group_id(0) * 2 + me) = s.s32(1 - me)"
ADD = "alloc d[4]\nd.s32(0) = 3\natomic_add.lanes.s32(A, 0, d, (nil))"


def run(body, grid=2):
    array = np.zeros(4, np.int32)
    j.run(kernel(HEAD + body), array, grid=grid)
    return array.tolist()


def test_threads_share_slm_across_a_barrier_and_groups_do_not():
    assert run(SWAP.format("barrier()")) == [1, 0, 11, 10]


def test_atomics_and_shared_reads_do_not_race():
    assert run(ADD + "\nx.s32 = A.s32(1)") == [12, 0, 0, 0]


def test_a_barrier_orders_global_memory_within_a_group():
    assert run("A.s32(me) = me + 1\nbarrier()\nA.s32(me + 2) = A.s32(1 - me)", grid=1) == [1, 2, 2, 1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s.s32(0) = me", r":7: race on byte 0 of s: thread \(1, 0, 0\) .* no barrier stands between them"),
        ("s.s32(me) = 1\nbarrier()\nx.s32 = s.s32(1 - me)\ns.s32(me) = x", "race on byte 0 of s: .* reads it"),
        ("A.s32(me) = 1\nbarrier()", "race on byte 0 of A: .* nothing orders two groups"),
        (ADD + "\nx.s32 = A.s32(0)", "race on byte 0 of A: .* atomically updates it"),
        ("if (me == 0) {\nbarrier()\n}", r":8: not all threads reach this barrier: .* has ended"),
        ("if (me == 0) {\nbarrier()\n} else {\nbarrier()\n}", "not all threads reach this barrier: .* waits at"),
        ("x.s32 = s.s32(me)", ":7: byte 0 of s is read, and was never written"),
        ("alloc d[8]\nd.s32(0) = 1\nx.s32x2 = d.s32x2(0)", "byte 4 of d is read, and was never written"),
        ("if (group_id(0) == 0) {\ns.s32(me) = 1\n}\nx.s32 = s.s32(me)", r"never written, in .* group \(1, 0, 0\)"),
        (SWAP.format(""), "never written"),
        ("x.s32 = A.s32(4)", "out of bounds: byte 16 of A"),
    ],
)
def test_faults_are_reported(body, message):
    with pytest.raises(j.RunError, match=message):
        run(body)


def test_two_arguments_that_overlap_can_race():
    program = kernel("param A.s32[2]\nparam B.s32[2]\nthreads 2, 1, 1\nB.s32(thread_id(0)) = A.s32(thread_id(0))")
    array = np.arange(3, dtype=np.int32)
    j.run(program, array[:2], array[:2])
    with pytest.raises(j.RunError, match="race"):
        j.run(program, array[:2], array[1:])


def test_an_event_says_where_a_pointer_leads_however_that_is_written():
    rolled = kernel("alloc d[64]\nfor (i = 0; i < 2; i += 1) {\nf(d[i * 4])\n}")
    assert j.check(rolled, kernel("alloc d[64]\nf(d[0])\nf(d[4])"))
    assert not j.check(rolled, kernel("alloc d[64]\nf(d[0])\nf(d[8])"))
    viewing = "param A.s32[8]\nview v.s32 = A[{}] sizes (2)\nf(v)"
    assert not j.check(kernel(viewing.format(0)), kernel(viewing.format(1)))


def test_a_declared_stride_may_name_one_that_is_replaced():
    params = "param a.f32[1, 4] strides [7, 1]\nparam c.f32[1, 4] strides [stride(a, 0), 1]"
    program = kernel(f"param A.s32[1]\n{params}\nA.s32(0) = stride(c, 0)")
    out, (a, c) = np.zeros(1, np.int32), np.zeros((2, 1, 4), np.float32)
    j.run(program, out, a, c)
    assert out[0] == 7
