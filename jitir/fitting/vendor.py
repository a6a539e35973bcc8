"""Asks NVIDIA's or Intel's compiler what it makes of a kernel. Neither needs a GPU."""

from __future__ import annotations

import json
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import attrs

from jitir.backends.dialects import BACKEND_OF
from jitir.backends.runtime.cache import cached
from jitir.backends.runtime.cuda import compile_cubin, open_nvrtc
from jitir.backends.runtime.opencl import EXACT_DIVISION
from jitir.backends.source import emit
from jitir.errors import EmitError, UsageError
from jitir.ir.kernel import Kernel
from jitir.ir.target import Target

_NOP, _GLOBAL_LOAD = 0x918, 0x981  # The low 12 bits of these instructions, from sm_70 on.
_EXECUTABLE = 4  # The flag of an ELF section.
_OCLOC_DEVICES = {"dg2": "acm-g10"}


@attrs.frozen
class Figures:
    """Static counts in the machine code, and not times. Spills are in bytes of one thread, or work-item."""

    registers: int
    spill_stores: int
    spill_loads: int
    global_loads: int
    instructions: int

    @property
    def spills(self) -> int:
        return self.spill_stores + self.spill_loads


def compiler_of(target: Target) -> str:
    """The name and version of the target's compiler. A `UsageError` says why there is none."""
    if target.compiler == "ptxas":
        return "NVRTC {}.{}".format(*open_nvrtc().nvrtcVersion()[1:])
    if target.compiler != "igc":
        raise UsageError(f"no vendor's compiler allocates the registers of {target.name}; try sm_90, pvc or dg2")
    if not shutil.which("ocloc"):
        raise UsageError("ocloc is missing; on Debian it is in intel-opencl-icd")
    with tempfile.TemporaryDirectory() as folder:  # It writes its answer to a file.
        subprocess.run(["ocloc", "query", "OCL_DRIVER_VERSION"], cwd=folder, capture_output=True)
        return " ".join(["ocloc", *(path.read_text().strip("\0\n ") for path in Path(folder).iterdir())])


def vendor_figures(kernel: Kernel) -> Figures:
    """What the compiler of the kernel's target reports under `target.regs`. Answers are kept on disk."""
    target, version = kernel.target, compiler_of(kernel.target)
    source = emit(kernel, BACKEND_OF[target.compiler])
    measure = _of_ptxas if target.compiler == "ptxas" else _of_igc

    def build(path: Path) -> None:
        path.write_text(json.dumps(attrs.astuple(measure(source, target))))

    if "#include" in source:  # A header may have changed.
        return measure(source, target)
    return Figures(*json.loads(cached(["figures", source, version, target.name, str(target.regs)], build).read_text()))


def _number(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text)))


def _of_ptxas(source: str, target: Target) -> Figures:
    cubin, log = compile_cubin(source, target.name, ["--ptxas-options=-v"])
    table, size, count = struct.unpack_from("<Q10xHH", cubin, 0x28)  # Where the headers of its sections are.
    opcodes: list[int] = []
    for header in range(table, table + size * count, size):
        _, _, flags, _, start, length = struct.unpack_from("<IIQQQQ", cubin, header)
        if flags & _EXECUTABLE:
            opcodes += [cubin[at] | (cubin[at + 1] & 15) << 8 for at in range(start, start + length, 16)]
    return Figures(
        _number(r"Used (\d+) registers", log),
        _number(r"(\d+) bytes spill stores", log),
        _number(r"(\d+) bytes spill loads", log),
        opcodes.count(_GLOBAL_LOAD),
        len(opcodes) - opcodes.count(_NOP),
    )


def igc_listing(source: str, target: Target) -> str:
    """The assembly that IGC dumps. It may compile a kernel twice, and then keeps the one that spills less."""
    if target.regs not in (128, 256):
        raise UsageError(f"a thread of {target.name} has 128 or 256 registers, not {target.regs}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cl").write_text(source)
        options = EXACT_DIVISION + " -cl-intel-256-GRF-per-thread" * (target.regs == 256)
        device = _OCLOC_DEVICES.get(target.name, target.name)
        done = subprocess.run(
            ["ocloc", "compile", "-file", "kernel.cl", "-device", device, "-options", options],
            cwd=folder,
            env=os.environ
            | {"IGC_ShaderDumpEnable": "1", "IGC_ShaderDumpFilter": r".*\.asm", "IGC_DumpToCustomDir": folder},
            capture_output=True,
            text=True,
        )
        listings = [path.read_text() for path in sorted(Path(folder).glob("*entry*.asm"))]
    if done.returncode or not listings:
        raise EmitError(f"ocloc failed:\n{done.stdout.strip()}")
    return min(listings, key=lambda listing: _number(r"//\.spill size (\d+)", listing))


def _of_igc(source: str, target: Target) -> Figures:
    text = igc_listing(source, target)
    written, read = (_number(rf"{way}.*scratch space {kind}", text) for way, kind in _SCRATCH)
    return Figures(
        _number(r"numGRF=(\d+)", text),
        written * target.grf_bytes // target.simd,
        read * target.grf_bytes // target.simd,
        len(re.findall(r"\bload\.ugm(?!.*bti\[255\])", text)),  # The others fetch the kernel's arguments.
        _number(r"//\.instCount (\d+)", text),
    )


_SCRATCH = ((r"wr:\w+\+(\d+)", "spill"), (r"rd:(\d+)", "fill"))  # The registers that a message moves.
