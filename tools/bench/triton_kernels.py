# mypy: ignore-errors
"""Five of the examples in Triton, with the same tiles and arithmetic."""

import triton
import triton.language as tl


@triton.jit
def softmax(src, dst, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    x = tl.load(src + at, column < columns, other=float("-inf"))
    powers = tl.exp2((x - tl.max(x, 0)) * 1.4426950408889634)  # tl.exp would keep denormals, unlike the example.
    tl.store(dst + at, powers * (1 / tl.sum(powers, 0)), column < columns)


@triton.jit
def layernorm(src, scale, shift, dst, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside, share = tl.program_id(0) * columns + column, column < columns, 1 / columns.to(tl.float32)
    x = tl.load(src + at, inside, other=0.0)
    centred = tl.where(inside, x - tl.sum(x, 0) * share, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 0) * share + 1e-5)
    tl.store(dst + at, normal * tl.load(scale + column, inside) + tl.load(shift + column, inside), inside)


@triton.jit
def half_gemm(a, b, bias, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    i, j = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None], tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        p = start + tl.arange(0, DEPTH)
        rows = tl.load(a + i * k + p[None, :], (i < m) & (p[None, :] < k), other=0.0)
        columns = tl.load(b + p[:, None] * n + j, (p[:, None] < k) & (j < n), other=0.0)
        total = tl.dot(rows, columns, total)
    result = tl.maximum(total + tl.load(bias + j, j < n), 0.0)
    tl.store(c + i * n + j, result.to(tl.float16), (i < m) & (j < n))


@triton.jit
def attention(q, k, v, out, length, DIM: tl.constexpr, ROWS: tl.constexpr, KEYS: tl.constexpr, SCALE: tl.constexpr):
    first, d = tl.program_id(1) * length * DIM, tl.arange(0, DIM)[None, :]
    i = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    queries = tl.load(q + first + i * DIM + d, i < length, other=0.0)
    peak, weight = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    total = tl.zeros((ROWS, DIM), tl.float32)
    for start in range(0, length, KEYS):
        j = start + tl.arange(0, KEYS)
        at, inside = first + j[:, None] * DIM + d, j[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + at, inside, other=0.0)))
        scores = tl.where(j[None, :] < length, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * SCALE)
        powers, decay = tl.exp2(scores * SCALE - new_peak[:, None]), tl.exp2(peak - new_peak)
        peak, weight = new_peak, weight * decay + tl.sum(powers, 1)
        total = tl.dot(powers.to(tl.float16), tl.load(v + at, inside, other=0.0), total * decay[:, None])
    tl.store(out + first + i * DIM + d, (total * (1 / weight)[:, None]).to(tl.float16), i < length)


@triton.jit
def padded_conv(src, weights, dst, inputs, outputs, height, width, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    x, y = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :], tl.program_id(1)
    output = tl.program_id(2) * CHANNELS + tl.arange(0, CHANNELS)[:, None]
    total = tl.zeros((CHANNELS, BLOCK), tl.float32)
    for channel in range(inputs):
        for dy in tl.static_range(3):
            for dx in tl.static_range(3):
                row, column = y + dy - 1, x + dx - 1
                inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
                pixels = tl.load(src + (channel * height + row) * width + column, inside, other=0.0)
                total += pixels * tl.load(weights + (channel * 9 + dy * 3 + dx) * outputs + output)
    tl.store(dst + (output * height + y) * width + x, total, x < width)
