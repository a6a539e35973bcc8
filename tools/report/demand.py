"""The registers that a kernel needs, by its target's own model and in its own unit. All reports take them from here."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import Any

import attrs

from jitir.analysis.allocator import allocator_mark
from jitir.analysis.measure import Measured
from jitir.fitting.model import Estimate, estimate, occupancy
from jitir.fitting.vendor import compiler_of, vendor_figures
from jitir.ir.target import Target
from jitir.tools.report.table import Cell, Table, figure


def unit(target: Target) -> str:
    """oneDNN packs values into registers and counts bytes. A vendor's compiler counts registers."""
    return "regs" if target.compiler else "B"


def in_units(size: int, target: Target) -> int:
    return -(-size // target.register_bytes) if target.compiler else size


def amount(size: int, target: Target) -> str:
    return f"{in_units(size, target)} {unit(target)}"


class Demand:
    """With `vendor`, the target's compiler is asked too."""

    def __init__(self, measured: Measured, vendor: bool = False) -> None:
        self._measured, kernel = measured, measured.kernel
        self.target, self._threads = kernel.target, prod(kernel.threads)
        self.cap = self.target.regs_for(self._threads)
        self.budget_bytes = (self.cap - self.target.reserved) * self.target.register_bytes
        self.vendor = vendor_figures(kernel) if vendor else None

    @cached_property
    def estimate(self) -> Estimate | None:
        """Under a vendor's compiler, which reschedules and spills."""
        return estimate(self._measured.kernel) if self.target.compiler else None

    @cached_property
    def peak_bytes(self) -> int:
        if self.estimate:
            return (self.estimate.registers - self.target.reserved) * self.target.register_bytes
        return max(self._measured.with_temporaries, default=0)

    @cached_property
    def allocator_regs(self) -> int | None:
        """What oneDNN's allocator is expected to report."""
        is_modelled = self.target.register_model == "scopes" and self.target.grf_bytes in (32, 64)
        return allocator_mark(self._measured.outline, self._measured.scopes) if is_modelled else None

    @property
    def regs_needed(self) -> int:
        """The fewest registers, reserved ones included, whose budget holds the peak."""
        return -(-self.peak_bytes // self.target.register_bytes) + self.target.reserved

    @property
    def excess(self) -> int:
        return max(self.peak_bytes - self.budget_bytes, 0)

    @property
    def heading(self) -> str:
        target = self.target
        return (
            f"{self._measured.kernel.name} on {target.name}: {self.cap} registers of {target.grf_bytes} B, "
            f"{target.reserved} reserved, budget {amount(self.budget_bytes, target)}"
        )

    @property
    def verdict(self) -> str:
        if self.excess:
            return f"OVER by {amount(self.excess, self.target)}, needs {self.regs_needed} registers"
        return f"{amount(self.budget_bytes - self.peak_bytes, self.target)} free, fits {self.regs_needed} registers"

    @property
    def occupancy(self) -> tuple[int, int] | None:
        """The warps that an SM holds, and the most that it could."""
        registers = self.vendor.registers if self.vendor else self.regs_needed
        return occupancy(self.target, min(registers, self.cap), self._threads)

    def figures(self) -> dict[str, str]:
        """What stands beside the peak, by name."""
        found = {}
        if self.allocator_regs is not None:
            found["allocator"] = f"oneDNN's would claim about {self.allocator_regs} registers in all"
        if self.estimate:
            cost = figure(self.estimate.spill_instructions)
            spills = f"about {self.estimate.spills} B of stores and loads, {cost} instructions per thread"
            found["spills"] = spills if self.estimate.spills else "none expected"
        if warps := self.occupancy:
            found["occupancy"] = f"{warps[0]} of {warps[1]} warps on an SM, in groups of {self._threads} threads"
        if real := self.vendor:
            found["compiler"] = (
                f"{real.registers} registers, {real.spills} B of spill stores and loads, "
                f"{real.instructions} instructions, by {compiler_of(self.target)}"
            )
        return found

    def spill_table(self, top: int) -> Table:
        spilled = self.estimate.spilled if self.estimate else []
        rows: list[list[Cell]] = [[name, size, loc and loc.line] for name, size, loc in spilled[:top]]
        if rest := spilled[top:]:
            rows.append([f"{len(rest)} more", sum(each.bytes for each in rest), None])
        return Table(["value", ">stored and loaded B", ">line"], rows)

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "peak_bytes": self.peak_bytes,
            "regs_needed": self.regs_needed,
            "fits": not self.excess,
        }
        if self.allocator_regs is not None:
            found["allocator_regs"] = self.allocator_regs
        if model := self.estimate:
            spilled = [{"name": name, "bytes": size, "line": loc and loc.line} for name, size, loc in model.spilled]
            found |= {"spill_bytes": model.spills, "spill_instructions": model.spill_instructions, "spilled": spilled}
        if warps := self.occupancy:
            found["occupancy"] = warps[0] / warps[1]
        return found | ({"vendor": attrs.asdict(self.vendor)} if self.vendor else {})
