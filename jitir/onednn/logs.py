"""Finds the kernels in oneDNN's output: one printed stage, or a whole log of many."""

from __future__ import annotations

import re
from array import array
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

import attrs

from jitir.errors import JitirError, Location, ParseError
from jitir.ir.kernel import Kernel
from jitir.ir.target import DEFAULT_TARGET, TARGETS, Target
from jitir.onednn.reading import OnednnParser
from jitir.text.parser import Line, Ranges

FIRST_PASS = "inject_external_var_let"
_REORDER_REGS, _REORDER_SIMD = 128, 16
_PREFIX = re.compile(r"\[(TRACE|DEBUG| INFO| WARN|FATAL| ?PERF)\](\[[^\]]*\])?")
_CONFIG = re.compile(r"Exec config:\s*(\w+),(?:.*?(?<!vec )SIMD: ([0-9]{1,2}),)?.*?regs: ([0-9]{1,9})")
_HEADING = re.compile(r"=== After (\S+)")
_KIND = re.compile(r"(Reorder|Pooling) kernel body:")
_RELATION = re.compile(r"\((\w+) (<=|>=|==|<|>) (-?[0-9]{1,20})\)")
_STATEMENT = re.compile(r"alloc \w|\}|.*\{$|\w+[.\[]\S* = |[\w.:]+(\[.*\])?\(.*\)( \{.*\})?$")
_LOG_LINES = ("onednn_verbose", "dnnl_verbose")


@attrs.define
class Stage:
    """A kernel as oneDNN printed it after one pass."""

    file: str
    line: int
    name: str  # The pass, with `:2` on its second run.
    whole: bool = True
    config: Line | None = None
    has_own_config: bool = True  # If not, `config` is another kernel's, and tells only the machine.
    # A log has many stages, so their lines are kept as bytes, and not as an object each.
    _code: bytearray = attrs.field(factory=bytearray, init=False, repr=False)
    _numbers: array[int] = attrs.field(factory=lambda: array("I"), init=False, repr=False)
    _relations: bytearray = attrs.field(factory=bytearray, init=False, repr=False)

    @property
    def size(self) -> int:
        """Its lines of code."""
        return len(self._numbers)

    def add_code(self, number: int, line: str) -> None:
        if line := line.partition("//")[0].rstrip():
            self._code += f"{line}\n".encode(errors="replace")
            self._numbers.append(number)

    def add_relations(self, line: str) -> None:
        self._relations += line.partition("//")[0].encode(errors="replace")

    def parse(self, target: Target | str | None = None) -> Kernel:
        """`target` stands in for the machine that the text names, which may then be an unknown one."""
        start = Location(self.file, self.line)
        if not self.whole:
            raise ParseError(f"the log is cut off in the stage after {self.name}", start)
        lines = list(zip(self._numbers, self._code.decode().split("\n")))
        if len(lines) > 1 and lines[0][1] == "kernel {" and lines[-1][1] == "}":
            lines = lines[1:-1]
        if not lines:
            raise ParseError("there is no kernel here", start)
        parser = OnednnParser("kernel", start, self.target(target), self._ranges())
        for number, line in lines:
            parser.feed(line, Location(self.file, number))
        return parser.finish()

    def target(self, override: Target | str | None = None) -> Target:
        """The machine that the text names. `override` serves where it names none, or an unknown one."""
        machine = attrs.evolve(DEFAULT_TARGET.overridden(override), onednn=True)
        if self.config is not None:
            number, text = self.config
            try:
                if not (match := _CONFIG.search(text)):
                    raise ParseError("expected 'Exec config: NAME, regs: N'")
                name = match[1] if match[1].lower() in TARGETS else match[1].replace("_", "")
                machine = machine if override and name.lower() not in TARGETS else machine.overridden(name)
                machine = attrs.evolve(machine, regs=int(match[3]), simd=int(match[2] or 0))
            except JitirError as error:
                raise ParseError(error.cause, Location(self.file, number)) from None
        return machine if self.has_own_config else attrs.evolve(machine, regs=_REORDER_REGS, simd=_REORDER_SIMD)

    def _ranges(self) -> Ranges:
        ranges: Ranges = {}
        for name, op, text in _RELATION.findall(self._relations.decode()):
            lo, hi = ranges.get(name, (None, None))
            if op[0] != "<":
                least = int(text) + (op == ">")
                lo = least if lo is None else max(lo, least)
            if op[0] != ">":
                most = int(text) - (op == "<")
                hi = most if hi is None else min(hi, most)
            ranges[name] = lo, hi
        return ranges


