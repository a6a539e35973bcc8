"""Kernels that break an assumption which the algebra or an analysis could make."""

from helpers import kernel, result

from jitir.passes import PASSES


def test_a_compare_at_the_end_of_a_long_chain_of_quotients():
    halves = "".join(f"t{k + 1}.s32 = t{k} / 2\n" for k in range(1200))
    loop = "for (i = 0; i < 2; i += 1) {\nA.s32(i) = (t1200 < 0) ? 1 : 2\n}"
    after = PASSES["hoist-exprs"](kernel(f"param A.ptr\nparam t0.s32\n{halves}{loop}"))
    assert [result(after, size=2, t0=start) for start in (-5, 5)] == [[1, 1], [2, 2]]
