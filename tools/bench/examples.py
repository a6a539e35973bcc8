"""What the benchmarks of compiled code share: the examples, their arrays, and timing in turns."""

from __future__ import annotations

import argparse
import functools
import math
import runpy
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jitir
from jitir.errors import UsageError
from jitir.interp.operators import stored_dtype, to_stored
from jitir.ir.kernel import Kernel, Module, as_module

Program = Kernel | Module
Clock = Callable[[], float]
Shapes = Sequence[tuple[int, ...]]

# The shapes of each example's arrays, with ragged edges. The last array is the output.
SHAPES: dict[str, Shapes] = {
    "conv": [(16, 30, 30), (8, 16, 3, 3), (8, 30, 30)],
    "conv2d": [(32, 113, 115), (8, 32, 3, 3), (8, 57, 58)],
    "pool": [(64, 225, 227), (64, 113, 114)],
    "gemm": [(250, 490), (490, 255), (250, 255)],
    "fused_gemm": [(100, 250), (250, 200), (100, 200), (100, 200)],
    "softmax": [(500, 1000)] * 2,
    "layernorm": [(500, 1000), (1000,), (1000,), (500, 1000)],
    "padded_conv": [(32, 20, 500), (32, 3, 3, 8), (8, 20, 500)],
    "half_gemm": [(120, 500), (500, 250), (250,), (120, 250)],
    "attention": [(1, 250, 64)] * 4,
}
_LEAST_SECONDS = 0.005  # Of one timing.


def arguments(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """The parser's own options, `--examples` and `--rounds`."""
    parser.add_argument("--examples", type=Path, default="examples", help="their folder (default: examples)")
    parser.add_argument("--rounds", type=int, default=30, help="how often each is timed (default: 30)")
    args = parser.parse_args(argv)
    if args.rounds < 1 or not (args.examples / "gemm.jir").exists():
        parser.error("it needs at least one round, and jitir's examples: run it in jitir's folder, or give --examples")
    return args


def example(folder: Path, name: str, **options: int) -> Any:
    if (folder / f"{name}.jir").exists():
        return jitir.read(folder / f"{name}.jir")
    if not (folder / f"{name}.py").exists():
        raise UsageError(f"jitir's examples are not in {folder}: run it in jitir's folder, or give --examples")
    module = runpy.run_path(str(folder / f"{name}.py"))
    return module[name if name in module else "tuned_module"](**options)


def in_turns(calls: Sequence[Callable[[], object]], rounds: int, clock: Clock) -> list[list[float]]:
    """For each call, its seconds in each round. They take turns, so that a change in the load falls on all of them."""
    timers = [timeit.Timer(call, timer=clock) for call in calls]
    once = [min(timer.repeat(2, 1)) for timer in timers]  # The first run also fills the caches.
    numbers = [math.ceil(_LEAST_SECONDS / max(seconds, 1e-6)) for seconds in once]
    times = [[timer.timeit(number) / number for timer, number in zip(timers, numbers)] for _ in range(rounds)]
    return [list(column) for column in zip(*times)]


def timed_variants(
    variants: Sequence[Program], shapes: Shapes, backend: str, rounds: int, clock: Clock = time.process_time
) -> list[list[float]]:
    """`in_turns` for forms of one example, which must give the same output. They share arrays, for equal alignment."""
    module, rng = as_module(variants[0]), np.random.default_rng(0)
    types = [buffer.elem for buffer in (module.host or module.kernels[0]).buffers if buffer.elem]
    arrays = [to_stored(rng.random(shape, np.float32), t).astype(stored_dtype(t)) for shape, t in zip(shapes, types)]
    calls, outputs = [functools.partial(jitir.compile(each, backend), *arrays) for each in variants], []
    for call in calls:
        arrays[-1][...] = 0
        call()
        outputs.append(arrays[-1].copy())
        np.testing.assert_array_equal(outputs[-1], outputs[0])
    return in_turns(calls, rounds, clock)
