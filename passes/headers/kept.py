"""Kept headers outlive one send, so that the next send finds most of its work done.

A send with none builds a header of its own. `streams` and `chains` propose kept headers, the budget
takes those that fit, and `writer` writes their stores.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable
from typing import TypeVar

import attrs

from jitir.algebra.polynomials import Polynomials, Sum
from jitir.analysis.outline import Block
from jitir.analysis.registers import rounded_up
from jitir.ir.message import SMALLEST_HEADER
from jitir.ir.target import Target
from jitir.ir.types import Type
from jitir.passes.headers.requests import Field, Request
from jitir.passes.headers.stalls import InFlight

_Item = TypeVar("_Item")


@attrs.define(eq=False)
class Update:
    """Before `send`, a kept header is set to `values`. Each reader then finds its header at the given field."""

    send: Request
    values: tuple[Sum, ...]
    readers: dict[Request, int]
    apart: bool = False  # The values go in a new buffer and not in the kept one, which is in flight.


@attrs.define(eq=False)
class KeptHeader:
    """It is held from statement `start` to `end`. The `copied` sends get a copy of their header."""

    fields: tuple[Field, ...]
    updates: list[Update]
    start: int
    end: int
    wide: Type | None = None  # For a bundle of several addresses: the type in which one add moves them all.
    copied: set[Request] = attrs.Factory(set)

    @property
    def size(self) -> int:
        return self.wide.size if self.wide else self.fields[-1].end


@attrs.define(eq=False)
class Option:
    headers: list[KeptHeader]
    saves: float  # Against sends that each build their own header.
    briefly: int = 0  # The most bytes that its values which are set apart hold at once.

    def held_bytes(self, target: Target) -> int:
        return sum(header_bytes(kept.size, target) for kept in self.headers)


@attrs.define(eq=False)
class Choice:
    """The options for one family of like sends, which exclude one another."""

    sends: list[Request]
    options: list[Option]


def header_bytes(size: int, target: Target) -> int:
    return rounded_up(max(size, SMALLEST_HEADER), target.grf_bytes)


def kept_for(sends: Iterable[Request], span: tuple[int, int], in_flight: InFlight) -> KeptHeader:
    """One buffer that holds the header of each of these sends in turn."""
    updates = [Update(send, send.values, {send: 0}) for send in sends]
    kept = KeptHeader(updates[0].send.fields, updates, *span)
    direct = {update.send for update in updates}
    for update in updates:
        for earlier in stalling(update.send, direct, in_flight):
            direct.remove(earlier)
            kept.copied.add(earlier)
    return kept


def stalling(send: Request, others: Container[Request], in_flight: InFlight) -> list[Request]:
    """Those of `others` that may be in flight when their kept header is stored to for this send."""
    values = send.values
    return [
        earlier
        for earlier in in_flight[send]
        if earlier in others
        and (earlier.values != values or (earlier.at >= send.at and any(v.poly.level for v in values)))
    ]


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def span_of(first: Request, last: Request) -> tuple[int, int]:
    """From one send to another, with any loop around either."""
    before, after = (next((b.owner for b in send.path[1:] if b.is_loop), send.place) for send in (first, last))
    return (before or first.place).at, (after or last.place).end


def shared_block(a: Block, b: Block) -> Block:
    return a if a is b else next(block for block in reversed(a.path) if block in b.path)


def before_loops(value: Sum, polys: Polynomials) -> Sum:
    """Without the terms that loops add, so that a prologue, its loop and its epilogue look alike."""
    return Sum(polys.outer_part(value.poly, 1), value.const) if value.poly.level else value
