"""Compiles five examples with jitir and with Triton for sm_90, and counts the instructions. It needs no GPU."""

from __future__ import annotations

import math
import os
import re
import runpy
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import attrs

from jitir.backends.runtime.cuda import compile_cubin
from jitir.backends.runtime.passing import optional_module
from jitir.backends.source import emit
from jitir.errors import UsageError
from jitir.tools.bench.jobs import Comparison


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


def disassembled(cubin: bytes) -> str:
    tools = Path(optional_module("triton", "triton").__file__).parent / "backends/nvidia/bin"
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.run([tools / "nvdisasm", "-c", file.name], check=True, capture_output=True, text=True).stdout


def counted(listing: str, case: Case) -> Binary:
    """Code outside loops counts once, whatever its branches skip. Of the loops, only the one with most work runs."""
    code, labels = list[str](), dict[str, int]()
    for label, instruction in re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(.*?);", listing, re.M):
        if label:
            labels[label] = len(code)
        else:
            code.append(instruction)
    code = code[: max(at for at, each in enumerate(code) if "EXIT" in each) + 1]
    jumps = [
        (labels[match[1]], at + 1) for at, each in enumerate(code) if (match := re.search(r"BRA.*\((\S+)\)", each))
    ]
    loops = [range(start, end) for start, end in jumps if start < end]
    markers = [bool(case.marker) and case.marker in each for each in code]
    once = [at for at in range(len(code)) if not any(at in loop for loop in loops)]
    total: float = len(once)
    if case.work:
        main = max(loops, key=lambda loop: sum(markers[at] for at in loop))
        total += len(main) * (case.work - sum(markers[at] for at in once)) / sum(markers[at] for at in main)
    registers = max(map(int, re.findall(r"\bR(\d+)", " ".join(code)))) + 1
    return Binary(total, registers, sum(bool(re.search(r"\b(STL|LDL)", each)) for each in code))


def with_jitir(examples: Path, name: str) -> bytes:
    kernel = runpy.run_path(str(examples / f"{name}.py"))[name](**CASES[name].options)
    return compile_cubin(emit(kernel, "cuda", exact=False), "sm_90", ["--no-cache"])[0]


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
    optional_module("triton", "triton")
    if not (examples / "softmax.py").exists():
        raise UsageError(f"jitir's examples are not in {examples}: run it in jitir's folder, or give --examples")
    counts, times = [], []
    for name, case in CASES.items():
        (cubin, seconds), (theirs, their_seconds) = (
            _timed(repeats, with_jitir, examples, name),
            _timed(repeats, with_triton, name, 3),
        )
        own, peer = (
            counted(disassembled(cubin), case),
            min(counted(disassembled(each), case) for each in (theirs, with_triton(name, 1))),
        )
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
