"""Compares each example before and after `optimize`, as the compiler behind each target sees it. It needs no GPU."""

from __future__ import annotations

import argparse
import functools
import math
import re
import runpy
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import jitir
from jitir.backends.runtime.cache import cached
from jitir.backends.runtime.cuda import compile_cubin
from jitir.errors import UsageError
from jitir.fitting.vendor import BACKEND_OF, compiler_of, igc_listing
from jitir.interp.operators import stored_dtype
from jitir.ir.expr import Buffer
from jitir.ir.kernel import Kernel, Module, as_module
from jitir.passes import optimize

# The shapes of each example's arrays, with ragged edges, and the trips of its nest of loops at those sizes.
CASES: dict[str, tuple[list[tuple[int, ...]], tuple[int, ...]]] = {
    "conv": ([(16, 30, 30), (8, 16, 3, 3), (8, 30, 30)], (16, 3, 3)),
    "conv2d": ([(32, 113, 115), (8, 32, 3, 3), (8, 57, 58)], (32, 3, 3)),
    "pool": ([(64, 225, 227), (64, 113, 114)], (3, 3)),
    "gemm": ([(250, 490), (490, 255), (250, 255)], (31, 16)),
    "fused_gemm": ([(100, 250), (250, 200), (100, 200), (100, 200)], (32,)),
    "softmax": ([(500, 1000)] * 2, ()),
    "layernorm": ([(500, 1000), (1000,), (1000,), (500, 1000)], ()),
    "padded_conv": ([(32, 20, 500), (32, 3, 3, 8), (8, 20, 500)], (32,)),
    "half_gemm": ([(120, 500), (500, 250), (250,), (120, 250)], (16,)),
    "attention": ([(1, 250, 64)] * 4, (4,)),
}
JUDGES = ("sm_90", "pvc", "dg2", "c", "opencl")
MOST = 1.05
_LINES = {  # A label, or else an instruction.
    "ptxas": r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(?!NOP)(\S.*?);",
    "igc": r"^(\w+):$|^((?:\(\S+\))?\s+[a-z].*)",
}
_JUMP = re.compile(r"BRA.*\((\S+)\)|(?:jmpi|while|goto\.b)\s[^/]*?(\w+)\s*(?:[{/]|$)")
_ARITHMETIC = re.compile(r"\b(FADD|FMUL|FFMA|FMNMX|HMMA|dpas)|\b(add|mul|mad|sel) .*?>:f ")
_SPILL = re.compile(r"\b(STL|LDL)|scratch space (spill|fill)")

Program = Kernel | Module


class Code:
    """A listing's instructions, and the nest of its loops that has the most float arithmetic."""

    def __init__(self, listing: str, compiler: str) -> None:
        self.lines, labels, ends = list[str](), dict[str, int](), dict[int, int]()
        for label, line in re.findall(_LINES[compiler], listing, re.M):
            if label:
                labels[label] = len(self.lines)
                continue
            self.lines.append(line)
            if (jump := _JUMP.search(line)) and (to := jump[1] or jump[2]) in labels:
                ends[labels[to]] = len(self.lines)
        loops, self.nest = [range(*pair) for pair in ends.items()], [range(len(self.lines))]
        while loops := [loop for loop in loops if loop.start in self.nest[-1] and self.work(loop)]:
            self.nest.append(max(loops, key=lambda loop: (self.work(loop), len(loop))))
            loops.remove(self.nest[-1])

    def work(self, part: range) -> int:
        return sum(bool(_ARITHMETIC.search(self.lines[at])) for at in part)

    def executed(self, trips: Sequence[int], work: float | None = None) -> tuple[float, float]:
        """All instructions and the float ones. The innermost loop runs until `work` is done, however it is unrolled."""
        total = done = before = 0.0
        for depth, part in enumerate(self.nest):
            more = math.prod(trips[:depth]) - before
            if work is not None and depth and part is self.nest[-1]:
                more = (work - done) / self.work(part)
            total, done, before = total + more * len(part), done + more * self.work(part), before + more
        return total, done


class Row(NamedTuple):
    ratio: float
    text: str


