"""The softmax of each row of a matrix. Run this file to print the kernel."""

import jitir
from jitir import exp, f32, group_id, rcp, reduce_lanes


def softmax(block=1024, align=1):
    """A row has up to `block` columns, and a multiple of `align`."""
    with jitir.Builder("softmax") as build:
        rows, columns = build.scalar("rows", range=(1, 1 << 18)), build.scalar("columns", range=(1, block), align=align)
        src, dst = (build.buffer(name, f32, [rows, columns], align=16) for name in ("src", "dst"))
        build.grid(rows)

        row, column = group_id(0), build.lanes(block)
        x = src.load((row, column), column < columns, other=float("-inf"))
        powers = build.let("powers", exp(x - reduce_lanes(x, "max"), fast=True))
        dst.store((row, column), powers * rcp(reduce_lanes(powers), fast=True), column < columns)
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(softmax()), end="")
