"""softmax(q @ k.T / sqrt(dim)) @ v in f16, without storing the scores. Run this file to print the kernel."""

import math

import jitir
from jitir import contract, convert, exp2, f16, f32, fma, group_id, rcp, reduce_lanes, repeat_lanes, thread_id

GAP = 8  # Elements after each row in SLM, so that a column falls on different banks.


def attention(dim=64, rows=32, keys=64):
    """Each of a group's four threads takes `rows` queries, and they go through the keys `keys` at a time."""
    with jitir.Builder("attention", threads=4) as build:
        heads, length = build.scalar("heads", range=(1, 256)), build.scalar("length", range=(1, 1 << 14))
        q, k, v, out = (build.buffer(name, f16, [heads, length, dim], align=16) for name in ("q", "k", "v", "out"))
        build.grid(jitir.div_up(length, 4 * rows), heads)

        me, head, scale = thread_id(0), group_id(1), math.log2(math.e) / math.sqrt(dim)
        mine = head, *build.tile(rows, dim, at=((group_id(0) * 4 + me) * rows, 0))
        queries = q.load(mine, q.contains(mine))
        k_tile, v_tile = (build.shared(name, f16, [keys, dim + GAP]) for name in ("k_tile", "v_tile"))
        peak = build.registers("peak", f32.x(rows), init=-math.inf)
        weight = build.registers("weight", f32.x(rows), init=0)
        total = build.registers("total", f32.x(rows * dim), init=0)
        with build.loop(0, length, keys, name="start") as start:
            i, d = build.tile(keys // 4, dim, at=(me * (keys // 4), 0))
            k_tile[i, d], v_tile[i, d] = (each.load((head, start + i, d), start + i < length) for each in (k, v))
            build.barrier()
            zeros, transposed = jitir.broadcast(0.0, rows * keys), k_tile[build.tile(dim, keys)[::-1]]
            scores = contract(zeros, queries, transposed, rows, keys, dim)
            scores = build.let("scores", jitir.select(build.tile(rows, keys)[1] < length - start, scores, -math.inf))
            new_peak = build.let("new_peak", jitir.maximum(peak.value, reduce_lanes(scores, "max", keys) * scale))
            powers = build.let("powers", exp2(fma(scores, scale, repeat_lanes(-new_peak, keys)), fast=True))
            decay = build.let("decay", exp2(peak.value - new_peak, fast=True))
            peak.value, weight.value = new_peak, fma(weight.value, decay, reduce_lanes(powers, "add", keys))
            earlier = total.value * repeat_lanes(decay, dim)
            total.value = contract(earlier, convert(powers, f16), v_tile[build.tile(keys, dim)], rows, dim, keys)
            build.barrier()
        out.store(mine, convert(total.value * repeat_lanes(rcp(weight.value, fast=True), dim), f16), out.contains(mine))
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(attention()), end="")
