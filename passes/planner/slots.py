"""Slots: headers that outlive one send, so that the next send finds most of its work done.

A send with no slot builds a header of its own. `streams` and `chains` propose slots, `slot_budget`
takes those that fit, and `header_writer` writes their stores.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from typing import TypeVar

import attrs

from jitir.algebra.polynomials import Polynomials, Sum
from jitir.analysis.registers import rounded_up
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.target import Target
from jitir.ir.types import Type
from jitir.passes.planner.stalls import InFlight
from jitir.passes.planner.steps import Field, Header, Nest, Step

_Item = TypeVar("_Item")


@attrs.define(eq=False)
class Visit:
    """Before `send`, a slot is set to `values`. Each rider then finds its header at the given field."""

    send: Step
    values: tuple[Sum, ...]
    riders: dict[Step, int]
    apart: bool = False  # The values go in a new buffer and not in the slot, which is in flight.


@attrs.define(eq=False)
class Slot:
    """It is held from statement `start` to `end`. The `copied` sends get a copy of their header."""

    fields: tuple[Field, ...]
    visits: list[Visit]
    start: int
    end: int
    wide: Type | None = None  # For a slot of several headers: the type in which one add moves them all.
    copied: set[Step] = attrs.Factory(set)

    @property
    def size(self) -> int:
        return self.wide.size if self.wide else self.fields[-1].offset + self.fields[-1].type.size


@attrs.define(eq=False)
class Option:
    slots: list[Slot]
    saves: float  # Against sends that each build their own header.

    def held_bytes(self, target: Target) -> int:
        return sum(header_bytes(slot.size, target) for slot in self.slots)


@attrs.define(eq=False)
class Choice:
    """The options for one family of like sends, which exclude one another."""

    sends: list[Step]
    options: list[Option]


def header_bytes(size: int, target: Target) -> int:
    return rounded_up(max(size, SMALLEST_HEADER), target.grf_bytes)


def header_of(send: Step) -> Header:
    assert send.header is not None
    return send.header


def slot_for(sends: Iterable[Step], span: tuple[int, int], in_flight: InFlight) -> Slot:
    """A slot that holds the header of each of these sends in turn."""
    visits = [Visit(send, header_of(send).values, {send: 0}) for send in sends]
    slot = Slot(header_of(visits[0].send).fields, visits, *span)
    direct = {visit.send for visit in visits}
    for visit in visits:
        for earlier in stalling(visit.send, direct, in_flight):
            direct.remove(earlier)
            slot.copied.add(earlier)
    return slot


def stalling(send: Step, others: Container[Step], in_flight: InFlight) -> list[Step]:
    """Those of `others` that may be in flight when their slot is stored to for this send."""
    values = header_of(send).values
    return [
        earlier
        for earlier in in_flight[send]
        if earlier in others
        and (header_of(earlier).values != values or (earlier.at >= send.at and any(v.poly.level for v in values)))
    ]


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def span_of(first: Step, last: Step) -> tuple[int, int]:
    """From one send to another, with any loop around either."""
    before, after = (next((nest for nest in send.nest.path if nest.loop), None) for send in (first, last))
    return before.start if before else first.at, after.end if after else last.at


def shared_nest(a: Nest, b: Nest) -> Nest:
    return a if a is b else next(nest for nest in reversed(a.path) if nest in b.path)


def before_loops(value: Sum, polys: Polynomials) -> Sum:
    """Without the terms that loops add, so that a prologue, its loop and its epilogue look alike."""
    return Sum(polys.outer_part(value.poly, 1), value.const) if value.poly.level else value
