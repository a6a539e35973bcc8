"""A tiled matrix product, c = a @ b, of any sizes. Run this file to print the kernel."""

import jitir
from jitir import div_up, group_id, thread_id

TILE = 16  # A group computes TILE x TILE results, and each of its threads one row of them.


def gemm(dtype=jitir.f32, largest=4096):
    with jitir.Builder("gemm", threads=TILE) as build:
        m, n, k = (build.scalar(name, range=(1, largest)) for name in "mnk")
        a = build.buffer("a", dtype, [m, k])
        b = build.buffer("b", dtype, [k, n])
        c = build.buffer("c", dtype, [m, n])
        build.grid(div_up(n, TILE), div_up(m, TILE))

        mine, lanes = thread_id(0), build.lanes(TILE)
        row, columns = group_id(1) * TILE + mine, group_id(0) * TILE + lanes
        a_tile = build.shared("a_tile", dtype, [TILE, TILE])
        b_tile = build.shared("b_tile", dtype, [TILE, TILE])
        total = build.registers("total", dtype.x(TILE), init=0)
        with build.loop(0, k, TILE, name="start") as start:
            # Lanes beyond a ragged edge load zeros, which add nothing.
            a_tile[mine, lanes] = a.load((row, start + lanes), mask=(row < m) & (start + lanes < k))
            b_tile[mine, lanes] = b.load((start + mine, columns), mask=(start + mine < k) & (columns < n))
            build.barrier()
            with build.loop(TILE, name="p") as p:
                total.value += a_tile[mine, p] * b_tile[p, lanes]
            build.barrier()
        c.store((row, columns), total.value, mask=(row < m) & (columns < n))
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(gemm()), end="")