def example(folder: Path, name: str) -> Program:
    if (folder / f"{name}.jir").exists():
        return jitir.read(folder / f"{name}.jir")
    module = runpy.run_path(str(folder / f"{name}.py"))
    return module.get(name, module.get("tuned_module"))()  # type: ignore[no-any-return,misc]


def _listing(program: Program) -> str:
    target = as_module(program).kernels[0].target
    source = jitir.emit(program, BACKEND_OF[target.compiler], exact=False)

    def build(path: Path) -> None:
        if target.compiler == "igc":
            path.write_text(igc_listing(source, target))
            return
        if not shutil.which("nvdisasm"):
            raise UsageError("nvdisasm is missing; on PyPI it is in nvidia-cuda-nvdisasm")
        cubin, log = compile_cubin(source, target.name, ["--ptxas-options=-v"])
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(cubin)
            path.write_text(log + "\n" + subprocess.check_output(["nvdisasm", "-c", file.name], text=True))

    return cached(["listing", source, compiler_of(target), target.name], build).read_text()


def counted(pair: Sequence[Program], trips: Sequence[int]) -> Row:
    compiler, listings = as_module(pair[0]).kernels[0].target.compiler, [_listing(each) for each in pair]
    old, new = (Code(listing, compiler) for listing in listings)
    before, work = old.executed(trips)
    after = new.executed(trips, work)[0]
    registers = [re.findall(r"(?:Used |numGRF=)(\d+)", listing)[0] for listing in listings]
    spills = [sum(bool(_SPILL.search(line)) for line in code.lines) for code in (old, new)]
    text = "{:.0f} -> {:.0f} instructions, {} -> {} registers, {} -> {} spills"
    ratio = after / before if spills[1] <= spills[0] * MOST else max(after / before, spills[1] / (spills[0] or 0.5))
    return Row(ratio, text.format(before, after, *registers, *spills))


def _arrays(program: Program, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Their bits are those of small positive floats, in each of the examples' types."""
    params = (as_module(program).host or as_module(program).kernels[0]).params
    dtypes = [np.dtype(stored_dtype(p.symbol.elem)) for p in params if isinstance(p.symbol, Buffer) and p.symbol.elem]
    values = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    return [(v if d.kind == "f" else v.view(np.uint32) >> 16).astype(d) for v, d in zip(values, dtypes)]


def timed(pair: Sequence[Program], backend: str, arrays: list[Any], rounds: int) -> Row:
    """The least processor time. The two take turns, so that a change in the machine's load falls on both."""
    calls, least = [functools.partial(jitir.compile(each, backend), *arrays) for each in pair], [math.inf] * 2
    for at in (0, 1) * (rounds + 1):
        start = time.process_time()
        calls[at]()
        least[at] = min(least[at], time.process_time() - start)
    return Row(least[1] / least[0], f"{least[0] * 1e3:.3g} -> {least[1] * 1e3:.3g} ms")


def judged(program: Program, name: str, judge: str, passes: str | None, rounds: int) -> Row:
    (shapes, trips), is_cpu = CASES[name], judge in ("c", "opencl")
    program = program.with_target("cpu" if is_cpu else judge)
    pair = program, optimize(program, passes)  # type: ignore[type-var]
    if jitir.to_text(pair[0]) == jitir.to_text(pair[1]):
        return Row(1, "left as it is")
    return timed(pair, judge, _arrays(program, shapes), rounds) if is_cpu else counted(pair, trips)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default="examples", help="their folder (default: examples)")
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="EXAMPLE")
    parser.add_argument("--on", nargs="+", choices=JUDGES, default=JUDGES, help="c and opencl use the target cpu")
    parser.add_argument("--rounds", type=int, default=20, help="the best of so many runs counts (default: 20)")
    parser.add_argument("--passes", help="in place of the default pipeline")
    args, worst = parser.parse_args(argv), 0.0
    if args.rounds < 1 or not (args.examples / "gemm.jir").exists():
        parser.error("it needs at least one round, and jitir's examples: run it in jitir's folder, or give --examples")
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