def find_stages(lines: Iterable[Line], file: str) -> list[list[Stage]]:
    """The stages of each kernel, in order. The lines are those that are not blank."""
    scan = _Scan(file)
    for number, line in lines:
        scan.feed(number, line)
    kernels = scan.kernels
    if not kernels and not scan.is_log:
        kernels = [[scan.headless]]
    for kernel, config in zip(kernels, _configs(kernels, scan)):
        runs = Counter[str]()
        for stage in kernel:
            stage.config, stage.has_own_config = config
            runs[stage.name] += 1
            stage.name += f":{runs[stage.name]}" * (runs[stage.name] > 1)
    if not kernels:
        raise ParseError(
            "the log holds no kernel: build oneDNN with -DONEDNN_DEV_MODE=ON, "
            "and run it with ONEDNN_VERBOSE=debuginfo=200",
            Location(file, 0),
        )
    return kernels


def _configs(kernels: list[list[Stage]], scan: _Scan) -> Iterator[tuple[Line | None, bool]]:
    """Each kernel's configuration, and whether it is its own.

    A convolution prints its own before its kernel, and before the reorders that it creates. A pooling prints its
    own after its kernel, and a reorder prints none.
    """
    numbers = [number for number, _ in scan.configs]
    for at, kernel in enumerate(kernels):
        kind, earlier = scan.kinds.get(at), bisect_right(numbers, kernel[0].line)
        is_next = kind == "Pooling" and earlier < len(numbers)
        config = scan.configs[earlier if is_next else max(earlier - 1, 0)] if numbers else None
        yield config, kind is None or is_next


class _Scan:
    """Sorts lines into stages. A stage has its code, and then its relations if oneDNN is recent.

    From oneDNN 3.8 on each line of a log has a prefix, and lines of any other source are skipped. Before that only
    a blank line, followed by what is no statement, ends the code.
    """

    def __init__(self, file: str) -> None:
        self.file, self.kernels, self.configs = file, list[list[Stage]](), list[Line]()
        self.kinds: dict[int, str] = {}  # For each kernel that is no convolution.
        self.is_log = self.is_traced = False
        self.stage = self.headless = Stage(file, 1, "input")
        self.part, self.previous = "code", 0

    def feed(self, number: int, raw: str) -> None:
        prefix = _PREFIX.search(raw) if "[" in raw else None
        if prefix and "//" in raw[: prefix.start()]:
            prefix = None
        self.is_traced |= prefix is not None and prefix[1] == "TRACE"
        self.is_log |= prefix is not None or raw.startswith(_LOG_LINES)
        if self.is_traced and not prefix:
            return
        line = " ".join(raw[prefix.end() if prefix else 0 :].split())
        follows_a_gap, self.previous = number > self.previous + 1, number
        if line.startswith("Exec config:"):
            self.configs += [(number, line)] * (raw.endswith("\n") or not self.is_log)  # It may have lost digits.
        elif kind := _KIND.match(line):
            self.kinds[len(self.kernels) - 1], self.part = kind[1], ""
        elif prefix and (prefix[1] != "TRACE" or prefix[2]):
            return
        elif heading := _HEADING.match(line):
            self._start(Stage(self.file, number, heading[1], whole=not prefix))
        elif self.part and line.startswith("relations:"):
            self.part = "relations"
            self.stage.add_relations(line)
        elif self.part == "relations":
            self.stage.add_relations(line)
            if line.startswith("modulus_info"):
                self.stage.whole, self.part = True, ""
        elif self.part == "code":
            self._code(number, line, follows_a_gap)

    def _start(self, stage: Stage) -> None:
        self.stage.whole |= self.part == "between"
        if not self.kernels or stage.name == FIRST_PASS:
            self.kernels.append([])
        self.is_log |= stage.name == FIRST_PASS and self.headless.size > 0
        self.kernels[-1].append(stage)
        self.stage, self.part = stage, "code"

    def _code(self, number: int, line: str, follows_a_gap: bool) -> None:
        if self.is_traced:
            ends = not line
        else:
            ends = self.is_log and follows_a_gap and not line.startswith("//") and not _STATEMENT.match(line)
        if ends and self.stage.size:
            self.part = "between"
        elif not line.startswith(("Problem:", *_LOG_LINES)):
            self.stage.add_code(number, line)
