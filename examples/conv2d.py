"""A padded and strided convolution of an image of any size. Run this file to print the kernel."""

import jitir
from jitir import div_up, group_id

LANES = 8  # A thread computes this many columns of one row in one output channel.


def conv2d(dtype=jitir.f32, window=3, stride=2, padding=1, largest=512):
    with jitir.Builder("conv2d") as build:
        inputs, outputs = (build.scalar(name, range=(1, largest)) for name in ("inputs", "outputs"))
        smallest = max(window - 2 * padding, 1)
        height, width = (build.scalar(name, range=(smallest, largest)) for name in ("height", "width"))
        rows, columns = ((size + (2 * padding - window)) // stride + 1 for size in (height, width))
        src = build.buffer("src", dtype, [inputs, height, width])
        weights = build.buffer("weights", dtype, [outputs, inputs, window, window])
        dst = build.buffer("dst", dtype, [outputs, rows, columns])
        build.grid(div_up(columns, LANES), rows, outputs)

        x, y, output = group_id(0) * LANES + build.lanes(LANES), group_id(1), group_id(2)
        total = build.registers("total", dtype.x(LANES), init=0)
        with (
            build.group("compute_loop"),
            build.loop(inputs, name="channel") as channel,
            build.loop(window, name="dy") as dy,
            build.loop(window, name="dx") as dx,
        ):
            pixel = channel, y * stride + dy - padding, x * stride + dx - padding
            total.value += src.load(pixel, mask=src.contains(pixel)) * weights[output, channel, dy, dx]
        dst.store((output, y, x), total.value, mask=x < columns)
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(conv2d()), end="")
