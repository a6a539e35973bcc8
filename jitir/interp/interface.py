"""Compares what two kernels declare. The second must accept every launch that the first does."""

from __future__ import annotations

from jitir.analysis.ranges import Ranges
from jitir.interp.samples import named_inputs, overlappable
from jitir.ir.expr import GRID_VARS, Buffer, Symbol
from jitir.ir.kernel import Kernel


def takes_any_launch(kernel: Kernel) -> bool:
    """oneDNN's text cannot declare threads or a grid, so such a kernel is run as the one that it is compared with."""
    return kernel.target.onednn and not kernel.grid and kernel.threads == (1, 1, 1)


def launch_difference(before: Kernel, after: Kernel) -> str | None:
    if takes_any_launch(after) or (before.threads, bool(before.grid)) == (after.threads, bool(after.grid)):
        return None
    return "the kernels declare different threads, or only one declares a grid"


def parameter_difference(before: Kernel, after: Kernel, by_position: bool = False) -> str | None:
    """Parameters are matched by name. Their shapes and strides depend on the inputs, and are not compared here."""
    theirs, old_ranges, new_ranges = named_inputs(before, whole_grid=True), Ranges(before), Ranges(after)
    if by_position:
        theirs = dict(zip(named_inputs(after), theirs.values()))
    for name, symbol in named_inputs(after).items():
        if symbol in GRID_VARS:
            continue
        if name not in theirs or theirs[name].type is not symbol.type:
            return f"{name}.{symbol.type} is not an input of the first kernel"
        if _elements(symbol) not in (_elements(theirs[name]), None):
            return f"the kernels declare different elements or axes for {name}"
        old, new = old_ranges.of(theirs[name]), new_ranges.of(symbol)
        if not symbol.type.is_float and not all(map(new.holds, (old.lo, old.lo + old.step, old.hi))):
            return f"the second kernel declares a narrower range or a greater alignment for {name}"
    were_free = overlappable(before, theirs)
    kept = {name: symbol for name, symbol in named_inputs(after).items() if name in were_free}
    if len(kept) > 1 and (promised := sorted(kept.keys() - overlappable(after, kept))):
        return f"only the second kernel declares {promised[0]} restrict"
    return None


def _elements(symbol: Symbol) -> object:
    return (symbol.elem, symbol.rank) if isinstance(symbol, Buffer) and symbol.elem else None
