"""c = max(a @ b + bias, 0) in f16, on the matrix unit. Run this file to print the kernel."""

import jitir
from jitir import contract, convert, div_up, f16, f32, group_id, thread_id

GAP = 8  # Elements after each row in SLM, so that a column falls on different banks.


def half_gemm(tile=128, depth=32, align=1):
    """A group computes tile x tile results, and each of its four threads a quarter. `align` divides n and k."""
    with jitir.Builder("half_gemm", threads=4) as build:
        m = build.scalar("m", range=(1, 1 << 14))
        n, k = (build.scalar(name, range=(1, 1 << 14), align=align) for name in "nk")
        a, b = build.buffer("a", f16, [m, k], align=16), build.buffer("b", f16, [k, n], align=16)
        bias, c = build.buffer("bias", f32, [n], align=16), build.buffer("c", f16, [m, n], align=16)
        build.grid(div_up(n, tile), div_up(m, tile))

        me, half, top, left = thread_id(0), tile // 2, group_id(1) * tile, group_id(0) * tile
        a_tile, b_tile = (
            build.shared("a_tile", f16, [tile, depth + GAP]),
            build.shared("b_tile", f16, [depth, tile + GAP]),
        )
        total = build.registers("total", f32.x(half * half), init=0)
        with build.loop(0, k, depth, name="start") as start:
            i, p = build.tile(tile // 4, depth, at=(me * (tile // 4), 0))
            q, j = build.tile(depth // 4, tile, at=(me * (depth // 4), 0))
            in_a, in_b = (top + i, start + p), (start + q, left + j)
            a_tile[i, p], b_tile[q, j] = a.load(in_a, a.contains(in_a)), b.load(in_b, b.contains(in_b))
            build.barrier()
            rows = a_tile[build.tile(half, depth, at=(me // 2 * half, 0))]
            columns = b_tile[build.tile(depth, half, at=(0, me % 2 * half))]
            total.value = contract(total.value, rows, columns, half, half, depth)
            build.barrier()
        i, j = build.tile(half, half, at=(top + me // 2 * half, left + me % 2 * half))
        c.store((i, j), convert(jitir.maximum(total.value + bias.load(j, j < n), 0), f16), c.contains((i, j)))
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(half_gemm()), end="")
