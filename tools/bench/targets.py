"""Compares each example before and after `optimize`, as the compiler behind each target sees it. It needs no GPU."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

import jitir
from jitir.backends.dialects import BACKEND_OF
from jitir.backends.runtime.cuda import compile_cubin
from jitir.errors import UsageError
from jitir.fitting.vendor import compiler_of, igc_listing
from jitir.ir.target import Target, target_named
from jitir.passes import optimize
from jitir.tools.bench.examples import SHAPES, Program, arguments, example, timed_variants
from jitir.tools.bench.listings import Code, disassembled

# The trips of each example's nest of loops, at the sizes of `SHAPES`.
TRIPS = {
    "conv": (16, 3, 3),
    "conv2d": (32, 3, 3),
    "pool": (3, 3),
    "gemm": (31, 16),
    "fused_gemm": (32,),
    "padded_conv": (32,),
    "half_gemm": (16,),
    "attention": (4,),
}
JUDGES = ("sm_90", "pvc", "dg2", "c", "opencl")
MOST = 1.05


def _listing(program: Program, target: Target) -> str:
    compiler_of(target)  # Says if it is missing.
    source = jitir.emit(program, BACKEND_OF[target.compiler], exact=False)
    if target.compiler == "igc":
        return igc_listing(source, target)
    cubin, log = compile_cubin(source, target.name, ["--ptxas-options=-v"])
    return f"{log}\n{disassembled(cubin)}"


def counted(pair: Sequence[Program], target: Target, trips: Sequence[int]) -> tuple[float, str]:
    listings = [_listing(each, target) for each in pair]
    old, new = (Code(listing, target.compiler) for listing in listings)
    before, work = old.executed(trips)
    after = new.executed(trips, work)[0]
    registers = " -> ".join(re.findall(r"(?:Used |numGRF=)(\d+)", listing)[0] for listing in listings)
    more_spills = new.spills / (old.spills or 0.5)
    text = f"{before:.0f} -> {after:.0f} instructions, {registers} registers, {old.spills} -> {new.spills} spills"
    return max(after / before, more_spills if more_spills > MOST else 0), text


def judged(program: Program, name: str, judge: str, passes: str | None, rounds: int) -> tuple[float, str]:
    """The optimised program's time or instructions as a share of the plain one's, and the figures as text."""
    is_cpu = judge in ("c", "opencl")
    program = program.with_target("cpu" if is_cpu else judge)
    pair = program, optimize(program, passes)  # type: ignore[type-var]
    if jitir.to_text(pair[0]) == jitir.to_text(pair[1]):
        return 1, "left as it is"
    if not is_cpu:
        return counted(pair, target_named(judge), TRIPS.get(name, ()))
    before, after = map(min, timed_variants(pair, SHAPES[name], judge, rounds))
    return after / before, f"{before * 1e3:.3g} -> {after * 1e3:.3g} ms"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES, metavar="EXAMPLE")
    parser.add_argument("--on", nargs="+", choices=JUDGES, default=JUDGES, help="c and opencl use the target cpu")
    parser.add_argument("--passes", help="in place of the default pipeline")
    args, worst = arguments(parser, argv), 0.0
    for name in args.only:
        program = example(args.examples, name)
        for judge in args.on:
            try:
                ratio, text = judged(program, name, judge, args.passes, args.rounds)
            except UsageError as error:
                print(f"{name:12} {judge:7} skipped: {error}")
                continue
            print(f"{name:12} {judge:7} {ratio:5.2f}  {text}{'  WORSE' * (ratio > MOST)}", flush=True)
            worst = max(worst, ratio)
    return int(worst > MOST)


if __name__ == "__main__":
    raise SystemExit(main())
