"""Chooses the slots of a kernel for a given amount of room."""

from __future__ import annotations

from jitir.analysis.registers import pressure, scopes
from jitir.passes.base import Context
from jitir.passes.planner.chains import Chains
from jitir.passes.planner.lift import Lifted
from jitir.passes.planner.room import Room
from jitir.passes.planner.slot_budget import Footprints, SlotBudget
from jitir.passes.planner.slots import Slot
from jitir.passes.planner.stalls import sends_in_flight
from jitir.passes.planner.steps import Step
from jitir.passes.planner.streams import Streams

_RUNGS = 5


class SlotPlanner:
    def __init__(self, lifted: Lifted, sends: list[Step], limit: int, reuse: bool, carry: bool) -> None:
        self.outline, self.limit = lifted.outline, limit
        in_flight = sends_in_flight(lifted.steps, self.outline.data)
        self._held = pressure(scopes(self.outline, lifted.dissolved), len(self.outline.places))
        chains, streams = Chains(lifted.canon, in_flight, reuse), Streams(lifted.canon, in_flight, reuse, carry)
        choices = [
            *chains.choices([send for send in sends if send.send.message.is_2d]),
            *streams.choices([send for send in sends if not send.send.message.is_2d]),
        ]
        self._footprints = Footprints(sends, choices, self.outline.kernel.target)

    def slots(self, reserve: int, context: Context) -> list[tuple[str, Slot]]:
        """`reserve` bytes are left for lets. A greedy choice can be better with less room, so where room is
        short a few smaller amounts are tried too: more registers should never give a worse kernel."""
        target = self.outline.kernel.target

        def chosen(rung: int) -> SlotBudget:
            room = Room(self._held, self.limit, self.outline.places)
            return SlotBudget(room, self._footprints, context, reserve + rung * target.grf_bytes)

        budget = chosen(0)
        if not budget.got_everything:
            budget = max([budget, *map(chosen, range(1, _RUNGS))], key=lambda each: each.saves)
        budget.explain()
        return budget.slots()
