"""Times a matrix product in host C with and without `lower-contracts`, beside numpy's in f32."""

from __future__ import annotations

import argparse
import functools
import shlex
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import jitir
from jitir import bf16, f32, s8, s32, u8
from jitir.backends.runtime.host import compiler_defines
from jitir.backends.x86 import native_macros
from jitir.interp.operators import to_stored
from jitir.ir.dots import group_size
from jitir.ir.kernel import Kernel
from jitir.ir.types import Type
from jitir.passes import lower_contracts
from jitir.tools.bench.examples import in_turns

ROWS, COLUMNS, DEPTH = 4, 16, 32  # Each of ROWS accumulators takes a 1 by DEPTH times DEPTH by COLUMNS contraction.
TARGET = 2.0


def product_kernel(left: Type, right: Type, size: int) -> Kernel:
    """c = a @ b for square matrices, with `b` as `packed` lays it out."""
    out = f32 if left is bf16 else s32
    with jitir.Builder("product") as build:
        a = build.buffer("a", left, [size, size], align=4)
        b = build.buffer("b", right, [size // COLUMNS, size * COLUMNS], align=4)
        c = build.buffer("c", out, [size, size])
        with build.loop(size // COLUMNS, name="panel") as panel, build.loop(0, size, ROWS, name="i") as i:
            totals = [build.registers("total", out.x(COLUMNS), init=0) for _ in range(ROWS)]
            with build.loop(0, size, DEPTH, name="p") as p:
                block = b[panel, p * COLUMNS + build.lanes(DEPTH * COLUMNS)]
                for row, total in enumerate(totals):
                    terms = a[i + row, p + build.lanes(DEPTH)]
                    total.value = jitir.contract(total.value, terms, block, 1, COLUMNS, DEPTH, "packed")
            for row, total in enumerate(totals):
                c[i + row, panel * COLUMNS + build.lanes(COLUMNS)] = total.value
    return build.finish()


def packed(b: Any, group: int) -> Any:
    """One row for each panel of columns, in which the terms of a group lie side by side."""
    size = len(b)
    return b.reshape(size // group, group, -1, COLUMNS).transpose(2, 0, 3, 1).reshape(size // COLUMNS, -1).copy()


def operands(left: Type, right: Type, size: int) -> tuple[Any, Any, Any]:
    """`a` and `b` as the kernel takes them, and their product. Whole numbers keep that exact in every order."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(*((-8, 9) if t is bf16 else (t.lo, t.hi + 1)), (size, size)) for t in (left, right))
    stored = [to_stored(x, t) if t is bf16 else x.astype("ui"[t.signed] + "1") for x, t in ((a, left), (b, right))]
    exact = (a.astype(np.float64) @ b).astype(np.float32 if left is bf16 else np.int32)
    return stored[0], packed(stored[1], group_size(right)), exact


def _report(left: Type, right: Type, size: int, rounds: int, options: Sequence[str]) -> None:
    kernel, (a, b, exact) = product_kernel(left, right, size), operands(left, right, size)
    outputs = [np.empty_like(exact) for _ in range(2)]
    compiled = [jitir.compile(each, "c", options) for each in (kernel, lower_contracts(kernel))]
    calls = [functools.partial(each, a, b, c) for each, c in zip(compiled, outputs)]
    floats = np.random.default_rng(0).random((3, size, size), np.float32)
    plain, lowered, blas = map(
        min, in_turns([*calls, functools.partial(np.matmul, *floats)], rounds, time.perf_counter)
    )
    if not all(np.array_equal(c, exact) for c in outputs):
        raise SystemExit(f"the {left} x {right} product is wrong")
    missing = [macro for macro in native_macros(left) if macro not in compiler_defines(options)]
    met = "met" if plain >= TARGET * lowered else "MISSED"
    verdict = f"skipped, since the compiler does not define {missing[0]} here" if missing else met
    print(f"{left} x {right}, {size} cubed, {'without' if missing else 'with'} the instruction")
    for label, seconds in (("not lowered", plain), ("lowered", lowered), ("numpy, f32", blas)):
        print(f"  {label:12} {seconds * 1e3:8.2f} ms {2 * size**3 / seconds / 1e9:8.1f} Gop/s")
    print(f"  lowered is {plain / lowered:.2f} times as fast; target of {TARGET:g} with the instruction: {verdict}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512, help=f"of the matrices; a multiple of {DEPTH} (default: 512)")
    parser.add_argument("--rounds", type=int, default=10, help="the best of so many runs counts (default: 10)")
    parser.add_argument("--options", default="", help="more flags for the compiler, as in --options=-mno-avx2")
    args = parser.parse_args(argv)
    if args.rounds < 1 or not 0 < args.size <= 4096 or args.size % DEPTH:
        parser.error(f"it needs at least one round, and a size up to 4096 that {DEPTH} divides")
    for left, right in ((bf16, bf16), (u8, s8)):
        _report(left, right, args.size, args.rounds, shlex.split(args.options))


if __name__ == "__main__":
    main()
