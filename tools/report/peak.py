"""Where a kernel's registers peak, and what holds them."""

from __future__ import annotations

from functools import cached_property
from operator import add
from typing import Any, NamedTuple

from jitir.analysis.liveness import live_pressure, live_ranges
from jitir.analysis.measure import Measured
from jitir.analysis.registers import header_buffers
from jitir.errors import JitirError
from jitir.files import FilePath, numbered_stages, to_lines
from jitir.ir.expr import Buffer
from jitir.ir.kernel import Kernel
from jitir.ir.stmt import Stmt
from jitir.ir.target import Target
from jitir.ir.verify import verify
from jitir.passes.shorten_scopes import shortened
from jitir.text.names import choose_names
from jitir.text.syntax import as_identifier
from jitir.tools.report.breakdown import LoopCost, by_kind, by_loop, line_of
from jitir.tools.report.demand import Demand, amount, in_units, unit
from jitir.tools.report.table import Cell, Table, aligned, cut, figure, percent

TOP = 15
TEMPORARIES = "temporaries"


class Value(NamedTuple):
    """A let or an alloc that takes registers. Its ranges are of statements, numbered from 0 in program order."""

    name: str
    kind: str  # "buffer", "header", "temporaries", or the type of a let.
    bytes: int
    line: int | None
    held: range
    live: list[range]

    def is_live(self, at: int) -> bool:
        return any(at in run for run in self.live)


class Statement(NamedTuple):
    number: int
    line: int | None
    text: str


def pressure(
    kernel: Kernel,
    *,
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
    vendor: bool = False,
) -> Pressure:
    """The report of `jitir pressure`. With `vendor`, the target's compiler is asked too."""
    verify(kernel)
    return Pressure(kernel.with_target(target, regs, reserved), vendor)


