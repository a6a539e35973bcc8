"""Finds where a store to a header could come directly after the send that reads it, which stalls."""

from __future__ import annotations

from jitir.algebra.conditions import Mask
from jitir.analysis.data import DataFlow
from jitir.ir.stmt import Call, Send, Store
from jitir.passes.planner.steps import Step

_REMEMBERED = 8

InFlight = dict[Step, tuple[Step, ...]]


def mask_of(send: Step) -> Mask | None:
    """None if it depends on data."""
    stmt = send.send
    mask = Mask() if stmt.mask is None else send.values[2 + (stmt.data is not None)]
    return mask if isinstance(mask, Mask) else None


def sends_in_flight(steps: list[Step], data: DataFlow) -> InFlight:
    """For each send, the earlier ones that may be the last thing issued before it."""
    found: InFlight = {}

    def walk(body: list[Step], last: tuple[Step, ...], again: bool) -> tuple[Step, ...]:
        for step in body:
            stmt = step.stmt
            if isinstance(stmt, Call) or (
                isinstance(stmt, Store) and stmt.mask is None and data.holds_data(stmt.buffer)
            ):
                last = ()
            elif isinstance(stmt, Send):
                found[step] = _union(found.get(step, ()), last)
                last = _after(step, stmt, last)
            elif step.nests and (loop := step.nests[0].loop):
                end = walk(step.bodies[0], last, again)
                if end and not again:  # Once more for the back edge, without doubling the work at each level.
                    end = _union(end, walk(step.bodies[0], end, True))
                last = end if loop.last else _union(last, end)
            elif step.bodies:
                last = _union(*(walk(inner, last, again) for inner in step.bodies))
        return last

    walk(steps, (), False)
    return found


def _after(step: Step, send: Send, last: tuple[Step, ...]) -> tuple[Step, ...]:
    """A send that may be disabled separates nothing, except from one that would be disabled too."""
    mask = mask_of(step)
    if send.message.fills or mask == ():
        return (step,)
    unseparated = [earlier for earlier in last if mask is None or not set(mask) <= set(mask_of(earlier) or ())]
    return _union(tuple(unseparated), (step,))


def _union(*groups: tuple[Step, ...]) -> tuple[Step, ...]:
    return tuple(dict.fromkeys(step for group in groups for step in group))[-_REMEMBERED:]
