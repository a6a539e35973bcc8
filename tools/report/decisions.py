"""What the optimiser decided and refused, and what a pin or a forbid costs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import attrs

from jitir.analysis.measure import Measured
from jitir.errors import UsageError
from jitir.ir.kernel import Kernel, Module
from jitir.ir.target import Target
from jitir.passes import Context, Remark, optimize
from jitir.passes.registry import PassLike
from jitir.tools.report.demand import Demand, amount, in_units, unit
from jitir.tools.report.invariance import describe_lets
from jitir.tools.report.peak import TOP
from jitir.tools.report.pipelines import pipeline_of
from jitir.tools.report.table import Cell, Table, aligned, change, cut, figure

_DEEPEST_SHOWN = 24  # Levels. Printing every value of a long chain in full would take quadratic time.
_VALUE_WIDTH = 48


def explain(
    kernel: Kernel,
    passes: str | Iterable[PassLike] | None = None,
    *,
    pins: str | Iterable[str] = (),
    forbids: str | Iterable[str] = (),
    target: Target | str | None = None,
    regs: int | None = None,
    reserved: int | None = None,
    host: Kernel | None = None,
    vendor: bool = False,
    **options: Any,
) -> Explanation:
    """Optimise a kernel and keep the reasons. With pins or forbids it runs twice, to see what they cost.

    Some passes learn from the `host` that launches the kernel. With `vendor`, the target's compiler is asked too.
    """
    pins, forbids = _names(pins), _names(forbids)
    if both := [name for name in pins if name in forbids]:
        raise UsageError(f"{both[0]} cannot be both pinned and forbidden")
    pipeline, before = pipeline_of(passes), kernel.with_target(target, regs, reserved)

    def run(pinned: tuple[str, ...], forbidden: tuple[str, ...], baseline: Explanation | None) -> Explanation:
        context = Context(pins=pinned, forbids=forbidden)
        after = optimize(Module([before], host), pipeline, context=context, **options)
        figures = Measured(before) if baseline is None else baseline.input
        result = context.measure(after.kernels[0])
        return Explanation(figures, result, context.remarks, pinned, forbidden, baseline, after.host, vendor)

    baseline = run((), (), None)
    if not pins and not forbids:
        return baseline
    steered = run(pins, forbids, baseline)
    for name in (*pins, *forbids):
        steered.require_known(name)
    return steered


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    lists = [given] if isinstance(given, str) else given
    return tuple(dict.fromkeys(name.strip() for names in lists for name in names.split(",")))


def _value_text(remark: Remark) -> str:
    if remark.value is None:
        return ""
    return "; ".join(repr(remark.value).splitlines()) if remark.value.depth <= _DEEPEST_SHOWN else "(...)"


def _remark_dict(remark: Remark) -> dict[str, Any]:
    return {
        "pass": remark.pass_name,
        "action": remark.action,
        "name": remark.subject,
        "saves": remark.saves,
        "holds_bytes": remark.holds,
        "reason": remark.reason,
        "line": remark.loc.line if remark.loc else None,
        "value": _value_text(remark),
    }


def _figures(measured: Measured, demand: Demand) -> dict[str, Any]:
    return {"overhead": measured.overhead, **demand.to_dict(), "statements": measured.size}


@attrs.frozen(repr=False)
class Explanation:
    """`baseline` is the same run without its pins and forbids, if it has any."""

    input: Measured
    output: Measured
    remarks: list[Remark]
    pins: tuple[str, ...] = ()
    forbids: tuple[str, ...] = ()
    baseline: Explanation | None = None
    host: Kernel | None = None  # That of the optimised kernel.
    vendor: bool = False

    @cached_property
    def demands(self) -> tuple[Demand, Demand]:
        """Of the input and of the output."""
        return Demand(self.input, self.vendor), Demand(self.output, self.vendor)

    @property
    def kernel(self) -> Kernel:
        """The optimised kernel."""
        return self.output.kernel

    @property
    def decisions(self) -> list[Remark]:
        """Those that save or cost the most come first."""
        return sorted((remark for remark in self.remarks if remark.done), key=lambda remark: -abs(remark.saves))

    @property
    def refusals(self) -> list[Remark]:
        """What would have cost more than it saves is no loss, and is left out unless it was asked for."""
        asked = {*self.pins, *self.forbids}
        refused = (each for each in self.remarks if not each.done and (each.saves >= 0 or each.subject in asked))
        return sorted(refused, key=lambda remark: -remark.saves)

    @property
    def cost(self) -> float:
        """The instructions that the pins and forbids add."""
        return self.output.overhead - self.baseline.output.overhead if self.baseline else 0

    def require_known(self, name: str) -> None:
        remarks = self.remarks + (self.baseline.remarks if self.baseline else [])
        bound = (place.stmt.binds for place in self.input.outline.places)
        known = {remark.subject for remark in remarks} | {symbol.name for symbol in bound if symbol is not None}
        if name not in known:
            close = difflib.get_close_matches(name, sorted(known))
            hint = f"; the closest are {', '.join(close)}" if close else ""
            raise UsageError(f"nothing in {self.kernel.name} or in its decisions is named {name!r}{hint}")

    def why(self, name: str) -> list[str]:
        """Sentences on one name: how far each let of the input that has it could move, and every remark on it."""
        self.require_known(name)
        remarks = [str(remark) for remark in self.remarks if remark.subject == name]
        kept = any(getattr(place.stmt.binds, "name", None) == name for place in self.output.outline.places)
        fate = "still defines it" if kept else "computes it within its uses, or has no use for it"
        unnamed = f"No decision or refusal names {name}. The result {fate}."
        return describe_lets(self.input.outline, name) + (remarks or [unnamed])

    @property
    def outcomes(self) -> dict[str, str]:
        """What became of each pin and forbid."""
        return {name: self._outcome(name) for name in (*self.pins, *self.forbids)}

    def _outcome(self, name: str) -> str:
        remarks = [remark for remark in self.remarks if remark.subject == name]
        done = any(remark.done and remark.holds >= 0 for remark in remarks)  # To recompute is to give up a register.
        if name in self.pins and remarks:
            return "obeyed" if done else f"not obeyed: {remarks[-1].reason or 'it does not fit'}"
        if name in self.forbids and done:
            return f"not obeyed: the result still does '{remarks[-1].action}'"
        was_done = self.baseline is not None and any(remark.subject == name for remark in self.baseline.decisions)
        if name in self.forbids and (remarks or was_done):
            return "obeyed" if was_done else "no effect: the optimiser refuses it anyway"
        return "no effect: no decision of this run names it"

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "kernel": self.kernel.name,
            "budget_bytes": self.demands[1].budget_bytes,
            "input": _figures(self.input, self.demands[0]),
            "output": _figures(self.output, self.demands[1]),
            "decisions": list(map(_remark_dict, self.decisions)),
            "refusals": list(map(_remark_dict, self.refusals)),
        }
        if self.baseline:
            baseline = _figures(self.baseline.output, self.baseline.demands[1])
            found |= {"baseline": baseline, "cost": self.cost, "outcomes": self.outcomes}
        return found

    def table(self, done: bool, whole: bool = False) -> Table:
        """Of the decisions, or of the refusals. Long values are cut, unless they are wanted `whole`."""
        rows: list[list[Cell]] = []
        target = self.kernel.target
        for remark in self.decisions if done else self.refusals:
            value = _value_text(remark) if whole else cut(_value_text(remark), _VALUE_WIDTH)
            figures = remark.saves or None, in_units(remark.holds, target) or None, remark.loc and remark.loc.line
            details = [value or remark.reason] if done else [remark.reason, value]
            rows.append([remark.subject, remark.action, *figures, *details])
        if done:
            return Table(["name", "action", ">saves", f">holds {unit(target)}", ">line", "what"], rows)
        return Table(["name", "action", ">would save", f">would hold {unit(target)}", ">line", "reason", "what"], rows)

    def summary(self) -> str:
        old, new = self.input, self.output
        target, (given, result) = self.kernel.target, self.demands
        over = f", OVER by {amount(result.excess, target)}" if result.excess else ""
        figures = {
            "overhead": f"{figure(old.overhead)} -> {figure(new.overhead)} instructions per thread, estimated",
            "peak": f"{in_units(given.peak_bytes, target)} -> {amount(result.peak_bytes, target)}{over}",
        }
        for (name, was), now in zip(given.figures().items(), result.figures().values()) if target.compiler else ():
            figures |= {name: now} if was == now else {f"{name} before": was, f"{name} after": now}
        lines = [result.heading, aligned(figures)]
        if self.baseline:
            free, sizes = self.baseline.output, (self.baseline.demands[1].peak_bytes, result.peak_bytes)
            low, high = (in_units(size, target) for size in sizes)
            lines += [
                "\nAgainst the optimiser's own choice",
                f"  overhead  {figure(free.overhead)} -> {figure(new.overhead)} ({change(self.cost)})",
                f"  peak      {low} -> {high} {unit(target)} ({change(high - low)})",
            ]
        for name, outcome in self.outcomes.items():
            lines.append(f"  {'pin' if name in self.pins else 'forbid'} {name}: {outcome}")
        return "\n".join(lines)

    def __str__(self) -> str:
        decisions = f"Decisions\n{self.table(True).text()}" if self.decisions else "No decisions."
        refusals = f"Refusals\n{self.table(False).text()}" if self.refusals else "No refusals."
        spills = self.demands[1].spill_table(TOP)
        spilled = f"\n\nLikely to be spilled, dearest first\n{spills.text()}" if spills.rows else ""
        return f"{self.summary()}\n\n{decisions}\n\n{refusals}{spilled}"