class Pressure:
    """`held`, `live` and `costs` have a figure for each statement."""

    def __init__(self, kernel: Kernel, vendor: bool = False) -> None:
        self.kernel = kernel
        self._measured = measured = Measured(kernel)
        self.outline = measured.outline
        self._ranges = live_ranges(self.outline, measured.scopes)
        self.demand = Demand(measured, vendor)
        self.held = measured.with_temporaries
        self._temporaries = [whole - scopes for whole, scopes in zip(self.held, measured.pressure)]
        self.live = list(map(add, live_pressure(self._ranges, self.outline), self._temporaries))
        self.costs = list(map(self.outline.cost, self.outline.places))
        self.budget_bytes = self.demand.budget_bytes
        self.peak_bytes = self.demand.peak_bytes
        self.live_peak_bytes = max(self.live, default=0)
        self.overhead = sum(self.costs)

    @cached_property
    def lines(self) -> list[tuple[str, Stmt | None]]:
        return to_lines(self.kernel)

    @cached_property
    def values(self) -> list[Value]:
        """In program order, with the names that the kernel's text gives them."""
        inputs, headers = [param.symbol for param in self.kernel.params], header_buffers(self.outline)
        names = choose_names(inputs, self.kernel.body, lambda symbol: as_identifier(symbol.name), lambda _: "")
        found = []
        for scope, live in self._ranges.items():
            symbol, held = scope.symbol, range(scope.place.at, scope.end + 1)
            kind = "header" if symbol in headers else "buffer" if isinstance(symbol, Buffer) else str(symbol.type)
            found.append(Value(names[symbol], kind, scope.size, line_of(scope.place.stmt), held, live))
        return found

    @cached_property
    def peak_at(self) -> Statement | None:
        """Among the statements at the peak, the first at which the most is live. None if nothing is held."""
        most = max(self.held, default=0)
        at_peak = [at for at, size in enumerate(self.held) if size == most > 0]
        return self._statement(max(at_peak, key=self.live.__getitem__)) if at_peak else None

    @cached_property
    def live_peak_at(self) -> Statement | None:
        return self._statement(self.live.index(self.live_peak_bytes)) if self.live_peak_bytes else None

    def _statement(self, at: int) -> Statement:
        text, stmt = [(text, stmt) for text, stmt in self.lines if stmt is not None][at]
        return Statement(at, line_of(stmt), text.strip())

    @cached_property
    def holders(self) -> list[Value]:
        """What is held at the peak, largest first."""
        if not self.peak_at:
            return []
        at = range(self.peak_at.number, self.peak_at.number + 1)
        held = [value for value in self.values if at.start in value.held]
        if size := self._temporaries[at.start]:
            held.append(Value("(beyond the reserved registers)", TEMPORARIES, size, self.peak_at.line, at, [at]))
        return sorted(held, key=lambda value: -value.bytes)

    @cached_property
    def by_loop(self) -> list[LoopCost]:
        return by_loop(self.outline, self.costs, self.held)

    @cached_property
    def by_kind(self) -> dict[str, float]:
        return by_kind(self.outline)

    @property
    def outside_loops(self) -> float:
        return max(self.overhead - sum(loop.overhead for loop in self.by_loop if not loop.depth), 0)

    def _live_at_peak(self, value: Value) -> bool:
        return self.peak_at is not None and value.is_live(self.peak_at.number)

    def to_dict(self) -> dict[str, Any]:
        target = self.kernel.target
        return {
            "kernel": self.kernel.name,
            "target": target.name,
            "regs": target.regs,
            "budget_bytes": self.budget_bytes,
            **self.demand.to_dict(),
            "peak_at": self.peak_at and self.peak_at._asdict(),
            "live_peak_bytes": self.live_peak_bytes,
            "live_peak_at": self.live_peak_at and self.live_peak_at._asdict(),
            "reordering_wins_bytes": self.reordering_wins,
            "holders": [
                {"name": v.name, "kind": v.kind, "bytes": v.bytes, "line": v.line, "live": self._live_at_peak(v)}
                for v in self.holders
            ],
            "overhead": self.overhead,
            "outside_loops": self.outside_loops,
            "by_loop": [loop._asdict() for loop in self.by_loop],
            "by_kind": self.by_kind,
        }

    @cached_property
    def reordering_wins(self) -> int:
        """The bytes by which `shorten-scopes` lowers the peak. The live peak is only a bound on that."""
        return self._measured.peak - shortened(self._measured).peak

    def figures(self) -> dict[str, str]:
        """The head of the report, by name."""
        target, demand = self.kernel.target, self.demand
        live = amount(self.live_peak_bytes, target) + " by exact liveness"
        live += f", at {where(self.live_peak_at)}" if self.live_peak_at else ""
        if target.compiler:
            found = {
                "peak": f"{amount(self.peak_bytes, target)} by liveness, with temporaries: {demand.verdict}",
                "variables": f"{live}, in the order as written",
            }
        else:
            model = target.register_model + " and temporaries" * (self.peak_bytes > self._measured.peak)
            wins = f"{self.reordering_wins} B, by the pass shorten-scopes" if self.reordering_wins else "nothing"
            found = {
                "peak": f"{self.peak_bytes} B by {model}: {demand.verdict}",
                "live peak": live,
                "reordering": f"would win {wins}",
            }
        return found | demand.figures() | {"overhead": f"{figure(self.overhead)} instructions per thread, estimated"}

    def loop_table(self) -> Table:
        rows: list[list[Cell]] = [
            [
                "  " * loop.depth + loop.counter,
                *(loop.line, loop.trips, loop.own_overhead, percent(loop.own_overhead, self.overhead)),
                *(loop.overhead, in_units(loop.peak_bytes, self.kernel.target)),
            ]
            for loop in self.by_loop
        ]
        outside = self.outside_loops
        rows.append(["outside loops", None, None, outside, percent(outside, self.overhead), None, None])
        return Table(
            ["loop", ">line", ">trips", ">own", ">share", ">with inner", f">peak {unit(self.kernel.target)}"], rows
        )

    def kind_table(self) -> Table:
        rows: list[list[Cell]] = [[kind, cost, percent(cost, self.overhead)] for kind, cost in self.by_kind.items()]
        return Table(["kind", ">overhead", ">share"], rows)

    def _holder_table(self, top: int) -> Table:
        target = self.kernel.target
        rows: list[list[Cell]] = [
            [
                value.name,
                value.kind,
                in_units(value.bytes, target),
                value.line,
                "yes" if self._live_at_peak(value) else "no",
            ]
            for value in self.holders[:top]
        ]
        if rest := self.holders[top:]:
            rows.append([f"{len(rest)} more", None, in_units(sum(value.bytes for value in rest), target), None, None])
        return Table(["value", "kind", ">regs" if target.compiler else ">bytes", ">line", "live"], rows)

    def to_text(self, top: int = TOP) -> str:
        """Lists the `top` largest of the values that are held at the peak."""
        parts = [f"{self.demand.heading}\n{aligned(self.figures())}"]
        if self.peak_at:
            which = "As written, the" if self.kernel.target.compiler else "The"
            parts.append(f"{which} peak is at {where(self.peak_at)}\n  {cut(self.peak_at.text, 110)}")
            parts.append(f"Held there, largest first\n{self._holder_table(top).text()}")
        if (spills := self.demand.spill_table(top)).rows:
            parts.append(f"Likely to be spilled, dearest first\n{spills.text()}")
        if self.overhead:
            parts.append(f"Overhead by loop\n{self.loop_table().text()}")
            parts.append(f"Overhead by kind\n{self.kind_table().text()}")
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return self.to_text()


def where(statement: Statement) -> str:
    return f"line {statement.line}" if statement.line else f"statement {statement.number + 1}"


class StagePressure(NamedTuple):
    """One stage of a log. If it cannot be read it has an `error` and no `report`."""

    kernel: int
    stage: str
    report: Pressure | None
    error: str = ""


def pressure_by_stage(
    path: FilePath,
    kernel: int | None = None,
    *,
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
) -> list[StagePressure]:
    """Every stage of a oneDNN log, for each of its kernels or for the one with that number."""
    found = []
    for number, its_stages in numbered_stages(path, kernel):
        for stage in its_stages:
            try:
                parsed = stage.parse(target)
            except JitirError as error:
                found.append(StagePressure(number, stage.name, None, str(error)))
            else:
                found.append(StagePressure(number, stage.name, Pressure(parsed.with_target(target, regs, reserved))))
    return found
