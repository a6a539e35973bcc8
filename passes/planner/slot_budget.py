"""Takes the proposed slots that save the most per byte, as far as they fit."""

from __future__ import annotations

import heapq
from collections import Counter
from typing import Any

from jitir.analysis.registers import nested_ends
from jitir.ir.target import Target
from jitir.passes.base import Context
from jitir.passes.planner.room import Room, per_statement
from jitir.passes.planner.slots import Choice, Option, Slot, header_bytes, header_of, span_of
from jitir.passes.planner.steps import Step
from jitir.text.names import FreshNames

_NOTHING = Option([], 0)


class Footprints:
    """What the sends hold for their own headers, and how each option changes that. Every budget shares them."""

    def __init__(self, sends: list[Step], choices: list[Choice], target: Target) -> None:
        self.target, self.last = target, sends[-1].nest.path[0].end
        self._own = {send: header_bytes(header_of(send).size, target) for send in sends}
        self.without_slots = per_statement({send.at: size for send, size in self._own.items()})
        self._changes: dict[Option, Any] = {}
        fresh = FreshNames(())
        self.names = {choice: fresh(header_of(choice.sends[0]).origin) for choice in choices}
        # Scopes close last in, first out, so a slot is held until those that open inside it have closed.
        spans = {choice: span_of(choice.sends[0], choice.sends[-1]) for choice in choices}
        ordered = sorted(choices, key=lambda choice: (spans[choice][0], -spans[choice][1]))
        ends = nested_ends([spans[choice] for choice in ordered])
        self.spans = {choice: (spans[choice][0], end) for choice, end in zip(ordered, ends)}

    def changes(self, option: Option) -> Any:
        """A send that reads a slot needs no header, and values that are set apart need a buffer for a while."""
        if option not in self._changes:
            sizes = Counter[int]()
            for slot in option.slots:
                for visit in slot.visits:
                    if visit.apart:
                        sizes.update(
                            dict.fromkeys(range(visit.send.at, max(s.at for s in visit.riders) + 1), slot.size)
                        )
                    for send in visit.riders:
                        if send not in slot.copied:
                            sizes[send.at] -= self._own[send]
            self._changes[option] = per_statement(sizes)
        return self._changes[option]


class SlotBudget:
    """`taken` has the option that each choice got. `reserve` bytes are left for lets, unless a slot is pinned."""

    def __init__(self, room: Room, footprints: Footprints, context: Context, reserve: int) -> None:
        self.room, self.footprints, self.context, self.reserve = room, footprints, context, reserve
        self.names, self._spans = footprints.names, footprints.spans
        self.taken = dict.fromkeys(self.names, _NOTHING)
        room.take(0, footprints.last, reserve)
        room.take_each(footprints.without_slots)
        self._choose(list(self.names))

    @property
    def got_everything(self) -> bool:
        return all(other.saves <= option.saves for choice, option in self.taken.items() for other in choice.options)

    @property
    def saves(self) -> float:
        return sum(option.saves for option in self.taken.values())

    def slots(self) -> list[tuple[str, Slot]]:
        return [(self.names[choice], slot) for choice, option in self.taken.items() for slot in option.slots]

    def _bytes(self, option: Option) -> int:
        return option.held_bytes(self.footprints.target)

    def _apply(self, choice: Choice, option: Option, sign: int) -> None:
        if option.slots:
            self.room.take(*self._spans[choice], sign * self._bytes(option))
            self.room.take_each(self.footprints.changes(option), sign)

    def _choose(self, choices: list[Choice]) -> None:
        queue: list[tuple[bool, float, int, int, float]] = []

        def offer_upgrades(number: int) -> None:
            choice = choices[number]
            current, pinned = self.taken[choice], self.names[choice] in self.context.pins
            for at, option in enumerate(choice.options):
                if option.saves > current.saves:
                    density = (option.saves - current.saves) / max(self._bytes(option) - self._bytes(current), 1)
                    heapq.heappush(queue, (not pinned, -density, number, at, current.saves))

        for number, choice in enumerate(choices):
            if self.names[choice] not in self.context.forbids:
                offer_upgrades(number)
        while queue:
            *_, number, at, offered_over = heapq.heappop(queue)
            choice = choices[number]
            if self.taken[choice].saves == offered_over and self._take(choice, choice.options[at]):
                offer_upgrades(number)

    def _take(self, choice: Choice, option: Option) -> bool:
        current = self.taken[choice]
        self._apply(choice, current, -1)
        self._apply(choice, option, 1)
        if self.room.free(*self._spans[choice]) >= -self.reserve * (self.names[choice] in self.context.pins):
            self.taken[choice] = option
            return True
        self._apply(choice, option, -1)
        self._apply(choice, current, 1)
        return False

    def explain(self) -> None:
        for choice, option in self.taken.items():
            best = max(choice.options, key=lambda option: option.saves)
            name, loc, remark = self.names[choice], choice.sends[0].stmt.loc, self.context.remark
            if option.slots:
                served = (
                    f"{len(option.slots)} kept for {len(choice.sends)} {'like sends' if choice.sends[1:] else 'send'}"
                )
                remark("reuse header", name, saves=option.saves, holds=self._bytes(option), reason=served, loc=loc)
            if option.saves < best.saves:
                more = self._bytes(best) - self._bytes(option)
                reason = "forbidden" if name in self.context.forbids else self.room.refusal(*self._spans[choice], more)
                action = "give more room to header" if option.slots else "reuse header"
                remark(action, name, False, saves=best.saves - option.saves, holds=more, reason=reason, loc=loc)
