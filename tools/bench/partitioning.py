"""Times the examples on host C, in CPU time, with and without loop partitioning."""

from __future__ import annotations

import argparse
import functools
import runpy
import statistics
import time
import timeit
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jitir
from jitir.ir.kernel import Kernel
from jitir.passes import optimize
from jitir.passes.loops import partition_loops
from jitir.tools.bench.backends import SHAPES
from jitir.tools.report.table import Table

_PADDED_CONV = [(16, 40, 700), (16, 3, 3, 16), (16, 40, 700)]
_LEAST_SECONDS = 0.005  # Of one timing.


def compare(plain: Kernel, partitioned: Kernel, shapes: Sequence[tuple[int, ...]], rounds: int) -> list[float]:
    """The median milliseconds of each, and the median ratio. They take turns, and must give the same results."""
    calls, outputs = [], []
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]  # Shared: alignment matters.
    for kernel in (plain, partitioned):
        arrays[-1][...] = 0
        call = functools.partial(jitir.compile(kernel), *arrays)
        call()
        outputs.append(arrays[-1].copy())
        calls.append(call)
    np.testing.assert_array_equal(outputs[0], outputs[1])
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    number = max(round(_LEAST_SECONDS / timers[0].timeit(1)), 1)
    times = [[timer.timeit(number) / number * 1e3 for timer in timers] for _ in range(rounds)]
    return [*map(statistics.median, zip(*times)), statistics.median(old / new for old, new in times)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default="examples", help="their folder (default: examples)")
    parser.add_argument("--rounds", type=int, default=30, help="the median of so many runs counts (default: 30)")
    args = parser.parse_args(argv)
    if args.rounds < 1 or not (args.examples / "gemm.jir").exists():
        parser.error("it needs at least one round, and jitir's examples: run it in jitir's folder, or give --examples")
    rows: list[list[str | float | None]] = []
    examples = {name: (jitir.read(args.examples / f"{name}.jir"), shapes) for name, shapes in SHAPES.items()}
    examples["padded_conv"] = runpy.run_path(str(args.examples / "padded_conv.py"))["padded_conv"](), _PADDED_CONV
    for name, (kernel, shapes) in examples.items():
        pairs = {
            "no other pass": (kernel, partition_loops(kernel)),
            "default pipeline": (optimize(kernel, partition=False), optimize(kernel)),
        }
        for label, (plain, partitioned) in pairs.items():
            old, new, ratio = compare(plain, partitioned, shapes, args.rounds)
            changed = "yes" if jitir.to_text(plain) != jitir.to_text(partitioned) else "no"
            rows.append([name, label, changed, f"{old:.3g}", f"{new:.3g}", f"{ratio:.2f}"])
    print(Table(["example", "with", "partitioned", ">ms before", ">ms after", ">speed-up"], rows).text(indent=""))


if __name__ == "__main__":
    main()
