"""Counts the instructions that a thread executes, from a listing of NVIDIA's or Intel's machine code."""

from __future__ import annotations

import math
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from jitir.backends.runtime.passing import optional_module
from jitir.errors import UsageError

_LINES = {  # A label, or else an instruction.
    "ptxas": r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+(?!NOP)(\S.*?);",
    "igc": r"^(\w+):$|^((?:\(\S+\))?\s+[a-z].*)",
}
_JUMP = re.compile(r"BRA.*\((\S+)\)|(?:jmpi|while|goto\.b)\s[^/]*?(\w+)\s*(?:[{/]|$)")
_ARITHMETIC = re.compile(r"\b(FADD|FMUL|FFMA|FMNMX|HMMA|dpas)|\b(add|mul|mad|sel) .*?>:f ")
_SPILL = re.compile(r"\b(STL|LDL)|scratch space (spill|fill)")


def disassembled(cubin: bytes) -> str:
    if not (nvdisasm := optional_module("cuda.pathfinder", "cuda").find_nvidia_binary_utility("nvdisasm")):
        raise UsageError("nvdisasm is missing; on PyPI it is in nvidia-cuda-nvdisasm")
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([nvdisasm, "-c", file.name], text=True)


class Code:
    """A listing's instructions, its loops, and the nest of those that has the most float arithmetic."""

    def __init__(self, listing: str, compiler: str) -> None:
        self.lines, labels, ends = list[str](), dict[str, int](), dict[int, int]()
        for label, line in re.findall(_LINES[compiler], listing, re.M):
            if label:
                labels[label] = len(self.lines)
                continue
            self.lines.append(line)
            if (jump := _JUMP.search(line)) and (to := jump[1] or jump[2]) in labels:
                ends[labels[to]] = len(self.lines)
        self.spills = sum(bool(_SPILL.search(line)) for line in self.lines)
        self.loops = loops = [range(*pair) for pair in ends.items()]
        self.nest = [range(len(self.lines))]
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
