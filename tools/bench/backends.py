"""Times the examples on each back end, with and without `optimize`, and the overhead of a call."""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence

from jitir.backends.dialects import DIALECTS
from jitir.errors import UsageError
from jitir.fitting.vendor import vendor_figures
from jitir.ir.kernel import Kernel
from jitir.passes import optimize
from jitir.tools.bench import examples

SHAPES = {name: examples.SHAPES[name] for name in ("gemm", "conv2d", "pool", "conv")}
_COMPILERS = {"NVRTC, sm_90": "sm_90", "ocloc, pvc": "pvc"}


def _change(pair: Sequence[Kernel], shapes: examples.Shapes, judge: str, rounds: int) -> str:
    if judge in _COMPILERS:
        figures = (vendor_figures(kernel.with_target(_COMPILERS[judge])) for kernel in pair)
        return " -> ".join(f"{each.registers} registers, {each.spills} B of spills" for each in figures)
    plain, better = map(min, examples.timed_variants(pair, shapes, judge, rounds, time.perf_counter))
    return f"{plain * 1e3:.3g} ms -> {better * 1e3:.3g} ms, {better / plain:.3f} of the time"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", help="in place of the default pipeline")
    args = examples.arguments(parser, argv)
    for name, shapes in SHAPES.items():
        print(f"{name} on {shapes}, plain -> optimised")
        kernel = examples.example(args.examples, name)
        pair = kernel, optimize(kernel, args.passes)
        for judge in (*DIALECTS, *_COMPILERS):
            try:
                print(f"  {judge:14} {_change(pair, shapes, judge, args.rounds)}", flush=True)
            except UsageError as error:
                print(f"  {judge:14} skipped: {error}")
    (times,) = examples.timed_variants([examples.example(args.examples, "gemm")], [(1, 1)] * 3, "c", args.rounds)
    print(f"one call\n  {'c':14} {min(times) * 1e6:.1f} µs for a whole 1x1x1 gemm")


if __name__ == "__main__":
    main()
