"""c = max(a @ b + residual, 0) in bf16, as plain loops that the passes turn into a tiled kernel of packed dots.

Run this file to print the module before the passes.
"""

import jitir
from jitir import bf16, f32
from jitir.passes import optimize

COLUMNS, DEPTH = 16, 8  # One contraction adds DEPTH terms to each of COLUMNS results.
LARGEST = 4096


def plain_kernel():
    """It takes arrays of any sizes and strides, and knows nothing of the grid."""
    with jitir.Builder("fused_gemm") as build:
        a, b = (build.buffer(name, bf16, [None, None], [None, 1]) for name in ("a", "b"))
        residual, c = (build.buffer(name, f32, [None, None], [None, 1]) for name in ("residual", "c"))
        (rows, depth), columns, tile = a.shape, c.shape[1], build.lanes(DEPTH * COLUMNS)
        with (
            build.loop(rows, name="i", parallel=True) as i,
            build.loop(0, columns, COLUMNS, name="j", parallel=True) as j,
        ):
            total = build.registers("total", f32.x(COLUMNS), init=0)
            with build.loop(0, depth, DEPTH, name="p") as p:
                # Lanes beyond a ragged edge load zeros, which add nothing.
                in_a, in_b = (i, p + build.lanes(DEPTH)), (p + tile // COLUMNS, j + tile % COLUMNS)
                row, block = a.load(in_a, a.contains(in_a)), b.load(in_b, b.contains(in_b))
                total.value = jitir.contract(total.value, row, block, m=1, n=COLUMNS, k=DEPTH)
            in_c = i, j + build.lanes(COLUMNS)
            result = jitir.maximum(total.value + residual.load(in_c, residual.contains(in_c)), 0)
            c.store(in_c, result, c.contains(in_c))
    return build.finish()


def plain_module():
    """The host knows how the shapes relate, and launches one group."""
    with jitir.Builder("main") as build:
        m, n, k = (build.scalar(name, range=(1, LARGEST)) for name in "mnk")
        a, b = build.buffer("a", bf16, [m, k]), build.buffer("b", bf16, [k, n])
        residual, c = (build.buffer(name, f32, [m, n]) for name in ("residual", "c"))
        build.launch(plain_kernel(), 1, a, b, residual, c)
    return build.finish_module()


def tuned_module(context=None):
    passes = "distribute-loops,propagate-shapes,lower-contracts,hoist-exprs"
    return optimize(plain_module(), passes, tiles=(8, 2), context=context)


if __name__ == "__main__":
    print(jitir.to_text(plain_module()), end="")
