"""Finds the kernels in oneDNN's output: one printed stage, or a whole log of many."""

from __future__ import annotations

import re
from collections import Counter

import attrs

from jitir.errors import JitirError, Location, ParseError
from jitir.ir.kernel import Kernel
from jitir.ir.target import DEFAULT_TARGET, Target, target_named
from jitir.text.parser import KernelParser, Line, Ranges, code_lines

FIRST_PASS = "inject_external_var_let"
_PREFIX = re.compile(r"\[(TRACE|DEBUG| INFO| WARN|FATAL| ?PERF)\](\[[^\]]*\])?")
_CONFIG = re.compile(r"Exec config:\s*(\w+),(?:.*,)?\s*regs: ([0-9]{1,9})")
_HEADING = re.compile(r"=== After (\S+)")
_RELATION = re.compile(r"\((\w+) (<=|>=|==|<|>) (-?[0-9]{1,20})\)")


@attrs.define
class Stage:
    """A kernel as oneDNN printed it after one pass."""

    file: str
    line: int
    name: str  # The pass, with `:2` on its second run.
    code: list[Line] = attrs.Factory(list)
    relations: list[str] = attrs.Factory(list)
    config: Line | None = None
    whole: bool = True

    def parse(self, target: Target | str | None = None) -> Kernel:
        """`target` stands in for the machine that the text names, which may then be an unknown one."""
        start = Location(self.file, self.line)
        if not self.whole:
            raise ParseError(f"the log is cut off in the stage after {self.name}", start)
        lines = code_lines(self.code)
        if len(lines) > 1 and lines[0][1] == "kernel {" and lines[-1][1] == "}":
            lines = lines[1:-1]
        if not lines:
            raise ParseError("there is no kernel here", start)
        parser = KernelParser("kernel", start, self.target(target), self._ranges())
        for number, line in lines:
            parser.feed(line, Location(self.file, number))
        return parser.finish()

    def target(self, override: Target | str | None = None) -> Target:
        if self.config is None:
            return DEFAULT_TARGET
        number, text = self.config
        try:
            if not (match := _CONFIG.search(text)):
                raise ParseError("expected 'Exec config: NAME, regs: N'")
            machine = DEFAULT_TARGET if override else target_named(match[1])
            return machine.overridden(regs=int(match[2]))
        except JitirError as error:
            raise ParseError(error.cause, Location(self.file, number)) from None

    def _ranges(self) -> Ranges:
        ranges: Ranges = {}
        for name, op, text in _RELATION.findall("\n".join(self.relations)):
            lo, hi = ranges.get(name, (None, None))
            if op[0] != "<":
                least = int(text) + (op == ">")
                lo = least if lo is None else max(lo, least)
            if op[0] != ">":
                most = int(text) - (op == "<")
                hi = most if hi is None else min(hi, most)
            ranges[name] = lo, hi
        return ranges


def find_stages(lines: list[Line], file: str) -> list[list[Stage]]:
    """The stages of each kernel, in order."""
    traced = any("[TRACE]" in line.partition("//")[0] for _, line in lines)
    stages, configs = (_scan_log if traced else _scan_plain)(lines, file)
    kernels: list[list[Stage]] = []
    for stage in stages:
        if not kernels or stage.name == FIRST_PASS:
            kernels.append([])
        kernels[-1].append(stage)
    for kernel in kernels:
        before = [config for config in configs if config[0] <= kernel[0].line]
        runs = Counter[str]()
        for stage in kernel:
            stage.config = before[-1] if before else configs[0] if configs else None
            runs[stage.name] += 1
            stage.name += f":{runs[stage.name]}" * (runs[stage.name] > 1)
    return kernels


def _scan_plain(lines: list[Line], file: str) -> tuple[list[Stage], list[Line]]:
    stages, configs = [Stage(file, 1, "input")], []
    for number, raw in lines:
        line, stage = " ".join(raw.split()), stages[-1]
        if line.startswith("Exec config:"):
            configs.append((number, line))
        elif heading := _HEADING.match(line):
            stages.append(Stage(file, number, heading[1]))
        elif stage.relations or line.startswith("relations:"):
            stage.relations.append(line.partition("//")[0])
        elif not line.startswith("Problem:"):
            stage.code.append((number, line))
    return (stages[1:] if len(stages) > 1 and not code_lines(stages[0].code) else stages), configs


def _scan_log(lines: list[Line], file: str) -> tuple[list[Stage], list[Line]]:
    """A stage is two messages, its code and then its relations. Lines of any other source are skipped."""
    stages: list[Stage] = []
    configs, part = [], ""
    for number, raw in lines:
        prefix = _PREFIX.search(raw)
        if not prefix:
            continue
        line = " ".join(raw[prefix.end() :].split())
        if line.startswith("Exec config:"):
            configs += [(number, line)] * (number < len(lines))  # The last line may have lost digits.
        elif prefix[1] != "TRACE" or prefix[2]:
            continue
        elif heading := _HEADING.match(line):
            if part == "between":
                stages[-1].whole = True
            stages.append(Stage(file, number, heading[1], whole=False))
            part = "code"
        elif part and line.startswith("relations:"):
            part = "relations"
        elif part == "code" and line:
            stages[-1].code.append((number, line))
        elif part == "code" and stages[-1].code:
            part = "between"
        elif part == "relations" and line.startswith("modulus_info"):
            stages[-1].whole, part = True, ""
        elif part == "relations":
            stages[-1].relations.append(line)
    return stages, configs
