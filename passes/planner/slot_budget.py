"""Takes the proposed slots that save the most per byte, as far as they fit."""

from __future__ import annotations

import heapq

from jitir.analysis.registers import nested_ends
from jitir.ir.target import Target
from jitir.passes.base import Context
from jitir.passes.planner.room import Room
from jitir.passes.planner.slots import Choice, Option, Slot, header_bytes, header_of, span_of
from jitir.passes.planner.steps import Step
from jitir.text.names import FreshNames

_NOTHING = Option([], 0)


class SlotBudget:
    """`taken` has the option that each choice got. `reserve` bytes are left for lets, unless a slot is pinned."""

    def __init__(
        self, room: Room, target: Target, sends: list[Step], choices: list[Choice], context: Context, reserve: int
    ) -> None:
        self.room, self.target, self.context, self.reserve = room, target, context, reserve
        room.take(0, sends[-1].nest.path[0].end, reserve)
        fresh = FreshNames(())
        self.names = {choice: fresh(header_of(choice.sends[0]).origin) for choice in choices}
        self.taken = dict.fromkeys(choices, _NOTHING)
        # Scopes close last in, first out, so a slot is held until those that open inside it have closed.
        spans = {choice: span_of(choice.sends[0], choice.sends[-1]) for choice in choices}
        ordered = sorted(choices, key=lambda choice: (spans[choice][0], -spans[choice][1]))
        ends = nested_ends([spans[choice] for choice in ordered])
        self._spans = {choice: (spans[choice][0], end) for choice, end in zip(ordered, ends)}
        for send in sends:
            room.take(send.at, send.at, self._own_header(send))
        self._choose(choices)

    @property
    def got_everything(self) -> bool:
        return all(other.saves <= option.saves for choice, option in self.taken.items() for other in choice.options)

    @property
    def saves(self) -> float:
        return sum(option.saves for option in self.taken.values())

    def slots(self) -> list[tuple[str, Slot]]:
        return [(self.names[choice], slot) for choice, option in self.taken.items() for slot in option.slots]

    def _own_header(self, send: Step) -> int:
        return header_bytes(header_of(send).size, self.target)

    def _bytes(self, option: Option) -> int:
        return option.held_bytes(self.target)

    def _apply(self, choice: Choice, option: Option, sign: int) -> None:
        self.room.take(*self._spans[choice], sign * self._bytes(option))
        for slot in option.slots:
            for visit in slot.visits:
                if visit.apart:
                    self.room.take(visit.send.at, max(send.at for send in visit.riders), sign * slot.size)
                for send in visit.riders:
                    if send not in slot.copied:
                        self.room.take(send.at, send.at, -sign * self._own_header(send))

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
                served = f"{len(option.slots)} kept for {len(choice.sends)} like sends"
                remark("reuse header", name, saves=option.saves, holds=self._bytes(option), reason=served, loc=loc)
            if option.saves < best.saves:
                more = self._bytes(best) - self._bytes(option)
                reason = "forbidden" if name in self.context.forbids else self.room.refusal(*self._spans[choice], more)
                action = "give more room to header" if option.slots else "reuse header"
                remark(action, name, False, saves=best.saves - option.saves, holds=more, reason=reason, loc=loc)
