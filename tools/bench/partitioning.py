"""Times the examples on host C, in CPU time, with and without loop partitioning."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from operator import truediv
from statistics import median

from jitir.passes import optimize
from jitir.passes.loops import partition_loops
from jitir.tools.bench.examples import SHAPES, arguments, example, timed_variants
from jitir.tools.report.table import Table

_SHAPES = {name: SHAPES[name] for name in ("gemm", "pool", "conv")} | {
    "conv2d": [(32, 113, 115), (32, 32, 3, 3), (32, 57, 58)],
    "padded_conv": [(16, 40, 700), (16, 3, 3, 16), (16, 40, 700)],
}


def main(argv: Sequence[str] | None = None) -> None:
    args, rows = arguments(argparse.ArgumentParser(description=__doc__), argv), []
    for name, shapes in _SHAPES.items():
        kernel = example(args.examples, name)
        pairs = {
            "no other pass": (kernel, partition_loops(kernel)),
            "default pipeline": (optimize(kernel, partition=False), optimize(kernel)),
        }
        for label, pair in pairs.items():
            old, new = timed_variants(pair, shapes, "c", args.rounds)
            figures = f"{median(old) * 1e3:.3g}", f"{median(new) * 1e3:.3g}", f"{median(map(truediv, old, new)):.2f}"
            rows.append([name, label, "yes" if str(pair[0]) != str(pair[1]) else "no", *figures])
    print(Table(["example", "with", "partitioned", ">ms before", ">ms after", ">speed-up"], rows).text(indent=""))


if __name__ == "__main__":
    main()
