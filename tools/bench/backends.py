"""Times the examples on each back end, with and without `optimize`, and the overhead of a call."""

from __future__ import annotations

import argparse
import functools
import re
import shutil
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jitir
from jitir.backends.dialects import DIALECTS
from jitir.backends.runtime.cuda import compile_cubin
from jitir.backends.runtime.opencl import EXACT_DIVISION
from jitir.errors import UsageError
from jitir.ir.kernel import Kernel
from jitir.passes import optimize

# The shapes of each example's arrays, with ragged edges.
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "gemm": [(500, 490), (490, 510), (500, 510)],
    "conv2d": [(32, 113, 115), (32, 32, 3, 3), (32, 57, 58)],
    "pool": [(64, 225, 227), (64, 113, 114)],
    "conv": [(16, 30, 30), (8, 16, 3, 3), (8, 30, 30)],
}
_CALLS = 2000


def fastest(calls: Sequence[Callable[[], None]], rounds: int, number: int = 1) -> list[float]:
    """Seconds for each. They take turns, so that a change in the machine's load falls on all of them."""
    times = [[timeit.timeit(call, number=number) / number for call in calls] for _ in range(rounds + 1)]
    return [min(column) for column in zip(*times[1:])]


def _arrays(shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    return [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]


def _nvrtc_registers(kernel: Kernel) -> str:
    log = compile_cubin(jitir.emit(kernel, "cuda", lanes=1), "sm_90", ["--ptxas-options=-v"])[1]
    registers, spilled = re.findall(r"Used (\d+) registers", log), re.findall(r"(\d+) bytes spill stores", log)
    return f"{registers[0]} registers, {spilled[0]} B spilled"


def _ocloc_registers(kernel: Kernel) -> str:
    """Intel's compiler gives a thread a fixed register file, so pressure shows as a narrower SIMD or as spills."""
    if not shutil.which("ocloc"):
        raise UsageError("ocloc is not installed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cl").write_text(jitir.emit(kernel, "opencl"))
        command = f"ocloc -file kernel.cl -device pvc --format zebin -options {EXACT_DIVISION}".split()
        log = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
        notes = next(Path(folder).glob("*.bin")).read_text("latin-1")
    registers, width = (re.findall(rf"{key}:\s*(\d+)", notes)[0] for key in ("grf_count", "simd_size"))
    spilled = re.findall(r"spilled around (\d+)", log) or ["0"]
    return f"{registers} registers at SIMD{width}, {spilled[0]} spilled"


def _times(backend: str, pair: Sequence[Kernel], arrays: list[Any], rounds: int) -> str:
    plain, better = fastest([functools.partial(jitir.compile(kernel, backend), *arrays) for kernel in pair], rounds)
    return f"{plain * 1e3:.3g} ms -> {better * 1e3:.3g} ms, {better / plain:.3f} of the time"


def _change(measure: Callable[[Kernel], object], pair: Sequence[Kernel]) -> str:
    return " -> ".join(str(measure(kernel)) for kernel in pair)


def _report(label: str, measure: Callable[..., str], *args: Any) -> None:
    try:
        print(f"  {label:14} {measure(*args)}", flush=True)
    except UsageError as error:
        print(f"  {label:14} skipped: {error}")


def _call_overhead(gemm: Kernel, rounds: int) -> str:
    call = functools.partial(jitir.compile(gemm), *_arrays([(1, 1)] * 3))
    return f"{fastest([call], rounds, _CALLS)[0] * 1e6:.1f} µs for a whole 1x1x1 gemm"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, default="examples", help="their folder (default: examples)")
    parser.add_argument("--rounds", type=int, default=30, help="the best of so many runs counts (default: 30)")
    parser.add_argument("--passes", help="in place of the default pipeline")
    args = parser.parse_args(argv)
    if args.rounds < 1 or not (args.examples / "gemm.jir").exists():
        parser.error("it needs at least one round, and jitir's examples: run it in jitir's folder, or give --examples")
    kernels = {name: jitir.read(args.examples / f"{name}.jir") for name in SHAPES}
    for name, kernel in kernels.items():
        print(f"{name} on {SHAPES[name]}, plain -> optimised")
        pair = kernel, optimize(kernel, args.passes)
        for backend in DIALECTS:
            _report(backend, _times, backend, pair, _arrays(SHAPES[name]), args.rounds)
        _report("NVRTC, sm_90", _change, _nvrtc_registers, pair)
        _report("ocloc, pvc", _change, _ocloc_registers, pair)
    print("one call")
    _report("c", _call_overhead, kernels["gemm"], args.rounds)


if __name__ == "__main__":
    main()
