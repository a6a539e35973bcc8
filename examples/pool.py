"""Max pooling, in which the last window of a row or column may be cut short. Run this file to print the kernel."""

import math

import jitir
from jitir import div_up, group_id, thread_id

LANES = 8  # A thread computes this many columns of one row.
ROWS = 4  # The threads of a group.


def pool(dtype=jitir.f32, window=3, stride=2, largest=512):
    lowest = -math.inf if dtype.is_float else dtype.lo
    with jitir.Builder("pool", threads=ROWS) as build:
        channels, height, width = (build.scalar(name, range=(1, largest)) for name in ("channels", "height", "width"))
        rows, columns = div_up(height, stride), div_up(width, stride)
        src = build.buffer("src", dtype, [channels, height, width])
        dst = build.buffer("dst", dtype, [channels, rows, columns])
        build.grid(div_up(columns, LANES), div_up(rows, ROWS), channels)

        x, y, channel = group_id(0) * LANES + build.lanes(LANES), group_id(1) * ROWS + thread_id(0), group_id(2)
        with build.guard(y < rows):
            best = build.registers("best", dtype.x(LANES), init=lowest)
            with build.loop(window, name="dy") as dy, build.loop(window, name="dx") as dx:
                pixel = channel, y * stride + dy, x * stride + dx
                value = src.load(pixel, mask=src.contains(pixel), other=lowest)
                best.value = jitir.convert(jitir.maximum(best.value, value), dtype)
            dst.store((channel, y, x), best.value, mask=x < columns)
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(pool()), end="")
