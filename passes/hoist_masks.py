"""hoist-send-masks and hoist-masks. They change masks, and leave all else as it is written."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitir.algebra.canonical import Value
from jitir.algebra.conditions import Mask
from jitir.analysis.measure import Measured
from jitir.analysis.outline import Outline, Place
from jitir.ir.expr import Expr
from jitir.ir.kernel import Kernel
from jitir.ir.order import postorder
from jitir.ir.stmt import Send, Seq, StmtGroup
from jitir.ir.walk import without_unused_lets
from jitir.passes.base import Context, define_pass
from jitir.passes.planner.binder import Binder, Policy
from jitir.passes.planner.emit import Emitter
from jitir.passes.planner.lift import Lifted, level_of
from jitir.passes.planner.masks import MaskShaper
from jitir.passes.planner.steps import Nest, Step, all_steps


def _split_option(text: str) -> bool | None:
    if text not in ("on", "off", "auto"):
        raise ValueError(f"expected on, off or auto, got {text!r}")
    return None if text == "auto" else text == "on"


@define_pass("hoist-send-masks", options={"label": str, "split": _split_option})
def hoist_send_masks(kernel: Kernel, context: Context, label: str | None = None, split: bool | None = None) -> Kernel:
    """Move the invariant masks of sends out of labelled groups, packed and shared."""
    before = context.measure(kernel)
    inside: set[int] = set()
    for place in before.outline.places:
        if isinstance(place.stmt, StmtGroup) and label in (None, place.stmt.label) and place.at not in inside:
            inside.update(range(place.at, place.end + 1))
    if not inside:
        context.remark("hoist masks from", label or "a group", False, reason="the kernel has no such group")
        return kernel
    return _hoisted(before, context, split, inside.__contains__, sends_only=True)


@define_pass("hoist-masks", options={"split": _split_option})
def hoist_masks(kernel: Kernel, context: Context, split: bool | None = None) -> Kernel:
    """Hoist every mask piece by piece, each piece to its own loop level."""
    return _hoisted(context.measure(kernel), context, split, lambda at: True, sends_only=False)


class _MaskEmitter(Emitter):
    keeps_lets = True

    def __init__(self, lifted: Lifted, shaper: MaskShaper, chosen: set[Step]) -> None:
        super().__init__(lifted.canon, shaper)
        self.shaper, self.chosen = shaper, chosen
        self.written: list[Expr] = []

    def operand(self, step: Step, old: Expr, value: Any) -> Expr:
        if step not in self.chosen or not isinstance(value, Mask):
            return old
        new, cost = self.shaper.write(value, old.type.lanes), self.canon.writer.hoisted_cost
        if not self.shaper.is_reshaped(value, old.type.lanes) and cost(new) >= cost(old):
            return old
        self.written.append(new)
        return new


def _hoisted(
    before: Measured, context: Context, split: bool | None, covers: Callable[[int], bool], sends_only: bool
) -> Kernel:
    def could_move(place: Place, value: Value, nest: Nest) -> bool:
        """A let that stays opaque keeps each mask that uses it from moving above it."""
        return isinstance(value, Mask) or (covers(place.at) and level_of(value) < max(nest.level, sends_only))

    lifted = Lifted(before.outline, see_through=could_move, fuse=False)
    steps = [s for s in all_steps(lifted.steps) if covers(s.at) and (isinstance(s.stmt, Send) or not sends_only)]
    shaper = MaskShaper(lifted.canon, split)
    shaper.note(steps)
    emitter = _MaskEmitter(lifted, shaper, set(steps))
    written = without_unused_lets(before.kernel.with_body(Seq(emitter.block(lifted.steps))))
    draft, in_masks = context.draft(), set(postorder(emitter.written))
    policy = Policy(leave_groups=sends_only, allows=in_masks.__contains__)
    result = Binder(Outline(written, before.outline), draft, policy).bind(before.limit)
    return context.keep_if_better(before, [(result, draft)])
