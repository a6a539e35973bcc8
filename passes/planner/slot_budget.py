"""Takes the proposed slots that save the most per byte, as far as they fit."""

from __future__ import annotations

import heapq

from jitir.analysis.registers import nested_ends, rounded_up
from jitir.ir.target import Target
from jitir.passes.base import Context
from jitir.passes.planner.room import Room
from jitir.passes.planner.slots import Choice, Option, Slot, header_of
from jitir.passes.planner.steps import Step

_SMALLEST_HEADER = 16  # A back end packs smaller buffers into part of a register.
_NOTHING = Option([], 0)


def header_bytes(size: int, target: Target) -> int:
    return rounded_up(max(size, _SMALLEST_HEADER), target.grf_bytes)


class SlotBudget:
    def __init__(self, room: Room, target: Target, sends: list[Step], choices: list[Choice]) -> None:
        self.room, self.target, self.choices = room, target, choices
        for send in sends:
            room.take(send.at, send.at, self._size(send))
        self._ends = _nested_ends(choices)

    def _size(self, send: Step) -> int:
        return header_bytes(header_of(send).size, self.target)

    def _bytes(self, option: Option) -> int:
        return sum(self._size(slot.sends[0]) for slot in option.slots)

    def _span(self, choice: Choice) -> tuple[int, int]:
        return choice.options[0].slots[0].start, self._ends[choice]

    def _apply(self, choice: Choice, option: Option, sign: int) -> None:
        self.room.take(*self._span(choice), sign * self._bytes(option))
        for slot in option.slots:
            for send in slot.sends:
                if send not in slot.copied:
                    self.room.take(send.at, send.at, -sign * self._size(send))

    def _upgrades(self, number: int, current: Option, pinned: bool) -> list[tuple[float, int, int]]:
        held, found = self._bytes(current), []
        for at, option in enumerate(self.choices[number].options):
            if option.saves > current.saves:
                density = (option.saves - current.saves) / max(self._bytes(option) - held, 1)
                found.append((-density - 1e30 * pinned, number, at))
        return found

    def choose(self, context: Context, names: list[str]) -> list[tuple[str, Slot]]:
        taken = [_NOTHING] * len(self.choices)
        refusals = {number: "forbidden" for number, name in enumerate(names) if name in context.forbids}
        queue = [
            (*upgrade, 0)
            for number, name in enumerate(names)
            if number not in refusals
            for upgrade in self._upgrades(number, _NOTHING, name in context.pins)
        ]
        heapq.heapify(queue)
        versions = [0] * len(self.choices)
        while queue:
            _, number, at, version = heapq.heappop(queue)
            if version != versions[number]:
                continue
            choice, option = self.choices[number], self.choices[number].options[at]
            self._apply(choice, taken[number], -1)
            self._apply(choice, option, 1)
            if self.room.free(*self._span(choice)) < 0:
                self._apply(choice, option, -1)
                self._apply(choice, taken[number], 1)
                more = self._bytes(option) - self._bytes(taken[number])
                refusals[number] = self.room.refusal(*self._span(choice), more)
                continue
            taken[number], versions[number] = option, version + 1
            for upgrade in self._upgrades(number, option, names[number] in context.pins):
                heapq.heappush(queue, (*upgrade, version + 1))
        for number, (choice, option) in enumerate(zip(self.choices, taken)):
            best, action = max(choice.options, key=lambda option: option.saves), f"{choice.action} header"
            loc = choice.first_send.stmt.loc
            if option.slots:
                context.remark(action, names[number], saves=option.saves, holds=self._bytes(option), loc=loc)
            if option.saves < best.saves:
                saves, holds = best.saves - option.saves, self._bytes(best) - self._bytes(option)
                context.remark(action, names[number], False, saves=saves, holds=holds, reason=refusals[number], loc=loc)
        return [(name, slot) for name, option in zip(names, taken) for slot in option.slots]


def _nested_ends(choices: list[Choice]) -> dict[Choice, int]:
    """Scopes close last in, first out, so a slot is held until those that open inside it have closed."""
    spans = {choice: choice.options[0].slots[0] for choice in choices}
    ordered = sorted(choices, key=lambda choice: (spans[choice].start, -spans[choice].end))
    return dict(zip(ordered, nested_ends([(spans[choice].start, spans[choice].end) for choice in ordered])))
