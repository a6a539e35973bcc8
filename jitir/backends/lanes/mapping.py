"""Decides how many GPU lanes each thread of a kernel gets."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import attrs

from jitir.backends.lanes.distribute import distributed
from jitir.backends.lanes.matrix import DPAS, MMA
from jitir.backends.lanes.normalize import Undistributable
from jitir.backends.lanes.primitives import WARP
from jitir.backends.lanes.values import matrix_shape
from jitir.backends.layout import nodes_of
from jitir.errors import UsageError
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel

_WIDTHS = {"c": (), "opencl": (8, 16, 32), "cuda": (2, 4, 8, 16, WARP)}
_INTEL = {"dg2": ((8, 16, 32), 8), "pvc": ((16, 32), 16)}  # The sub-group sizes of each, and that of its matrix unit.


class HardwareThread(NamedTuple):
    """The code that one GPU thread runs, and how many of those make one thread of the kernel. `remark` says why."""

    kernel: Kernel
    lanes: int = 1
    remark: str = ""


@attrs.frozen
class Mapping:
    """What the caller asks for, and what the device is known to have."""

    lanes: int | None = None
    exact: bool = True
    sub_groups: tuple[int, ...] | None = None
    matrix_width: int = 0
    most_threads: int = 1024
    cores: int = 1  # Of the host.

    def apply(self, kernel: Kernel, dialect: str) -> HardwareThread:
        if self.lanes not in (None, 1, *_WIDTHS[dialect]):
            choices = ", ".join(map(str, (1, *_WIDTHS[dialect])))
            raise UsageError(f"the {dialect} back end takes {choices} for lanes, not {self.lanes!r}")
        nodes = [] if self.lanes == 1 or dialect == "c" else nodes_of(kernel)
        if all(node.type.lanes == 1 for node in nodes):
            return HardwareThread(kernel)
        try:
            return self._distributed(kernel, dialect, nodes)
        except Undistributable as error:
            where = f", at line {error.loc.line}" if error.loc else ""
            return HardwareThread(kernel, 1, f"Its vectors stay arrays in one GPU thread: {error.cause}{where}.")

    def _distributed(self, kernel: Kernel, dialect: str, nodes: list[Expr]) -> HardwareThread:
        offered, matrix_width = _INTEL.get(kernel.target.name, ((), 0))
        if dialect == "cuda":
            offered, matrix_width = _WIDTHS[dialect], WARP
        elif self.sub_groups is not None:
            offered, matrix_width = self.sub_groups, self.matrix_width
        widths = [self.lanes] if self.lanes else [width for width in offered if width in _WIDTHS[dialect]]
        if not widths:
            raise Undistributable("the device is not known to have sub-groups")
        threads, widest = prod(kernel.threads), max(node.type.lanes for node in nodes)
        if not (widths := [width for width in widths if width * threads <= self.most_threads]):
            raise Undistributable(f"a group of {threads} threads would grow beyond {self.most_threads}")
        units = {WARP: MMA} if dialect == "cuda" else DPAS
        has_product = any(matrix_shape(node, units.get(matrix_width)) for node in nodes)
        # An Intel GPU has twice the registers for each of 16 lanes that it has for 32.
        wanted = matrix_width if has_product else min(widest, WARP if dialect == "cuda" else 16)
        width = min((width for width in widths if width >= wanted), default=max(widths))
        exact = self.exact or width != matrix_width
        remark = f"Each {width} GPU threads are the lanes of one thread of the kernel."
        if has_product and exact:
            remark += f" Its contractions do not use the matrix unit, which needs exact=False and {matrix_width} lanes."
        return HardwareThread(distributed(kernel, dialect, width, units.get(width), exact), width, remark)
