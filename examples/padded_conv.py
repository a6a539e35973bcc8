"""A 3x3 convolution with a padding of 1, for several output channels at once. Run this file to print the kernel."""

import jitir
from jitir import div_up, f32, fma, group_id


def padded_conv(channels=8, block=128):
    """A thread computes `block` columns of one row, in `channels` output channels."""
    with jitir.Builder("padded_conv") as build:
        inputs, outputs = (
            build.scalar("inputs", range=(1, 512)),
            build.scalar("outputs", range=(1, 512), align=channels),
        )
        height, width = (build.scalar(name, range=(1, 1000)) for name in ("height", "width"))
        src = build.buffer("src", f32, [inputs, height, width])
        weights = build.buffer("weights", f32, [inputs, 3, 3, outputs], align=16)
        dst = build.buffer("dst", f32, [outputs, height, width])
        build.grid(div_up(width, block), height, outputs // channels)

        y, (output, x) = group_id(1), build.tile(channels, block, at=(group_id(2) * channels, group_id(0) * block))
        total = build.registers("total", f32.x(channels * block), init=0)
        with build.loop(inputs, name="channel") as channel:
            for dy in range(3):
                for dx in range(3):
                    pixel = channel, y + dy - 1, x + dx - 1
                    total.value = fma(
                        src.load(pixel, src.contains(pixel)), weights[channel, dy, dx, output], total.value
                    )
        dst.store((output, y, x), total.value, x < width)
    return build.finish()


if __name__ == "__main__":
    print(jitir.to_text(padded_conv()), end="")
