"""Kernels that break an assumption which the algebra or an analysis could make."""

from helpers import kernel, result

import jitir as j
from jitir.passes import PASSES


def test_a_compare_at_the_end_of_a_long_chain_of_quotients():
    halves = "".join(f"t{k + 1}.s32 = t{k} / 2\n" for k in range(1200))
    loop = "for (i = 0; i < 2; i += 1) {\nA.s32(i) = (t1200 < 0) ? 1 : 2\n}"
    after = PASSES["hoist-exprs"](kernel(f"param A.ptr\nparam t0.s32\n{halves}{loop}"))
    assert [result(after, size=2, t0=start) for start in (-5, 5)] == [[1, 1], [2, 2]]


def test_a_grid_that_would_double_with_each_let_is_not_declared():
    def nest(lets):
        mixed = "".join(f"t{k + 1}.s32 = (t{k} ^ y) + (t{k} || {k + 1})\n" for k in range(lets))
        loop = f"parallel {{\nfor (i = 0; i < t{lets} % 16; i += 1) {{\nA.s32(i) = 1\n}}\n}}"
        return kernel(f"param A.s32[16]\nparam t0.s32\nparam y.s32\n{mixed}{loop}")

    short, long = (PASSES["distribute-loops"](nest(lets), tiles=[4]) for lets in (5, 60))
    assert (len(short.grid), len(long.grid)) == (3, 0)
    assert j.check(nest(5), j.parse(j.to_text(short)), count=3)
