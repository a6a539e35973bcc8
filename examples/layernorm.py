"""Normalises each row of a matrix, and then scales and shifts it. Run this file to print the kernel."""

import jitir
from jitir import convert, f32, fma, group_id, rcp, reduce_lanes, rsqrt, select


def layernorm(block=1024, align=1, epsilon=1e-5):
    """A row has up to `block` columns, and a multiple of `align`."""
    with jitir.Builder("layernorm") as build:
        rows, columns = build.scalar("rows", range=(1, 1 << 18)), build.scalar("columns", range=(1, block), align=align)
        src = build.buffer("src", f32, [rows, columns], align=16)
        scale, shift = (build.buffer(name, f32, [columns], align=16) for name in ("scale", "shift"))
        dst = build.buffer("dst", f32, [rows, columns], align=16)
        build.grid(rows)

        row, column = group_id(0), build.lanes(block)
        inside, share = column < columns, rcp(convert(columns, f32), fast=True)
        x = src.load((row, column), inside)
        centred = build.let("centred", select(inside, x - reduce_lanes(x) * share, 0.0))
        normal = centred * rsqrt(fma(reduce_lanes(centred * centred), share, epsilon), fast=True)
        dst.store((row, column), fma(normal, scale.load(column, inside), shift.load(column, inside)), inside)
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(layernorm()), end="")
