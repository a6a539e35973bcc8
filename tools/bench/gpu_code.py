"""Compiles five examples with jitir and with Triton for sm_90, and counts the instructions. It needs no GPU."""

from __future__ import annotations

import math
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import attrs

from jitir.backends.runtime.cuda import compile_cubin
from jitir.backends.runtime.passing import optional_module
from jitir.backends.source import emit
from jitir.tools.bench.examples import example
from jitir.tools.bench.jobs import Comparison
from jitir.tools.bench.listings import Code, disassembled


@attrs.frozen
class Case:
    """A warp's one loop executes `work` of the instruction `marker` in all, however the compiler unrolls it."""

    options: dict[str, int]  # For the example.
    signature: str  # Of Triton's kernel. A * marks an integer that 16 divides, as it does in the example.
    constants: dict[str, float]
    warps: int
    outputs: int  # Of one warp.
    marker: str = ""
    work: int = 0


_MMA = 16 * 8 * 16
_SCALE = math.log2(math.e) / 8
# Rows of 1,024 columns, a depth of 1,024, 1,024 keys, and 64 input channels.
CASES = {
    "softmax": Case({"align": 16}, "*fp32 *fp32 i32*", {"BLOCK": 1024}, 1, 1024),
    "layernorm": Case({"align": 16}, "*fp32 *fp32 *fp32 *fp32 i32*", {"BLOCK": 1024}, 1, 1024),
    "attention": Case(
        {},
        "*fp16 *fp16 *fp16 *fp16 i32",
        {"DIM": 64, "ROWS": 128, "KEYS": 64, "SCALE": _SCALE},
        4,
        2048,
        "HMMA",
        2 * 2048 * 1024 // _MMA,
    ),
    "half_gemm": Case(
        {"align": 16},
        "*fp16 *fp16 *fp32 *fp16 i32 i32* i32*",
        {"TILE": 128, "DEPTH": 32},
        4,
        4096,
        "HMMA",
        4096 * 1024 // _MMA,
    ),
    "padded_conv": Case(
        {}, "*fp32 *fp32 *fp32 i32 i32* i32 i32", {"CHANNELS": 8, "BLOCK": 128}, 1, 1024, "FFMA", 1024 * 9 * 64 // 32
    ),
}


class Binary(NamedTuple):
    instructions: float  # That one warp executes.
    registers: int
    spills: int  # Instructions that touch the stack.


def counted(cubin: bytes, case: Case) -> Binary:
    """Code outside loops counts once, whatever its branches skip. Of the loops, only the one with most work runs."""
    code = Code(disassembled(cubin), "ptxas")
    lines = code.lines[: max(at for at, line in enumerate(code.lines) if "EXIT" in line) + 1]

    def markers(part: Iterable[int]) -> int:
        return sum(case.marker in lines[at] for at in part)

    once = [at for at in range(len(lines)) if not any(at in loop for loop in code.loops)]
    total: float = len(once)
    if case.work:
        main = max((loop for loop in code.loops if loop.stop <= len(lines)), key=markers)
        total += len(main) * (case.work - markers(once)) / markers(main)
    return Binary(total, max(map(int, re.findall(r"\bR(\d+)", " ".join(lines)))) + 1, code.spills)


def with_jitir(examples: Path, name: str) -> bytes:
    source = emit(example(examples, name, **CASES[name].options), "cuda", exact=False)
    return compile_cubin(source, "sm_90", ["--no-cache"])[0]


def with_triton(name: str, stages: int) -> bytes:
    """With `mma.sync`, as in jitir, and not Hopper's own `wgmma`."""
    triton, case = optional_module("triton", "triton"), CASES[name]
    function, words = getattr(import_module("jitir.tools.bench.triton_kernels"), name), case.signature.split()
    types = [word.removesuffix("*") for word in words] + ["constexpr"] * len(case.constants)
    aligned = {(at,): [["tt.divisibility", 16]] for at, word in enumerate(words) if "*" in word}
    source = triton.compiler.ASTSource(function, dict(zip(function.arg_names, types)), case.constants, aligned)
    target = import_module("triton.backends.compiler").GPUTarget("cuda", 90, 32)
    settings = {"DISABLE_MMA_V3": "1", "TRITON_DEFAULT_FP_FUSION": "1"}
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, settings, TRITON_CACHE_DIR=cache):
        return bytes(triton.compile(source, target, {"num_warps": case.warps, "num_stages": stages}).asm["cubin"])


def _timed(repeats: int, build: Any, *args: Any) -> tuple[bytes, float]:
    """The least processor time, that of child processes included."""
    times = []
    for _ in range(repeats + 1):  # The first loads libraries.
        start = time.process_time() + sum(os.times()[2:4])
        cubin = build(*args)
        times.append(time.process_time() + sum(os.times()[2:4]) - start)
    return cubin, min(times)


def beside_triton(examples: Path, repeats: int) -> Iterator[Comparison]:
    """Triton's count is the better of no pipelining and its default of three stages. Its time is the default's."""
    counts, times = [], []
    for name, case in CASES.items():
        theirs, their_seconds = _timed(repeats, with_triton, name, 3)
        cubin, seconds = _timed(repeats, with_jitir, examples, name)
        own, peer = counted(cubin, case), min(counted(theirs, case), counted(with_triton(name, 1), case))
        counts.append((own.instructions / case.outputs, peer.instructions / case.outputs))
        times.append((seconds, their_seconds))
        yield Comparison(name, None, "triton", "instructions/output", *counts[-1], 1 / 1.25)
        yield Comparison(name, None, "triton", "registers", own.registers, peer.registers, None)
        yield Comparison(name, None, "triton", "s to compile", *times[-1], None)
        if own.spills:  # Any is too many.
            yield Comparison(name, None, "none", "spills", own.spills, 0, 1)
    for pairs, unit, target in ((counts, "instructions/output", 1 / 0.9), (times, "s to compile", 2)):
        own_mean, peer_mean = map(statistics.geometric_mean, zip(*pairs))
        yield Comparison("geometric mean", None, "triton", unit, own_mean, peer_mean, target)
